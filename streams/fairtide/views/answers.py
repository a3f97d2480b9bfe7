"""What answering takes besides reading, whether from a log or from Redis."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from fairtide.model.events import object_id
from fairtide.model.rows import LineRow, NodeRow, PodState
from fairtide.views.board import as_tree, counts_of
from fairtide.views.domains import level_views
from fairtide.views.history import Frame, as_series, frame_of
from fairtide.views.names import (
    NEAR_MATCHES,
    checked_text,
    is_in,
    is_within,
    matching,
    named_node,
    near_names,
    near_workloads,
)
from fairtide.views.node_views import NodeRows, Occupancy, node_map, node_view, types_of
from fairtide.views.query import (
    MAX_DECISIONS,
    MAX_PODS,
    MAX_ROUNDS,
    Ambiguous,
    NotFound,
    States,
)
from fairtide.views.records.explanations import Explanation, NodeCount
from fairtide.views.records.nodes import NodeDetail, NodeMap, Nodes
from fairtide.views.records.pods import Members, Pods, PodView, Setback, Steps, WorkloadView
from fairtide.views.records.queues import History, Queues
from fairtide.views.records.rounds import RoundDetail, RoundOrder, Rounds
from fairtide.views.records.stamps import Stamp
from fairtide.views.records.usage import DayName, Grouping, Usage
from fairtide.views.round_details import Decided, round_detail
from fairtide.views.steps import Trail
from fairtide.views.usage.days import check_calendar, period
from fairtide.views.usage.sums import Counted, summed
from fairtide.views.words.explanation import Facts, explanation
from fairtide.views.words.workloads import worded
from fairtide.views.workload_names import (
    WorkloadName,
    choices_among,
    meant_by,
    names_of,
)
from fairtide.views.workloads import last_victim, telling_pod, workload_view

_NEAR_CANDIDATES = 200
_ATTEMPTS = 3
_LIVE = frozenset(PodState) - {PodState.ENDED}
_PODS_IN_A_READ = 2_000


class Answers(ABC):
    """Most of `Query`, over a few ways to read one whole round."""

    @abstractmethod
    def _read_queues(self) -> Queues:
        """In any order, and without parents' totals."""

    @abstractmethod
    def _read_frames(self, since_ms: int, points: int) -> Sequence[Frame]:
        """Thinned, the oldest first."""

    @abstractmethod
    def _read_nodes(self, *, devices: bool = False) -> NodeRows: ...

    @abstractmethod
    def _read_occupancy(self, row: NodeRow) -> tuple[Occupancy, Pods]:
        """With the pods that it names."""

    @abstractmethod
    def _read_rounds(self, before: int | None, limit: int) -> Rounds:
        """At least so many if there are, the newest first."""

    @abstractmethod
    def _read_preempting_rounds(self) -> Rounds:
        """At least all that preempted, in any order."""

    @abstractmethod
    def _read_decided(self, number: int) -> Decided | None: ...

    @abstractmethod
    def _read_preemptions(self) -> Mapping[str, Setback]:
        """Each pod's latest, by its id."""

    @abstractmethod
    def _read_pods(self, ids: Iterable[str]) -> Pods:
        """Those that are known, in this order."""

    @abstractmethod
    def _read_trail(self, pod_id: str) -> tuple[Stamp, Trail]: ...

    @abstractmethod
    def _read_usage(self) -> Counted: ...

    @abstractmethod
    def _read_matches(self, text: str, states: States, limit: int, queue: str = "") -> Pods:
        """So many of the pods of which one of the `searched_texts` holds the text, in a branch."""

    @abstractmethod
    def _read_named(self, text: str) -> list[PodView]:
        """The pods that `is_named` accepts. Ended ones may be left out if any is live."""

    @abstractmethod
    def _read_members(self, text: str) -> Pods:
        """At least the pods, ended ones too, of each workload and gang that the text means."""

    @abstractmethod
    def _read_lines(self, ids: Collection[str]) -> dict[str, LineRow]: ...

    @abstractmethod
    def _read_count(self, pod: PodView) -> NodeCount | None: ...

    @abstractmethod
    def _read_facts(self, pod: PodView) -> Facts: ...

    def _advised(self, facts: Facts) -> Facts:
        """With advice, where that isn't read with them."""
        return facts

    def queues(self, name: str = "") -> Queues:
        answer = self._read_queues()
        # A pod shows its label, which isn't its queue's name if it is malformed.
        tree = as_tree(answer.queues, name) or as_tree(answer.queues, f"(invalid) {name}")
        if name and not tree:
            raise NotFound("queue", name, near_names(name, (q.name for q in answer.queues), "."))
        queues = tuple(replace(each, counts=counts_of(each.pods)) for each in tree)
        return replace(answer, queues=queues)

    def history(
        self, queues: Sequence[str] = (), *, since_ms: int = 0, points: int = 300
    ) -> History:
        earlier, now = self._read_frames(since_ms, points), self._read_queues()
        frames = [frame for frame in earlier if frame.time_ms < now.stamp.time_ms]
        frames.append(frame_of(now.queues, now.stamp.time_ms, now.stamp.round))
        known = {name for frame in frames for name in frame.points}
        for name in queues:
            if name not in known:
                raise NotFound("history of queue", name, near_names(name, known, "."))
        return History(stamp=now.stamp, series=as_series(frames, queues))

    def nodes(self, name: str = "") -> Nodes:
        if name:
            return self._node(name)
        rows = self._read_nodes()
        nodes = sorted(rows.nodes, key=lambda row: object_id(row.cluster, row.name))
        return Nodes(
            stamp=rows.stamp,
            types=types_of(nodes, rows.types),
            nodes=tuple(node_view(row, rows.levels) for row in nodes),
            levels=level_views(nodes, rows.levels),
        )

    def node_map(self, *, devices: bool = False) -> NodeMap:
        return node_map(self._read_nodes(devices=devices))

    def rounds(
        self, limit: int = 20, *, before: int | None = None, order: RoundOrder = RoundOrder.LATEST
    ) -> Rounds:
        limit = min(max(limit, 1), MAX_ROUNDS)
        if order is RoundOrder.LATEST:
            answer = self._read_rounds(before, limit + 1)
            rounds = list(answer.rounds)
        else:
            answer = self._read_preempting_rounds()
            rounds = [each for each in answer.rounds if each.report.pods_preempted]
            rounds.sort(key=lambda each: (-each.report.pods_preempted, -each.number))
        rounds = [each for each in rounds if before is None or each.number < before]
        return replace(answer, rounds=tuple(rounds[:limit]), more=len(rounds) > limit)

    def round(self, number: int, *, offset: int = 0, limit: int = 100) -> RoundDetail:
        found = self.rounds(1, before=number + 1)
        if not found.rounds or found.rounds[0].number != number:
            known = f"rounds {found.first_round} to {found.stamp.round} are known"
            raise NotFound("round", str(number), aside=known)
        decided = self._read_decided(number)
        return round_detail(
            found.stamp, found.rounds[0], decided, offset, min(limit, MAX_DECISIONS)
        )

    def usage(
        self,
        queue: str = "",
        *,
        first: DayName | None = None,
        last: DayName | None = None,
        by: Sequence[Grouping] = (Grouping.QUEUE,),
        namespace: str | None = None,
    ) -> Usage:
        numbers, counted = period(first, last), self._read_usage()
        check_calendar(counted.stamp, first, last)
        days = [d for d in counted.days if is_within(d.queue, queue)]
        if queue and not days:
            known = {each.name for each in self._read_queues().queues}
            if queue not in known:
                known.update(each.queue for each in counted.days)
                raise NotFound("queue", queue, near_names(queue, known, "."))
        namespaces = {each.namespace for each in counted.days if each.namespace}
        if namespace and namespace not in namespaces:
            raise NotFound("usage of namespace", namespace, near_names(namespace, namespaces, "/"))
        return summed(counted._replace(days=days), numbers, by, namespace)

    def search(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        text, limit = checked_text(text), min(max(limit, 1), MAX_PODS)
        named = self._read_named(text) if text else []
        named = [pod for pod in named if is_in(pod.state, states) and is_within(pod.queue, queue)]
        if not states and any(pod.state in _LIVE for pod in named):
            states = _LIVE  # a log must read all of itself to know the others
        found = self._read_matches(text.lower(), states, limit + 1, queue)
        others = sorted(found.pods, key=_live_first)
        if pods := list({pod.id: pod for pod in (*named, *others)}.values()):
            return replace(found, pods=tuple(pods[:limit]), more=len(pods) > limit)
        near = [pod for pod in self._near_pods(text, states) if is_within(pod.queue, queue)][:limit]
        return replace(found, pods=tuple(near), near=bool(near))

    def preempted(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        text, limit = checked_text(text).lower(), min(max(limit, 1), MAX_PODS)
        preemptions = self._read_preemptions()
        ids = sorted(preemptions, key=lambda pod_id: (-preemptions[pod_id].round, pod_id))
        pods: list[PodView] = []
        for start in range(0, len(ids) + 1, _PODS_IN_A_READ):
            found = self._read_pods(ids[start : start + _PODS_IN_A_READ])
            pods += (p for p in matching(found.pods, text, states) if is_within(p.queue, queue))
            if len(pods) > limit:
                break
        latest = {pod.id: preemptions[pod.id] for pod in pods[:limit]}
        return replace(found, pods=tuple(pods[:limit]), more=len(pods) > limit, preemptions=latest)

    def members(self, name: str, *, offset: int = 0, limit: int = 50) -> Members:
        found = self._read_members(text := checked_text(name))
        workload, pods = self._one_workload(text, found.pods)
        pods.sort(key=_live_first)
        page = tuple(pods[offset : offset + min(limit, MAX_PODS)])
        return Members(stamp=found.stamp, name=workload.title, total=len(pods), pods=page)

    def steps(self, pod: str) -> Steps:
        if (named := self._one_pod(text := checked_text(pod))) is None:
            raise NotFound("pod", text, [each.pod for each in self._near_pods(text, ())])
        stamp, trail = self._read_trail(named.id)
        return Steps(
            stamp=stamp, id=named.id, pod=named.pod, complete=trail.complete, steps=trail.shown()
        )

    def explain(self, pod: str, *, advice: bool = True) -> Explanation:
        named = self._one_pod(text := checked_text(pod))
        facts, workload = (self._read_facts(named), None) if named else self._of_workload(text)
        return replace(explanation(self._advised(facts) if advice else facts), workload=workload)

    def _one_pod(self, text: str) -> PodView | None:
        """Of namesakes, the live or latest one."""
        named = self._read_named(text)
        named = [each for each in named if each.id == text] or named
        live = [each for each in named if each.state is not PodState.ENDED]
        titles = sorted({each.pod for each in live or named})
        if len(live) > 1 or len(titles) > 1:
            choices = titles if len(titles) > 1 else sorted(each.id for each in live)
            raise Ambiguous("pod", text, choices[:NEAR_MATCHES])
        return max(live or named, key=lambda each: each.since_ms, default=None)

    def _node(self, name: str) -> Nodes:
        """It takes several reads, so they are made again if a round came between them."""
        for _ in range(_ATTEMPTS):
            rows = self._read_nodes()
            row = named_node(rows.nodes, name)
            occupancy, found = self._read_occupancy(row)
            if found.stamp.round == rows.stamp.round:
                break
        detail = NodeDetail(
            pods=found.pods[:MAX_PODS],
            more=len(found.pods) > MAX_PODS,
            others=occupancy.others,
            holder=occupancy.holder,
            devices=occupancy.devices,
        )
        types, view = types_of([row], rows.types), node_view(row, rows.levels)
        return Nodes(stamp=rows.stamp, types=types, nodes=(view,), detail=detail)

    def _of_workload(self, text: str) -> tuple[Facts, WorkloadView]:
        """It takes several reads, so they are made again if a round came between them."""
        for _ in range(_ATTEMPTS):
            found = self._read_members(text)
            name, pods = self._one_workload(text, found.pods)
            lines = self._read_lines({pod.line for pod in pods if pod.line})
            telling = self._read_facts(telling_pod(pods, lines, self._read_count))
            if telling.stamp.round == found.stamp.round:
                break
        victim = None if telling.setback else last_victim(pods)
        workload = workload_view(name, found.stamp.round, pods, lines)
        return telling, worded(workload, telling, self._read_facts(victim) if victim else None)

    def _one_workload(
        self, text: str, pods: Iterable[PodView]
    ) -> tuple[WorkloadName, list[PodView]]:
        """Of namesakes, the live one."""
        meant = meant_by(text, pods)
        if not meant:
            near = self._near_pods(text, ())
            titles = [each.pod for each in near]
            if workloads := near_workloads(text, near):
                titles = workloads + near_names(text.rpartition("/")[2], titles, "/")
            raise NotFound("pod or workload", text, titles[:NEAR_MATCHES])
        live = [
            name for name in meant if any(pod.state is not PodState.ENDED for pod in meant[name])
        ]
        if len(names := live or list(meant)) > 1:
            raise Ambiguous("workload", text, choices_among(names)[:NEAR_MATCHES])
        return names[0], meant[names[0]]

    def _near_pods(self, text: str, states: States) -> list[PodView]:
        """A slip leaves the start or the end of a name whole, so look for ever less of those."""
        lower, size = text.lower(), len(text)
        candidates: dict[str, PodView] = {}
        for length in sorted({size, size - 1, size * 3 // 4, size // 2, size // 4}, reverse=True):
            for piece in {lower[:length], lower[size - length :]} if length >= 0 else ():
                for pod in self._read_matches(piece, states, _NEAR_CANDIDATES).pods:
                    candidates.setdefault(pod.pod, pod)
            near = near_names(text, candidates, "/")
            if near := near or near_names(text.rpartition("/")[2], candidates, "/"):
                return [candidates[title] for title in near]
            if near := near_workloads(text, candidates.values()):
                of = {name.title: pod for pod in candidates.values() for name in names_of(pod)}
                return [of[title] for title in near]
        return [pod for title, pod in candidates.items() if lower in title.lower()][:NEAR_MATCHES]


def _live_first(pod: PodView) -> tuple[bool, str, str]:
    return pod.state is PodState.ENDED, pod.pod, pod.id
