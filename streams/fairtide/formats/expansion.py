"""The pods that the workloads in some files would create."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from fairtide.formats.fields import FLAGS
from fairtide.formats.metadata import DEFAULT_NAMESPACE, Object
from fairtide.formats.objects import Found
from fairtide.formats.queue_labels import lack_of_label, lack_of_take_over, mistake_in_label
from fairtide.formats.words import some_of
from fairtide.formats.workloads import volcano_job
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.operators.base import PodToCome
from fairtide.formats.workloads.opt_in import (
    SYSTEM_NAMESPACES,
    Destination,
    pass_label_on,
    queue_of,
)
from fairtide.formats.workloads.paths import (
    copied,
    list_at,
    mapping_at,
    merged,
    text_at,
    value_at,
)
from fairtide.formats.workloads.reading import read_workload
from fairtide.formats.workloads.take_over import is_taken_over, take_pod, take_workload, was_taken
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError, quoted

MAX_EXPANDED_PODS = 200_000
_NAMED = 3
_Key = tuple[str, str, str]  # a workload's kind in lower case, namespace and name
_LATER_STAGE = {"name": "it is created only once an earlier Job of its workload has completed"}


class _Entered(NamedTuple):
    found: Found
    raw: Object  # as the webhook would leave it
    workload: Workload


def taken_over_in(objects: Iterable[Found]) -> set[str]:
    """The names of the namespaces that are labelled for it."""
    names = set()
    for each in objects:
        with suppress(InputError):  # reading the namespace says what is wrong with it
            if each.kind == "Namespace" and is_taken_over(each.raw):
                names.add(each.metadata("name"))
    return names


class Expansion:
    """A workload that has pods or other workloads in the files stands for nothing more."""

    def __init__(
        self, objects: list[Found], workloads: Workloads, destination: Destination
    ) -> None:
        self.remarks: list[tuple[str, str]] = []  # an object's title, and what is said of it
        self._objects, self._workloads, self._destination = objects, workloads, destination
        self._by_name = {
            (each.kind, each.namespace, each.metadata("name")): each for each in objects
        }
        self._taken_over = taken_over_in(objects)
        self._pods_left = MAX_EXPANDED_PODS

    def with_pods(self, *, jobs: bool) -> list[Found]:
        """The objects, each workload followed by its pods. It enters the workloads in the index."""
        entered = {
            id(each): self._enter(each, each.raw, each.row) for each in self._objects if each.row
        }
        creators, objects = self._creators(), []
        for each in self._objects:
            objects.append(each)
            if each.kind == "Pod" and _is_yet_to_be_created(each):
                each.raw = self._sent(each, each.raw)
                mistake = mistake_in_label(each.raw)
                if not (mistake or self._is_fairtides(each.raw)):
                    mistake = self._lack_of_take_over(each, {})
                if mistake:
                    self._say(each, lack_of_label(mistake))
            elif each.kind == volcano_job.KIND:
                if ("job", each.namespace, each.metadata("name")) not in creators:
                    objects += self._expand_volcanos(each)
            elif (own := entered.get(id(each))) is None:
                continue
            elif (has_live := creators.get(_key(own.workload))) is None:
                objects += self._expand(own, jobs=jobs)
            elif not (has_live or _why_idle(own)):
                self._say(each, "has only pods that have ended, and those to come aren't planned")
        return objects

    def _say(self, found: Found, text: str) -> None:
        self.remarks.append((found.title(), text))

    def _enter(self, found: Found, raw: Object, kind: Kind) -> _Entered:
        try:
            raw = copied(raw)
            # One that a cluster has taken, and that is suspended, is meant to be.
            is_settled = was_taken(raw) and text_at(raw, "metadata.uid")
            if found.namespace in self._taken_over and not is_settled:
                queue = self._queue_of_namespace(found)
                take_workload(kind, raw, None, self._workloads.kinds, queue)
            else:
                pass_label_on(kind, raw)
            workload = read_workload(kind, raw)
        except InputError as error:
            raise found.error(error) from None
        self._workloads.put(workload)
        return _Entered(found, raw, workload)

    def _creators(self) -> dict[_Key, bool]:
        """The workloads that other objects in the files name, and whether any of those lives."""
        named: dict[_Key, bool] = {}
        for each in self._objects:
            with suppress(InputError):  # reading the object itself says what is wrong with it
                for key in self._creators_of(each):
                    named[key] = named.get(key) or not _has_ended(each)
        return named

    def _creators_of(self, found: Found) -> Iterator[_Key]:
        for owner in list_at(found.raw, "metadata.ownerReferences"):
            kind, name = text_at(owner, "kind").lower(), text_at(owner, "name")
            yield kind, found.namespace, name
            if kind == "replicaset":
                yield "deployment", found.namespace, name.rpartition("-")[0]
        labels = self._workloads.kinds.by_name_label
        own = mapping_at(found.raw, "metadata.labels") if found.kind == "Pod" else {}
        for key in labels.keys() & own.keys():
            yield labels[key].kind.lower(), found.namespace, str(own[key])

    def _expand(self, entered: _Entered, *, jobs: bool) -> list[Found]:
        found, raw, workload = entered
        operator = operator_of(workload.kind)
        if why := _why_idle(entered):
            cause = self._lack_of_take_over(found, {}) if why == "suspended" else ""
            self._say(found, f"is {why}{cause and f' ({cause})'}, so it has no pods")
            return []
        try:
            if jobs and any(role.stage for role in workload.roles):
                raise InputError(
                    "some of its Jobs wait for others to complete, which takes its operator"
                )
            child = operator.child(raw, lambda kind, name: self._find(kind, found.namespace, name))
            if child is None:
                return list(self._pods_of(entered))
        except InputError as error:
            raise found.error(error) from None
        kind = self._workloads.kinds.find(child["kind"], child["apiVersion"])
        assert kind is not None
        place = {"name": workload.name, "namespace": workload.namespace}
        metadata = place | {"ownerReferences": [_reference_to(workload)]}
        return self._expand(
            self._enter(found, merged(child, {"metadata": metadata}), kind), jobs=jobs
        )

    def _expand_volcanos(self, found: Found) -> list[Found]:
        place = {"name": found.metadata("name"), "namespace": found.namespace}
        try:
            if volcano_job.is_over(found.raw):
                self._say(found, "is finished, so it has no pods")
                return []
            self._count_pods(found, volcano_job.pod_count(found.raw))
            group, pods = (
                volcano_job.pod_group(found.raw, place),
                volcano_job.pods(found.raw, place),
            )
            made = [("PodGroup", group), *(("Pod", pod) for pod in pods)]
        except InputError as error:
            raise found.error(error) from None
        return [
            replace(
                found, kind=kind, raw=self._sent(found, raw) if kind == "Pod" else raw, source=found
            )
            for kind, raw in made
        ]

    def _count_pods(self, found: Found, count: int) -> None:
        if not count:
            self._say(found, "asks for no pods")
        if count > self._pods_left:
            raise InputError(f"the files' workloads would have over {MAX_EXPANDED_PODS:,} pods")
        self._pods_left -= count

    def _find(self, kind: str, namespace: str, name: str) -> Object | None:
        places = (namespace, DEFAULT_NAMESPACE) if kind.startswith("Cluster") else (namespace,)
        found = (self._by_name.get((kind, each, name)) for each in places)
        return next((each.raw for each in found if each), None)

    def _pods_of(self, entered: _Entered) -> Iterator[Found]:
        found, raw, workload = entered
        operator = operator_of(workload.kind)
        if not workload.roles:
            places = " or ".join(dict.fromkeys(role.at for role in workload.kind.roles))
            raise InputError(f"it has no pod template at {places}")
        self._count_pods(found, count := operator.pod_count(workload, raw))
        templates: dict[int, tuple[Role, Object]] = {}  # by the id of the template, which it keeps
        for pod in islice(operator.pods(workload, raw), count):
            template = pod.role.template
            if id(template) not in templates:
                templates[id(template)] = pod.role, self._sent(found, template)
            if self._is_fairtides(sent := templates[id(template)][1]):
                yield replace(found, kind="Pod", raw=pod_of(pod, sent, workload, raw), source=found)
        self._explain(found, list(templates.values()))

    def _is_fairtides(self, pod: Object) -> bool:
        return text_at(pod, "spec.schedulerName") == self._destination.scheduler_name

    def _explain(self, found: Found, templates: list[tuple[Role, Object]]) -> None:
        """Say why some of its pods don't go where its author may think."""
        left_out: dict[str, list[str]] = {}
        for role, sent in templates:
            if not self._is_fairtides(sent):
                left_out.setdefault(self._why_left_out(found, role), []).append(role.name)
            elif queue_of(role.template) is None and (mistake := self._mistake(found, role)):
                self._say(found, lack_of_label(mistake))
        for why, names in left_out.items():
            if len(names) == len(templates):
                self._say(found, f"{why}, so its pods are left to another scheduler")
            else:
                roles = some_of(list(dict.fromkeys(names)), _NAMED)
                self._say(found, f"{why} for {roles}, so those pods are left out")

    def _why_left_out(self, found: Found, role: Role) -> str:
        if not value_at(role.template, "spec.containers"):
            return "has no pod template"
        if queue_of(role.template) is None and self._queue_of_namespace(found) is None:
            mistake = self._mistake(found, role) or self._lack_of_take_over(found, role.template)
            return lack_of_label(mistake)
        if found.namespace in SYSTEM_NAMESPACES:
            return "is in a namespace of Kubernetes' own"
        if text_at(role.template, "spec.nodeName"):
            return "names a node"
        return f"names the scheduler {quoted(text_at(role.template, 'spec.schedulerName'))}"

    def _mistake(self, found: Found, role: Role) -> str:
        mistake = mistake_in_label(found.raw) or mistake_in_label(role.template, "its template")
        if not mistake and (namespace := self._namespace_of(found)):
            return mistake_in_label(namespace.raw, "its namespace")
        return mistake

    def _lack_of_take_over(self, found: Found, template: Object) -> str:
        if found.namespace in self._taken_over:
            return ""
        return lack_of_take_over(found.raw) or lack_of_take_over(template, "its template")

    def _namespace_of(self, found: Found) -> Found | None:
        return self._by_name.get(("Namespace", DEFAULT_NAMESPACE, found.namespace))

    def _queue_of_namespace(self, found: Found) -> str | None:
        namespace = self._namespace_of(found)
        return queue_of(namespace.raw) if namespace else None

    def _sent(self, found: Found, pod: Object) -> Object:
        try:
            namespace_queue = self._queue_of_namespace(found)
            if found.namespace in self._taken_over:
                take_pod(self._destination, pod := copied(pod), found.namespace, namespace_queue)
            elif namespace_queue is not None or queue_of(pod) is not None:
                self._destination.send(pod := copied(pod), found.namespace, namespace_queue)
        except InputError as error:
            raise found.error(error) from None
        return pod


