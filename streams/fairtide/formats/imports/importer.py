"""Sorting the objects of some files by kind, for the importer of each scheduler."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.imports import kueue, kueue_objects, volcano
from fairtide.formats.imports.draft import Draft, title_of
from fairtide.formats.objects import Found, find_objects
from fairtide.formats.workloads.kinds import Kinds
from fairtide.formats.workloads.paths import text_at
from fairtide.model.errors import InputError
from fairtide.model.policy import Policy, parse_policy
from fairtide.model.queue_aliases import KUEUE_CLASS_PREFIX

_GROUP_OF_KIND = {
    **dict.fromkeys((*kueue.KINDS, "WorkloadPriorityClass"), kueue_objects.GROUP),
    "Queue": volcano.GROUP,
    "PriorityClass": "scheduling.k8s.io",
    "Namespace": "",
}
_KIND_BY_LOWER = {kind.lower(): kind for kind in _GROUP_OF_KIND}
_ACROSS_QUEUES = (
    "it holds across queues, so a higher class gets free room ahead of other queues' quotas and "
    "shares, and in the mode all preempts there; bound it with priority_classes"
)


class Imported(NamedTuple):
    """`written` is the policy with the keys that it sets, in an order for reading."""

    policy: Policy
    written: dict[str, Any]
    notes: list[str]


class _PriorityClass(Fields):
    value: int


def imported_from(paths: Iterable[Path]) -> Imported:
    """Raises `InputError` if the files hold no queue, or contradict themselves."""
    draft = Draft()
    objects = _by_kind(draft, (each for path in paths for each in find_objects(path, Kinds(()))))
    if not (objects["ClusterQueue"] or objects["Queue"]):
        raise InputError("the files have no ClusterQueue of Kueue's and no Queue of Volcano's")
    volcano.VolcanoImport(draft, objects).run()
    kueue.KueueImport(draft, objects).run()
    for kind, prefix in (("PriorityClass", ""), ("WorkloadPriorityClass", KUEUE_CLASS_PREFIX)):
        for found in objects[kind]:
            _add_class(draft, found, prefix)
    if len(draft.policy["queues"]) > 1:
        draft.note("priority", _ACROSS_QUEUES)
    draft.policy["queues"] = dict(sorted(draft.policy["queues"].items(), key=_by_path))
    written = {key: draft.policy[key] for key in Policy.__struct_fields__ if key in draft.policy}
    try:
        return Imported(parse_policy(written), written, draft.notes())
    except InputError as error:
        raise InputError(f"these objects make no valid policy: {error}") from None


def _by_path(queue: tuple[str, object]) -> list[str]:
    return queue[0].split(".")


def _by_kind(draft: Draft, found: Iterable[Found]) -> dict[str, list[Found]]:
    """Of two objects with one name, the later counts, as it would for `kubectl apply`."""
    latest: dict[str, Found] = {}
    for each in found:
        kind = _KIND_BY_LOWER.get(each.kind.lower(), "")
        group = text_at(each.raw, "apiVersion").rpartition("/")[0]
        if not kind or group not in ("", _GROUP_OF_KIND[kind]):
            draft.note(each, "a policy has no equal of this kind, so it is left out")
            continue
        each.kind = kind
        if not each.metadata("name"):
            raise each.error("metadata.name: it has no name")
        if (earlier := latest.get(title_of(each))) and earlier.raw != each.raw:
            draft.note(each, "it is given twice, and the later counts")
        latest[title_of(each)] = each
    objects = defaultdict(list)
    for each in latest.values():
        objects[each.kind].append(each)
    return objects


def _add_class(draft: Draft, found: Found, prefix: str) -> None:
    try:
        priority = read_fields(found.raw, _PriorityClass).value
    except InputError as error:
        raise found.error(error) from None
    draft.section("priority_classes")[prefix + found.metadata("name")] = {"priority": priority}
    if prefix:
        draft.note(found, "it counts only for pods that have no priorityClassName")
