"""The cluster's devices and their classes: what each node has, and what an ask could get."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from fairtide.formats.asks import Asks, ask_id
from fairtide.formats.devices.matching import Ask, Selectors, Verdicts, judge
from fairtide.formats.devices.prospects import (
    Prospect,
    Scope,
    attribute_bytes,
    prospect_of,
    selector_bytes,
)
from fairtide.formats.devices.slices import EVERY_NODE, DeviceId, Listed, Pool, Slice, read_slice
from fairtide.formats.devices.specs import DeviceClass, TaintRule
from fairtide.formats.fields import read_fields
from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Metadata, Object
from fairtide.model.devices import Device
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_TERMS
from fairtide.model.quantity import Quantities
from fairtide.model.shape import Taint

_PoolKey = tuple[str, str]
_Question = tuple[Ask, Scope | None]  # with None, of every node that has a slice
_NO_VERDICTS = Verdicts(frozenset(), {}, {}, frozenset(), {}, {})
_MOST_REMEMBERED = 4_096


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
        self.has_new_labels = False  # a node has, since news was last taken
        self._nodes: dict[str, NodeEvent] = {}  # only their names and labels are current
        self._told: dict[_Question, Prospect] | None = {}  # as pods were read; None if unknown
        self._told_sizes: dict[Ask | str, int] = {}
        self._sizes: dict[Ask | str, int] = {}
        self._selectors = Selectors()
        self._rules: dict[str, TaintRule] = {}
        self._pool_of: dict[str, _PoolKey] = {}  # by slice
        self._slices: dict[_PoolKey, dict[str, Slice]] = {}
        self._pools: dict[_PoolKey, Pool] = {}
        self._pools_on: dict[str, set[_PoolKey]] = {}  # by node
        self._verdicts: dict[_PoolKey, dict[Ask, Verdicts]] = {}
        self._prospects: dict[_Question, Prospect] = {}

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

    def note_node(self, name: str, node: NodeEvent | None) -> None:
        """Its labels decide which pods could get its devices. None if it is gone."""
        known = self._nodes.pop(name, None)
        if node is not None:
            self._nodes[name] = node
        if name in self._pools_on and (known and known.labels) != (node and node.labels):
            self._prospects.clear()
            self.has_new_labels = True

    def _gather(self, key: _PoolKey) -> None:
        self._stale_pools.add(key)
        self._verdicts.pop(key, None)
        self._sizes.clear()
        self._prospects.clear()
        self.revision += 1
        for node in old.nodes if (old := self._pools.pop(key, None)) else ():
            self._stale_nodes.add(node)
            unindex(self._pools_on, node, key)
        if not self._slices[key]:
            del self._slices[key]
            return
        pool = self._pools[key] = Pool(self._slices[key])
        self._stale_nodes |= pool.nodes
        for node in pool.nodes:
            self._pools_on.setdefault(node, set()).add(key)

    def _judge_afresh(self) -> None:
        self._verdicts.clear()
        self._sizes.clear()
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
        told, self.has_new_labels = self._told, False
        if (
            told is not None
            and all(self._answer(*question) == known for question, known in told.items())
            and all(self._size_of(ask) <= known for ask, known in self._told_sizes.items())
        ):
            return False
        self._told, self._told_sizes = {}, {}
        return True

    def take_stale_nodes(self) -> set[str]:
        """Those whose devices may have changed since the last call. `EVERY_NODE` stands for all."""
        stale, self._stale_nodes = self._stale_nodes, set()
        for ask in self.asks.changed:
            for key, pool in self._pools.items():
                if isinstance(ask, str) or self._verdicts_on(key, ask).consumed:
                    stale |= pool.nodes
            if ask not in self.asks.ids:
                self._forget(ask)
        self.asks.changed.clear()
        return stale

    def _forget(self, ask: Ask | str) -> None:
        self._told_sizes.pop(ask, None)
        for answers in (self._prospects, self._told or {}):
            for question in [each for each in answers if each[0] == ask]:
                del answers[question]
        self._forget_verdicts(ask)

    def _forget_verdicts(self, ask: Ask | str) -> None:
        if isinstance(ask, Ask):
            for verdicts in self._verdicts.values():
                verdicts.pop(ask, None)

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
        return ask_id(ask) if ask == Ask(ask.device_class) else self.enter(ask, uid, namespace)

    def enter(self, ask: Ask | str, uid: str, namespace: str) -> str:
        """Have nodes list it for a pod. Raises `InputError` if their events have no room."""
        is_weighed = ask in self._sizes
        try:
            id_ = self.asks.enter(ask, uid, namespace, self._size_of)
        except InputError:
            if ask in self._sizes and not (is_weighed or ask in self.asks.ids):
                self._forget_verdicts(ask)
            raise
        self._told_sizes.setdefault(ask, self._size_of(ask))
        return id_

    def _size_of(self, ask: Ask | str) -> int:
        if ask not in self._sizes:
            if len(self._sizes) >= _MOST_REMEMBERED:
                self._sizes.clear()
            self._sizes[ask] = (
                attribute_bytes(self._pools.values(), ask)
                if isinstance(ask, str)
                else selector_bytes(self._judged(ask))
            )
        return self._sizes[ask]

    def _judged(self, ask: Ask) -> Iterator[tuple[Pool, Verdicts]]:
        return ((self._pools[key], self._verdicts_on(key, ask)) for key in sorted(self._pools))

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
                    known[ask] = _NO_VERDICTS._replace(errors={EVERY_NODE: str(error)})
        return known[ask]

    def check(self, ask: Ask) -> None:
        """Raises `InputError` if a selector of it, or of its class, doesn't compile."""
        self._selectors.of(ask, self.classes[ask.device_class])

    def prospect(self, ask: Ask, scope: Scope) -> Prospect:
        """Of one that `selector_for` has been given. Most are the same wherever the pod may run."""
        general = self._tell(ask, None)
        least, most = general.amounts or (0, 0)
        return self._tell(ask, scope) if general.error or least != most else general

    def _tell(self, ask: Ask, scope: Scope | None) -> Prospect:
        prospect, told = self._answer(ask, scope), self._told
        if told is not None and (
            told.setdefault((ask, scope), prospect) != prospect or len(told) > _MOST_REMEMBERED
        ):
            self._told = None
        return prospect

    def _answer(self, ask: Ask, scope: Scope | None) -> Prospect:
        if (ask, scope) not in self._prospects:
            if len(self._prospects) > _MOST_REMEMBERED:
                self._prospects.clear()
            selects = partial(self._selects, scope)
            prospect = prospect_of(self._judged(ask), selects, of_all=ask.takes_all)
            self._prospects[ask, scope] = prospect
        return self._prospects[ask, scope]

    def _selects(self, scope: Scope | None, name: str) -> bool | None:
        if scope is None or name == EVERY_NODE:
            return True
        return scope.has(self._nodes[name]) if name in self._nodes else None

    def on(self, node: NodeEvent) -> tuple[list[Device], Quantities]:
        """The node's devices, its own before those that roam, and the counters that they share."""
        reached = {
            (key, name): its
            for name in (node.name, EVERY_NODE)
            for key in sorted(self._pools_on.get(name, ()))
            if (its := [d for d in self._pools[key].listed if d.node == name and d.reaches(node)])
        }
        asks = {
            id_: ask
            for ask, id_ in self.asks
            if isinstance(ask, Ask)
            if not ask.takes_all
            or all(self._gives_all(key, its, ask) for (key, _), its in reached.items())
        }
        devices: list[Device] = []
        counters: Quantities = {}
        for (key, name), listed in reached.items():
            pool, prefix = self._pools[key], DeviceId(*key, "").name_on(name)
            if pool.devices:
                devices += self._described(key, listed, prefix, asks)
                if any(each.counters for each in listed):
                    counters |= {prefix + counter: text for counter, text in pool.counters.items()}
        return devices, counters

    def _gives_all(self, key: _PoolKey, listed: list[Listed], ask: Ask) -> bool:
        """As in Kubernetes, a pool that is incomplete may hide a device that the ask selects."""
        refused = self._verdicts_on(key, ask).refused
        return self._pools[key].is_complete and refused.isdisjoint(each.id for each in listed)

    def _described(
        self, key: _PoolKey, listed: list[Listed], prefix: str, asks: dict[str, Ask]
    ) -> Iterator[Device]:
        of_class = {name: self._verdicts_on(key, Ask(name)) for name in sorted(self.classes)}
        by_selector = {ask_id(Ask(name)): each for name, each in of_class.items() if each.consumed}
        for name, each in of_class.items():
            resource = self.classes[name].extended_resource
            if each.consumed and resource and self.class_for(resource) == name:
                by_selector[resource] = each
        by_selector |= {id_: self._verdicts_on(key, ask) for id_, ask in asks.items()}
        constrained = sorted(ask for ask, _ in self.asks if isinstance(ask, str))
        for device in listed:
            id_, facts = device.id, device.facts
            shareable = facts.allow_multiple_allocations
            classes = (name for name, each in of_class.items() if id_ in each.selected)
            yield Device(
                device.name,
                matches={s: v.consumed[id_] for s, v in by_selector.items() if id_ in v.consumed},
                classes={
                    name: self.classes[name].extended_resource
                    for name in islice(classes, MAX_TERMS)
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
