"""Files of Kubernetes objects, as events."""

import gc
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec

from fairtide.formats.budgets import Counted, counted_budget
from fairtide.formats.claim_users import User, claim_keys, uid_of
from fairtide.formats.documents import file_name
from fairtide.formats.expansion import Expansion, taken_over_in
from fairtide.formats.fields import read_fields
from fairtide.formats.file_gangs import FileGangs
from fairtide.formats.groups import namespace_event
from fairtide.formats.implied_claims import implied_claims
from fairtide.formats.metadata import QUEUE_LABEL, Metadata, Origin
from fairtide.formats.nodes import node_event, topology_event, usage_event
from fairtide.formats.objects import Found, find_objects
from fairtide.formats.pod_spec import Pod, Priority
from fairtide.formats.pods import read_pod
from fairtide.formats.queue_labels import written_at
from fairtide.formats.references import PriorityClass, References
from fairtide.formats.slips import idle_path_notes, slips_in
from fairtide.formats.words import each_said_once, some_of
from fairtide.formats.workloads import volcano_job
from fairtide.formats.workloads.kinds import Kinds, known_kinds
from fairtide.formats.workloads.opt_in import Destination
from fairtide.formats.workloads.paths import value_at
from fairtide.model.errors import InputError
from fairtide.model.events import (
    DEFAULT_CLUSTER,
    NO_CLUSTER,
    NamedEvent,
    NodeEvent,
    Phase,
    PodEvent,
)
from fairtide.model.policy import Policy
from fairtide.model.quantity import PODS
from fairtide.model.shape import digest_of

_NAMED = 3
_KINDS = 20
_GENERATED_CHARACTERS = 5


@dataclass(frozen=True)
class Manifests:
    """What some files hold."""

    events: list[NamedEvent | PodEvent]  # pods last, each kind in file order
    notes: list[str]  # what their author would want to be told, such as kinds skipped


