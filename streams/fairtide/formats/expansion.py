"""The pods that the workloads in some files would create."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fairtide.formats.metadata import DEFAULT_NAMESPACE, Object
from fairtide.formats.objects import Found
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.operators.base import PodToCome
from fairtide.formats.workloads.opt_in import Destination, pass_label_on, queue_of
from fairtide.formats.workloads.paths import copied, list_at, mapping_at, merged, text_at, value_at
from fairtide.formats.workloads.reading import read_workload
from fairtide.formats.workloads.workload import Workload
from fairtide.model.errors import InputError

MAX_EXPANDED_PODS = 200_000
_LATER_STAGE = {"name": "it is created only once an earlier Job of its workload has completed"}


class _Entered(NamedTuple):
    found: Found
    raw: Object  # as the webhook would leave it
    workload: Workload


class Expansion:
    """A workload that has pods or other workloads in the files stands for nothing more."""

    def __init__(
        self, objects: list[Found], workloads: Workloads, destination: Destination
    ) -> None:
        self.notes: list[str] = []
        self._objects, self._workloads, self._destination = objects, workloads, destination
        self._by_name = {
            (each.kind, each.namespace, each.metadata("name")): each for each in objects
        }
        self._pods_left = MAX_EXPANDED_PODS

    def with_pods(self, *, jobs: bool) -> list[Found]:
        """The objects, each workload followed by its pods. It enters the workloads in the index."""
        entered = {
            id(each): self._enter(each, each.raw, each.row) for each in self._objects if each.row
        }
        creators, objects = self._creators(), []
        for each in self._objects:
            objects.append(each)
            if each.kind == "Pod" and not value_at(each.raw, "spec.schedulerName"):
                each.raw = self._sent(each, each.raw)
            elif (own := entered.get(id(each))) and _key(own.workload) not in creators:
                objects += self._expand(own, jobs=jobs)
        return objects

    def _enter(self, found: Found, raw: Object, kind: Kind) -> _Entered:
        try:
            pass_label_on(kind, raw := copied(raw))
            workload = read_workload(kind, raw)
        except InputError as error:
            raise found.error(error) from None
        self._workloads.put(workload)
        return _Entered(found, raw, workload)

    def _creators(self) -> set[tuple[str, str, str]]:
        """The workloads that other objects in the files name."""
        labels, named = self._workloads.kinds.by_name_label, set()
        for each in self._objects:
            try:
                for owner in list_at(each.raw, "metadata.ownerReferences"):
                    kind, name = text_at(owner, "kind").lower(), text_at(owner, "name")
                    named.add((kind, each.namespace, name))
                    if kind == "replicaset":
                        named.add(("deployment", each.namespace, name.rpartition("-")[0]))
                own = mapping_at(each.raw, "metadata.labels") if each.kind == "Pod" else {}
                for key in labels.keys() & own.keys():
                    named.add((labels[key].kind.lower(), each.namespace, str(own[key])))
            except InputError:
                continue  # reading the object itself says what is wrong with it
        return named

    def _expand(self, entered: _Entered, *, jobs: bool) -> list[Found]:
        found, raw, workload = entered
        operator = operator_of(workload.kind)
        if workload.finished or workload.deleting:
            return []
        if workload.suspended or text_at(raw, "spec.suspend").lower() == "true":
            self.notes.append(f"{found.title()} is suspended, so it has no pods")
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

    def _find(self, kind: str, namespace: str, name: str) -> Object | None:
        places = (namespace, DEFAULT_NAMESPACE) if kind.startswith("Cluster") else (namespace,)
        found = (self._by_name.get((kind, each, name)) for each in places)
        return next((each.raw for each in found if each), None)

    def _pods_of(self, entered: _Entered) -> Iterator[Found]:
        found, raw, workload = entered
        if not workload.roles:
            raise InputError("it has no pod template")
        if (count := operator_of(workload.kind).pod_count(workload, raw)) > self._pods_left:
            raise InputError(f"the files' workloads would have over {MAX_EXPANDED_PODS:,} pods")
        self._pods_left -= count
        templates: dict[int, tuple[Object, Object]] = {}  # by the id of the first, which it keeps
        name, skipped = self._destination.scheduler_name, False
        for pod in operator_of(workload.kind).pods(workload, raw):
            template = pod.role.template
            if id(template) not in templates:
                templates[id(template)] = template, self._sent(found, template)
            if text_at(sent := templates[id(template)][1], "spec.schedulerName") == name:
                yield replace(found, kind="Pod", raw=_pod(pod, sent, entered), source=found)
            else:
                skipped = True
        if skipped:
            why = "has no label fairtide.io/queue"
            if queue_of(found.raw) is not None:
                why = "names another scheduler, or has no template to put its label in"
            self.notes.append(f"{found.title()} {why}, so its pods are left to another scheduler")

    def _sent(self, found: Found, pod: Object) -> Object:
        namespace = self._by_name.get(("Namespace", DEFAULT_NAMESPACE, found.namespace))
        try:
            namespace_queue = queue_of(namespace.raw) if namespace else None
            if namespace_queue is not None or queue_of(pod) is not None:
                self._destination.send(pod := copied(pod), found.namespace, namespace_queue)
        except InputError as error:
            raise found.error(error) from None
        return pod


def _key(workload: Workload) -> tuple[str, str, str]:
    return workload.kind.kind.lower(), workload.namespace, workload.name


def _reference_to(workload: Workload) -> Object:
    kind = workload.kind
    named = {"kind": kind.kind, "name": workload.name, "uid": workload.uid}
    return {"apiVersion": f"{kind.group}/v1", **named, "controller": True}


def _pod(pod: PodToCome, template: Object, entered: _Entered) -> Object:
    _, raw, workload = entered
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
    gates = {"schedulingGates": [_LATER_STAGE]} if pod.role.stage else {}
    return {"metadata": metadata, "spec": spec | gates}
