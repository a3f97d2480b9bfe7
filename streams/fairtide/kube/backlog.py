"""For a dry run: what waits in Kueue's or Volcano's queues without pods, as pods that wait."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import NamedTuple

from fairtide.formats import kueue, queued_pods
from fairtide.formats.metadata import Object
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.paths import flag_at
from fairtide.formats.workloads.reading import read_workload
from fairtide.formats.workloads.take_over import (
    follows_its_owner,
    start_whole,
    unsuspend,
    was_taken,
)
from fairtide.formats.workloads.workload import Workload
from fairtide.kube.gang_table import FIRST_OWN_VERSION
from fairtide.kube.pods import PodTable
from fairtide.kube.tables import TappedTable
from fairtide.kube.volcano_groups import is_pending
from fairtide.kube.watch import Table
from fairtide.kube.work import Complaint
from fairtide.kube.workloads import controller_of
from fairtide.model.errors import InputError

MAX_QUEUED_PODS = 50_000


class _Queued(NamedTuple):
    terms: object  # all that its pods follow from
    pods: Callable[[int], Iterable[Object]]  # given the most that there is room for


class Backlog:
    """It makes no pod until `start`, which is when all that one may refer to has been listed."""

    def __init__(self, pods: PodTable, workloads: Workloads) -> None:
        self._pods, self._workloads = pods, workloads
        self._queued: dict[str, _Queued] = {}  # by `Kind namespace/name`
        self._uids: dict[str, list[str]] = {}  # of the pods that have been made for each
        self._versions = count(FIRST_OWN_VERSION)
        self._has_started = False
        self._complain = Complaint("count queued work as waiting")

    def of_kind(self, kind: Kind, table: Table) -> Table:
        """The table gets Kueue's workloads as they would be if they were taken over."""
        see = partial(self._see_workload, kind)
        return TappedTable(table, see, lambda key: self._make(f"{kind} {key}"))

    def of_volcano(self, table: Table) -> Table:
        return TappedTable(table, self._see_group, lambda key: self._make(f"PodGroup {key}"))

    def start(self) -> None:
        self._has_started = True
        for title in self._queued:
            self._make(title)

    def _see_workload(self, kind: Kind, key: str, raw: Object | None) -> None:
        title, queued, is_over = f"{kind} {key}", None, True
        try:
            if raw is not None and self._may_be_kueues(raw):
                start_whole(kind, raw)
                if is_suspended := flag_at(raw, kind.suspend):
                    unsuspend(kind, raw)
                workload = read_workload(kind, raw)
                is_over = workload.finished or workload.deleting
                if is_suspended and not is_over:
                    queued = _Queued(workload, partial(self._pods_of, workload, raw))
        except InputError as error:
            self._complain(f"{title}: {error}")
        self._enter(title, queued, is_over=is_over)

    def _may_be_kueues(self, raw: Object) -> bool:
        """A TrainJob has no templates, so its JobSet stands for it."""
        metadata, kinds = raw["metadata"], self._workloads.kinds
        if follows_its_owner(raw, kinds) and (owner := controller_of(metadata)):
            row = kinds.find(owner["kind"], owner["apiVersion"])
            return row is not None and not row.roles
        return kueue.QUEUE_NAME in metadata.get("labels", {}) and not was_taken(raw)

    def _pods_of(self, workload: Workload, raw: Object, room: int) -> Iterable[Object]:
        top = self._workloads.lineage_from(workload.namespace, workload.owner).top or workload
        is_kueues = top.foreign_queue and not top.suspended
        return queued_pods.of_workload(workload, raw, room) if is_kueues else ()

    def _see_group(self, key: str, raw: Object | None) -> None:
        def pods(room: int) -> Iterable[Object]:
            has_its_own = self._pods.gangs.members(key)
            return () if raw is None or has_its_own else queued_pods.of_volcanos_group(raw, room)

        queued = None
        if raw is not None and is_pending(raw):
            queued = _Queued((raw["metadata"]["uid"], raw.get("spec")), pods)
        self._enter(f"PodGroup {key}", queued, is_over=raw is None)

    def _enter(self, title: str, queued: _Queued | None, *, is_over: bool) -> None:
        before = self._queued.pop(title, None)
        if queued:
            self._queued[title] = queued
        if before and not (queued and queued.terms == before.terms):
            for uid in self._uids.pop(title, ()):
                self._pods.drop_made_up(uid, next(self._versions), failed=is_over)

    def _make(self, title: str) -> None:
        if not self._has_started or title in self._uids or title not in self._queued:
            return
        room = MAX_QUEUED_PODS - len(self._pods.made_up)
        try:
            pods = list(self._queued[title].pods(room))
        except InputError as error:
            self._complain(f"{title}: {error}")
            return
        if pods:
            self._uids[title] = [pod["metadata"]["uid"] for pod in pods]
        for pod in pods:
            self._pods.put_made_up(pod, next(self._versions))
