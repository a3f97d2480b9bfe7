"""The cluster's devices and their classes: what each node has, and what an ask could get."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairtide.formats.asks import Asks, ask_id
from fairtide.formats.devices.matching import Ask, Selectors, Verdicts, judge
from fairtide.formats.devices.slices import DeviceId, Listed, Pool, Slice, read_slice
from fairtide.formats.devices.specs import DeviceClass, TaintRule
from fairtide.formats.fields import read_fields
from fairtide.formats.metadata import Metadata, Object
from fairtide.model.devices import Device
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.matching import matches_all
from fairtide.model.quantity import Quantities
from fairtide.model.shape import Taint

EVERY_NODE = ""  # among the names of nodes

_PoolKey = tuple[str, str]
_NO_VERDICTS = Verdicts(frozenset(), {}, {}, "", "")


class Prospect(NamedTuple):
    """What an ask could get anywhere. Amounts are thousandths of a device."""

    error: str
    unknown: str  # a feature that keeps it from every device that it would take
    of_one: tuple[int, int] | None  # the least and the most; None if it takes none
    of_all: tuple[int, int] | None  # the same, for all that one node has


class Catalog:
    """The latest of each slice, class and taint rule."""

    KINDS = frozenset({"ResourceSlice", "DeviceClass", "DeviceTaintRule"})

    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.asks: Asks[Ask | str] = Asks()  # or the name of an attribute that a constraint reads
        self.revision = 0  # rises when an ask's prospect may have changed
        self._stale_nodes: set[str] = set()
        self._stale_pools: set[_PoolKey] = set()
        self._resources: dict[str, str] = {}  # of classes, when stale pools were last taken
        self._told: dict[Ask, Prospect] | None = {}  # as pods were read; None if classes changed
        self._selectors = Selectors()
        self._rules: dict[str, TaintRule] = {}
        self._pool_of: dict[str, _PoolKey] = {}  # by slice
        self._slices: dict[_PoolKey, dict[str, Slice]] = {}
        self._pools: dict[_PoolKey, Pool] = {}
        self._pools_on: dict[str, set[_PoolKey]] = {}  # by node
        self._verdicts: dict[_PoolKey, dict[Ask, Verdicts]] = {}
        self._prospects: dict[Ask, Prospect] = {}

    def add(self, kind: str, metadata: Metadata, raw: Object) -> None:
        """Keep an object of one of `KINDS`, in place of any earlier one of its name."""
        if kind == "ResourceSlice":
            read = read_slice(raw)
            self.remove(kind, metadata.name)
            self._pool_of[metadata.name] = read.pool
            self._slices.setdefault(read.pool, {})[metadata.name] = read
            self._gather(read.pool)
        elif kind == "DeviceClass":
            self.classes[metadata.name] = DeviceClass(metadata, raw)
            self._judge_afresh()
        else:
            self._rules[metadata.name] = read_fields(raw.get("spec"), TaintRule, "spec")
            self._judge_afresh()

    def remove(self, kind: str, name: str) -> None:
        """Forget one, if it is known."""
        if kind != "ResourceSlice":
            if (self.classes if kind == "DeviceClass" else self._rules).pop(name, None):
                self._judge_afresh()
        elif key := self._pool_of.pop(name, None):
            del self._slices[key][name]
            self._gather(key)

    def _gather(self, key: _PoolKey) -> None:
        self._stale_pools.add(key)
        self._verdicts.pop(key, None)
        self._prospects.clear()
        self.revision += 1
        for node in old.nodes if (old := self._pools.pop(key, None)) else ():
            self._stale_nodes.add(node)
            self._pools_on[node].remove(key)
            if not self._pools_on[node]:
                del self._pools_on[node]
        if not self._slices[key]:
            del self._slices[key]
            return
        pool = self._pools[key] = Pool(self._slices[key])
        self._stale_nodes |= pool.nodes
        for node in pool.nodes:
            self._pools_on.setdefault(node, set()).add(key)

    def _judge_afresh(self) -> None:
        self._verdicts.clear()
        self._prospects.clear()
        self._stale_nodes.update(self._pools_on)
        self._told = None
        self.revision += 1

    @property
    def has_devices(self) -> bool:
        """Whether any slice lists one."""
        return bool(self._pools_on)

    def take_stale_pools(self) -> set[_PoolKey]:
        """By driver and name, those whose devices have changed, or what they are charged as."""
        stale, self._stale_pools, before = self._stale_pools, set(), self._resources
        self._resources = {
            n: r for n, each in self.classes.items() if (r := each.extended_resource)
        }
        return stale if self._resources == before else stale.union(self._pools)

    def take_news(self) -> bool:
        """Whether waiting pods must be read again. Most changes to slices change no prospect."""
        told = self._told
        if told is not None and all(self.prospect(ask) == known for ask, known in [*told.items()]):
            return False
        self._told = {}
        return True

    def take_stale_nodes(self) -> set[str]:
        """Those whose devices may have changed since the last call. `EVERY_NODE` stands for all."""
        stale, self._stale_nodes = self._stale_nodes, set()
        for ask in self.asks.changed:
            for key, pool in self._pools.items():
                if isinstance(ask, str) or self._verdicts_on(key, ask).consumed:
                    stale |= pool.nodes
            if not (isinstance(ask, str) or ask in self.asks.ids):
                self._prospects.pop(ask, None)
                (self._told or {}).pop(ask, None)
                for verdicts in self._verdicts.values():
                    verdicts.pop(ask, None)
        self.asks.changed.clear()
        return stale

    def find(self, device: DeviceId) -> Listed | None:
        """In its pool's newest generation."""
        pool = self._pools.get(device[:2])
        return pool.devices.get(device) if pool else None

    def class_for(self, extended_resource: str) -> str:
        """The class that meets plain requests for it: of several, the newest."""
        named = [
            n for n, each in self.classes.items() if each.extended_resource == extended_resource
        ]
        created = {name: self.classes[name].metadata.creation_timestamp or "" for name in named}
        return max(sorted(named), key=created.__getitem__, default="")

    def selector_for(self, ask: Ask, uid: str, namespace: str) -> str:
        """Its id, by which nodes' devices will list it. They always list those of whole classes."""
        return ask_id(ask) if ask == Ask(ask.device_class) else self.asks.enter(ask, uid, namespace)

    def _taints_of(self, device: Listed) -> Iterable[Taint]:
        yield from device.taints
        for rule in self._rules.values():
            expressions = rule.expressions(self.classes) if rule.names(device.id) else None
            if expressions is not None and self._selectors.may_pass(expressions, device):
                yield rule.taint

    def _verdicts_on(self, key: _PoolKey, ask: Ask) -> Verdicts:
        known = self._verdicts.setdefault(key, {})
        if ask not in known:
            known[ask] = _NO_VERDICTS
            if (device_class := self.classes.get(ask.device_class)) and not device_class.unknown:
                try:
                    selectors = self._selectors.of(ask, device_class)
                    known[ask] = judge(ask, selectors, self._pools[key], self._taints_of)
                except InputError as error:
                    known[ask] = _NO_VERDICTS._replace(error=str(error))
        return known[ask]

    def check(self, ask: Ask) -> None:
        """Raises `InputError` if a selector of it, or of its class, doesn't compile."""
        self._selectors.of(ask, self.classes[ask.device_class])

    def prospect(self, ask: Ask) -> Prospect:
        """Of one that `selector_for` has been given."""
        if ask not in self._prospects:
            self._prospects[ask] = self._prospect(ask)
        prospect = self._prospects[ask]
        if self._told is not None and self._told.setdefault(ask, prospect) != prospect:
            self._told = None
        return prospect

    def _prospect(self, ask: Ask) -> Prospect:
        error = unknown = ""
        parts: set[tuple[int, int]] = set()
        least_on: Counter[str] = Counter()
        most_on: Counter[str] = Counter()
        for key in sorted(self._pools):
            verdicts = self._verdicts_on(key, ask)
            error, unknown = error or verdicts.error, unknown or verdicts.unknown
            parts.update(verdicts.parts.values())
            for device, (least, most) in verdicts.parts.items() if ask.takes_all else ():
                least_on[node := self._pools[key].devices[device].node] += least
                most_on[node] += most
        if not parts:
            return Prospect(error, unknown, None, None)
        roaming = most_on.pop(EVERY_NODE, 0)
        of_all = min(least_on.values(), default=0), max(most_on.values(), default=0) + roaming
        return Prospect(error, "", (min(parts)[0], max(most for _, most in parts)), of_all)

    def on(self, node: NodeEvent) -> tuple[list[Device], Quantities]:
        """The node's devices, its own before those that roam, and the counters that they share."""
        devices: list[Device] = []
        counters: Quantities = {}
        for name in (node.name, EVERY_NODE):
            for key in sorted(self._pools_on.get(name, ())):
                pool = self._pools[key]
                prefix = DeviceId(*key, "").name_on(name)
                reached = [
                    each
                    for each in pool.devices.values()
                    if each.node == name
                    and (name or not each.reach or matches_all([each.reach], node))
                ]
                devices += self._described(key, reached, prefix)
                if any(each.counters for each in reached):
                    counters |= {prefix + counter: text for counter, text in pool.counters.items()}
        return devices, counters

    def _described(self, key: _PoolKey, listed: list[Listed], prefix: str) -> Iterator[Device]:
        of_class = {name: self._verdicts_on(key, Ask(name)) for name in sorted(self.classes)}
        by_selector = {ask_id(Ask(name)): each for name, each in of_class.items() if each.consumed}
        for name, each in of_class.items():
            resource = self.classes[name].extended_resource
            if each.consumed and resource and self.class_for(resource) == name:
                by_selector[resource] = each
        by_selector |= {
            id_: self._verdicts_on(key, ask) for ask, id_ in self.asks if not isinstance(ask, str)
        }
        constrained = sorted(ask for ask, _ in self.asks if isinstance(ask, str))
        for device in listed:
            id_, facts = device.id, device.facts
            shareable = facts.allow_multiple_allocations
            yield Device(
                device.name,
                matches={s: v.consumed[id_] for s, v in by_selector.items() if id_ in v.consumed},
                classes={
                    name: self.classes[name].extended_resource
                    for name, each in of_class.items()
                    if id_ in each.selected
                },
                attributes={
                    name: ask_id((type(value).__name__, value))
                    for name in constrained
                    if (value := facts.attributes.get(name)) is not None
                },
                shareable=shareable,
                capacity={n: each.value for n, each in device.capacities.items() if shareable},
                counters={prefix + name: text for name, text in device.counters.items()},
                roaming=not device.node,
            )