def _is_yet_to_be_created(pod: Found) -> bool:
    """Any webhook has already seen one that comes from a cluster, where all name a scheduler."""
    is_from_cluster = pod.metadata("uid") or pod.raw.get("status")
    return not (is_from_cluster and value_at(pod.raw, "spec.schedulerName"))


def _has_ended(found: Found) -> bool:
    phase = value_at(found.raw, "status.phase") if found.kind == "Pod" else ""
    return isinstance(phase, str) and phase.lower() in ("succeeded", "failed")


def _why_idle(entered: _Entered) -> str:
    _, raw, workload = entered
    if workload.finished:
        return "finished"
    if workload.deleting:
        return "being deleted"
    # A CronJob's switch stops no pod, so the table, by which a bridge suspends, doesn't have it.
    switch = value_at(raw, "spec.suspend") if workload.kind.operator == "cron-job" else None
    return "suspended" if workload.suspended or FLAGS.get(str(switch).lower()) else ""


def _key(workload: Workload) -> _Key:
    return workload.kind.kind.lower(), workload.namespace, workload.name


def _reference_to(workload: Workload) -> Object:
    kind = workload.kind
    named = {"kind": kind.kind, "name": workload.name, "uid": workload.uid}
    return {"apiVersion": f"{kind.group}/v1", **named, "controller": True}


def pod_of(pod: PodToCome, template: Object, workload: Workload, raw: Object) -> Object:
    """As its operator would create it. `raw` is the workload's object."""
    labels = mapping_at(template, "metadata.labels") | pod.labels
    metadata = {
        "name": pod.name,
        "namespace": workload.namespace,
        "creationTimestamp": text_at(raw, "metadata.creationTimestamp") or None,
        "labels": labels | dict.fromkeys(filter(None, [workload.kind.name_label]), workload.name),
        "annotations": mapping_at(template, "metadata.annotations") | pod.annotations,
        "ownerReferences": [_reference_to(workload)],
    }
    spec = mapping_at(template, "spec")
    if pod.volumes:
        others = (
            each for each in list_at(spec, "volumes") if text_at(each, "name") not in pod.volumes
        )
        claims = (
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for name, claim in pod.volumes.items()
        )
        spec = spec | {"volumes": [*claims, *others]}
    gates = {"schedulingGates": [_LATER_STAGE]} if pod.role.stage else {}
    return {"metadata": metadata, "spec": spec | gates}