def read_manifests(
    paths: Iterable[Path | str],
    *,
    now_ms: int,
    cluster: str = DEFAULT_CLUSTER,
    jobs: bool = False,
    source: str = "",
    policy: Policy | None = None,
    destination: Destination | None = None,
    kinds: Kinds | None = None,
) -> Manifests:
    """Read JSON or YAML files, `-` being standard input. An error names file, place and cause.

    With `jobs`, Fairtide's pods become jobs. The policy, if given, serves only the notes.
    """
    destination, kinds = destination or Destination(), kinds or known_kinds()
    scheduler_name = destination.scheduler_name
    origin = Origin(cluster=cluster, jobs=jobs, source=source, scheduler_name=scheduler_name)
    with _collector_paused():
        files = [(file_name(path), find_objects(path, kinds)) for path in paths]
        found = [each for _, objects in files for each in objects]
        empty = [f"{name}: it holds no Kubernetes object" for name, objects in files if not objects]
        if empty and not found:
            raise InputError(empty[0])
        taken_over = taken_over_in(found)
        for each in found:
            each.used |= each.kind == volcano_job.KIND and each.namespace in taken_over
        used = _each_once(_named([each for each in found if each.used], now_ms))
        references = References(kinds, can_provision=not jobs)
        notes = [*_skipped_notes(found), *idle_path_notes(used)]
        slips = list(slips_in(used, taken_over))
        expansion = Expansion(used, references.workloads, destination)
        used = _each_once(expansion.with_pods(jobs=jobs))
        used += [] if jobs else list(implied_claims(used))
        used.sort(key=lambda each: each.kind == "Pod")  # they refer to the others
        pods, gangs = _pods_by_namespace(used), FileGangs(origin, references)
        for namespace, its_pods in pods.items():
            for each in its_pods:
                references.pod_uids[namespace, each.metadata("name")] = each.metadata("uid")
                _learn_class(each, references)
                _note_claims(each, references, scheduler_name)
        events: list[NamedEvent | PodEvent] = []
        for each in used:
            try:
                events += _events(each, origin, now_ms, references, gangs)
            except InputError as error:
                raise each.error(error) from None
        if outdated := set(references.users.take_outdated()):
            again = (
                read_pod(e.raw, origin, now_ms, references) for e in used if _is_among(e, outdated)
            )
            fresh = {each.event.uid: gangs.put(each) for each in again}
            events = [fresh.get(e.uid, e) if isinstance(e, PodEvent) else e for e in events]
        budgets = list(_budgets(used, pods, origin, now_ms))
        events = [budget.event for budget in budgets] + gangs.completed(events, now_ms)
        _age_in_file_order(events, now_ms)
        events = [references.equipped(e) if isinstance(e, NodeEvent) else e for e in events]
        claims = references.resource_claims
        stand_ins = (claims.stand_in(*key, origin, now_ms) for key in claims.claims if not jobs)
        events += filter(None, stand_ins)
    notes += [*each_said_once(slips + expansion.remarks), *gangs.notes, *_node_notes(events)]
    notes += [budget.note for budget in budgets if budget.note]
    notes += _pod_notes(events, references, policy, scheduler_name)
    return Manifests(events, empty + notes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycle, so looking for cycles only slows it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _named(objects: list[Found], now_ms: int) -> list[Found]:
    """As an API server does, give a name to each that has only a `generateName`."""
    for index, found in enumerate(objects):
        if not found.metadata("name") and (stem := found.metadata("generateName")):
            suffix = digest_of((now_ms, index))[:_GENERATED_CHARACTERS]
            found.raw, metadata = copy(found.raw), copy(found.raw["metadata"])
            metadata["name"], found.raw["metadata"] = stem + suffix, metadata
    return objects


def _learn_class(pod: Found, references: References) -> None:
    """A pod from a cluster shows its class's value, which a template only names."""
    name, value = (value_at(pod.raw, f"spec.{key}") for key in ("priorityClassName", "priority"))
    if name and isinstance(name, str) and name not in references.classes and pod.metadata("uid"):
        with suppress(InputError):  # reading the pod says what is wrong
            number = read_fields(value, Priority)
            references.classes[name] = PriorityClass(Metadata(name), number)


def _note_claims(found: Found, references: References, scheduler_name: str) -> None:
    """Whether a claim is shared must be known before any of its pods is read."""
    spec, status = found.raw.get("spec"), found.raw.get("status")
    has_any = isinstance(spec, dict) and (spec.get("volumes") or spec.get("resourceClaims"))
    if has_any or (isinstance(status, dict) and status.get("extendedResourceClaimStatus")):
        with suppress(InputError):  # reading the pod says what is wrong
            pod = read_fields(found.raw, Pod)
            user = User(pod.spec.scheduler_name == scheduler_name, bool(pod.spec.node_name))
            if pod.status.phase.lower() not in (Phase.SUCCEEDED, Phase.FAILED) and any(user):
                references.users.put(uid_of(pod), claim_keys(pod), user)


def _is_among(found: Found, uids: set[str]) -> bool:
    uid = found.metadata("uid") or f"{found.namespace}.{found.metadata('name')}"
    return found.kind == "Pod" and uid in uids


def _each_once(objects: Iterable[Found]) -> list[Found]:
    by_title: dict[str, Found] = {}
    for found in objects:
        if not found.metadata("name"):
            raise found.error("metadata: it has no name")
        earlier = by_title.setdefault(title := found.title(), found)
        if earlier is not found:
            by_title[title] = _newer(earlier, found)
    by_uid: dict[str, Found] = {}
    for found in by_title.values():
        uid = found.metadata("uid") if found.kind == "Pod" else ""
        if uid and (earlier := by_uid.setdefault(uid, found)) is not found:
            raise found.error(f"metadata.uid: {earlier.title()} has the same uid")
    return list(by_title.values())


def _newer(earlier: Found, later: Found) -> Found:
    """Of two copies of an object, the one to keep. Where that is unclear, neither is guessed."""
    if earlier.raw == later.raw:
        return earlier
    first, second = earlier.metadata("resourceVersion"), later.metadata("resourceVersion")
    if first.isdecimal() and second.isdecimal() and first != second:
        return earlier if (len(first), first) > (len(second), second) else later
    raise later.error(f"it is also defined, differently, at {earlier.place()}")


def _events(
    found: Found, origin: Origin, now_ms: int, references: References, gangs: FileGangs
) -> Iterator[NamedEvent | PodEvent]:
    kind, raw = found.kind, found.raw
    if kind in References.KINDS:
        references.add(kind, raw)
    if kind == "Pod":
        yield gangs.put(read_pod(raw, origin, now_ms, references))
    elif kind == "Node":
        node = node_event(raw, origin, now_ms)
        references.catalog.note_node(node.name, node)
        yield node
    elif kind == "NodeResourceTopology":
        yield topology_event(raw, origin, now_ms)
    elif kind == "NodeMetric" and (usage := usage_event(raw, origin)):
        yield usage
    elif kind == "PodGroup":
        gangs.note_group(found.namespace, found.metadata("name"))
    elif kind == "Namespace":
        yield namespace_event(raw, origin, now_ms)
        if origin.jobs:
            yield namespace_event(raw, replace(origin, cluster=NO_CLUSTER), now_ms)


def _pods_by_namespace(used: list[Found]) -> dict[str, list[Found]]:
    pods: dict[str, list[Found]] = {}
    for each in used:
        if each.kind == "Pod":
            pods.setdefault(each.namespace, []).append(each)
    return pods


def _budgets(
    used: list[Found], pods: dict[str, list[Found]], origin: Origin, now_ms: int
) -> Iterator[Counted]:
    @cache
    def pods_of(namespace: str) -> list[Pod]:
        return [read_fields(pod.raw, Pod) for pod in pods.get(namespace, ())]

    for each in used:
        if each.kind == "PodDisruptionBudget":
            near = pods_of(each.namespace)
            try:
                yield counted_budget(each.raw, origin, now_ms, near)
            except InputError as error:
                raise each.error(error) from None


def _age_in_file_order(events: list[NamedEvent | PodEvent], now_ms: int) -> None:
    """Pods without a creation time were created just now, a millisecond apart."""
    undated = [
        index
        for index, event in enumerate(events)
        if isinstance(event, PodEvent) and not event.created_ms
    ]
    for created_ms, index in enumerate(undated, max(1, now_ms - len(undated) + 1)):
        events[index] = msgspec.structs.replace(events[index], created_ms=created_ms)


def _skipped_notes(found: list[Found]) -> Iterator[str]:
    skipped = Counter(each.kind for each in found if not each.used)
    if skipped:
        kinds = some_of([f"{count:,} {kind}" for kind, count in skipped.most_common()], _KINDS)
        yield f"skipped kinds that Fairtide doesn't use: {kinds}"
    text = f"has the label {QUEUE_LABEL}, which does nothing on its kind; --kinds can add kinds"
    yield from each_said_once((each.title(), text) for each in found if _is_labelled_stranger(each))


def _is_labelled_stranger(found: Found) -> bool:
    """A chart may put its labels on all that it has, Services and ConfigMaps too."""
    if found.used or found.raw.get("apiVersion") == "v1" or "spec" not in found.raw:
        return False
    return QUEUE_LABEL in written_at(found.raw, "metadata.labels")


def _node_notes(events: list[NamedEvent | PodEvent]) -> Iterator[str]:
    nodes = (event for event in events if isinstance(event, NodeEvent))
    if closed := [node.name for node in nodes if node.allocatable[PODS] == "0"]:
        named = some_of(closed, _NAMED)
        yield f"a node takes no pod unless status.allocatable lists `pods`: {named}"


def _pod_notes(
    events: list[NamedEvent | PodEvent],
    references: References,
    policy: Policy | None,
    scheduler_name: str,
) -> Iterator[str]:
    unscheduled, classes = [], set()
    for pod in events:
        if isinstance(pod, PodEvent) and pod.shape and not pod.ended:
            if pod.shape.foreign and not (pod.node or pod.nominated_node):
                unscheduled.append(f"{pod.namespace}/{pod.name}")
            elif not pod.shape.foreign and not pod.shape.priority:
                classes.add(pod.shape.priority_class)
    if unscheduled:
        yield (
            f"without `schedulerName: {scheduler_name}`, left to another scheduler: "
            f"{some_of(unscheduled, _NAMED)}"
        )
    if policy and (unknown := classes - {"", *references.classes, *policy.priority_classes}):
        yield (
            "neither a PriorityClass nor the policy defines these classes, so their priority is 0: "
            f"{some_of(sorted(unknown), _NAMED)}"
        )
