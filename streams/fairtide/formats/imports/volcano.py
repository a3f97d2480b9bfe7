"""Volcano's Queues as a policy."""

from collections.abc import Mapping
from itertools import accumulate

from msgspec import field

from fairtide.formats.fields import Fields
from fairtide.formats.foreign_queues import VOLCANO_QUEUE_KEYS
from fairtide.formats.imports.draft import Draft, parents_first
from fairtide.formats.objects import Found
from fairtide.formats.workloads.paths import mapping_at, text_at
from fairtide.model.events import DEFAULT_QUEUE
from fairtide.model.quantity import CPU, MEMORY, PODS, Amounts

GROUP = "scheduling.volcano.sh"

_ROOT = "root"
_HIERARCHY = "volcano.sh/hierarchy"
_WEIGHTS = _HIERARCHY + "-weights"
_DEVICE_CLASS = "deviceclass/"


class _Guarantee(Fields):
    resource: dict[str, str] = {}


class _QueueSpec(Fields):
    weight: int = 1
    parent: str = ""
    capability: dict[str, str] = {}
    deserved: dict[str, str] = {}
    guarantee: _Guarantee = field(default_factory=_Guarantee)
    reclaimable: bool = True
    priority: int = 0
    dequeue_strategy: str = "traverse"


class VolcanoImport:
    """Each leaf has its Queue's name as an alias, by which its pods find it."""

    def __init__(self, draft: Draft, objects: Mapping[str, list[Found]]) -> None:
        self._draft, self._namespaces = draft, objects["Namespace"]
        self._queues = {
            each.metadata("name"): (each, draft.spec(each, _QueueSpec)) for each in objects["Queue"]
        }
        self._paths: dict[str, str] = {}  # by a Queue's name, or a hierarchy such as `root/eng`

    def run(self) -> None:
        """Add all to the draft."""
        if not self._queues:
            return
        draft, parents = self._draft, self._parents()
        for name in parents_first(parents, "Queues"):
            found, spec = self._queues[name]
            parent, label = self._paths.get(parents[name], ""), name
            weight = float(spec.weight or 1)  # as its webhook has it
            if levels := _hierarchy(found):
                parent, (label, weight) = self._add_levels(levels[:-1]), levels[-1]
            path = self._paths[name] = draft.add_queue(parent, label)
            self._set_weight(path, weight)
            self._set_quota(path, found, spec)
            self._note_the_rest(found, spec)
            if name not in parents.values():
                draft.section("queues")[path]["aliases"] = [name]
        if DEFAULT_QUEUE not in self._queues:  # Volcano always has it
            draft.section("queues").setdefault(DEFAULT_QUEUE, {})
        self._add_namespaces_queues()
        text = "its scheduler's actions and plugins aren't read; without reclaim and preempt, set"
        draft.note("Volcano", f"{text} preemption.mode to none")

    def _parents(self) -> dict[str, str]:
        """The root is the pool itself."""
        parents = {}
        for name, (found, spec) in self._queues.items():
            if spec.parent not in ("", _ROOT, *self._queues):
                raise found.error(f"spec.parent: the Queue {spec.parent} is in none of the files")
            if name != _ROOT:
                parents[name] = "" if spec.parent == _ROOT else spec.parent
            elif spec.capability or spec.deserved or spec.guarantee.resource:
                self._draft.note(found, "it stands for the whole pool, so its amounts are left out")
        return parents

    def _add_namespaces_queues(self) -> None:
        """Volcano sends a namespace's work for `default` to the Queue that its annotation names."""
        for found in self._namespaces:
            name = mapping_at(found.raw, "metadata.annotations").get(VOLCANO_QUEUE_KEYS[0])
            queue = self._draft.section("queues").get(self._paths.get(str(name), ""), {})
            if "aliases" in queue:
                queue["aliases"].append(f"{found.metadata('name')}/{DEFAULT_QUEUE}")
            elif name:
                text = "the Queue that it names is no leaf in the files, so its work is in default"
                self._draft.note(found, text)

    def _add_levels(self, levels: list[tuple[str, float]]) -> str:
        path, names = "", accumulate((f"/{name}" for name, _ in levels))
        for key, (name, weight) in zip(names, levels, strict=True):
            if key not in self._paths:
                self._paths[key] = self._draft.add_queue(path, name)
                self._set_weight(self._paths[key], weight)
            path = self._paths[key]
        return path

    def _set_weight(self, path: str, weight: float) -> None:
        if weight != 1:
            self._draft.section("queues")[path]["weight"] = weight if weight % 1 else int(weight)

    def _set_quota(self, path: str, found: Found, spec: _QueueSpec) -> None:
        limit, deserved, guaranteed = (
            self._amounts(found, each)
            for each in (spec.capability, spec.deserved, spec.guarantee.resource)
        )
        # To Volcano, a capability of 0 of either is no limit.
        limit = {name: most for name, most in limit.items() if most or name not in (CPU, MEMORY)}
        wanted = deserved | {r: max(n, deserved.get(r, 0)) for r, n in guaranteed.items()}
        reserved = {name: min(amount, limit.get(name, amount)) for name, amount in wanted.items()}
        if reserved != wanted:
            self._draft.note(found, "it deserves more than its capability, and reserves only that")
        if text_at(found.raw, "status.state") in ("Closed", "Closing"):
            self._draft.note(found, "it is closed, so it has a limit of 0 pods")
            reserved, limit = {}, limit | {PODS: 0}
        self._draft.set_quota(path, reserved, limit)
        if any(guaranteed.values()) and guaranteed == reserved:
            self._draft.section("queues")[path]["static"] = True
        elif any(guaranteed.values()) and reserved:
            text = "its guarantee is lent while idle, as what it deserves is; static lends neither"
            self._draft.note(found, text)

    def _amounts(self, found: Found, quantities: Mapping[str, str]) -> Amounts:
        amounts = {}
        for name, quantity in quantities.items():
            resource = name.removeprefix(_DEVICE_CLASS)
            if _DEVICE_CLASS in resource:
                self._draft.note(
                    found, f"{name} is left out: a part of a device counts as a fraction"
                )
            elif (amount := self._draft.amount(found, resource, quantity)) is not None:
                amounts[resource] = amount
        return amounts

    def _note_the_rest(self, found: Found, spec: _QueueSpec) -> None:
        if not spec.reclaimable:
            text = "reclaimable: false has no equal; a priority class can be made not preemptible"
            self._draft.note(found, text)
        if spec.priority:
            self._draft.note(
                found, "a queue's priority has no equal; give its pods a priority class"
            )
        if spec.dequeue_strategy != "traverse":
            text = "has no equal: work may pass a job that doesn't fit, until that gets a hold"
            self._draft.note(found, f"dequeueStrategy {spec.dequeue_strategy} {text}")


def _hierarchy(found: Found) -> list[tuple[str, float]]:
    """Each level below the root, with its weight, where annotations give them."""
    annotations = mapping_at(found.raw, "metadata.annotations")
    written = str(annotations.get(_HIERARCHY) or _ROOT)
    first = int(written.startswith(_ROOT))  # otherwise its webhook puts the root in front
    if not (names := written.split("/")[first:]):
        return []
    try:
        weights = map(float, str(annotations.get(_WEIGHTS)).split("/")[first:])
        return list(zip(names, weights, strict=True))
    except ValueError:
        raise found.error(f"{_WEIGHTS} needs a number for each level of {_HIERARCHY}") from None
