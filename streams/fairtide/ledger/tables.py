"""The ledger's tables, and how objects and recorded changes enter them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import msgspec

from fairtide.ledger.accounting import attribute_usage, set_flavor, set_guest
from fairtide.ledger.admission import Admission
from fairtide.ledger.arrivals import Arrivals
from fairtide.ledger.index.topology import locate
from fairtide.ledger.inputs.clusters import Clusters
from fairtide.ledger.inputs.versions import Versions
from fairtide.ledger.lifecycle import Lifecycle
from fairtide.ledger.pod_table import PodTable
from fairtide.ledger.pulse import Pulse, no_pulse
from fairtide.ledger.state.clock import Clock
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import CLAIMING, PLACED, Node, Pod
from fairtide.model.changes import Change, Decision, Figure, Hold, Overload, Ready, SearchMark
from fairtide.model.events import (
    BudgetEvent,
    ControlEvent,
    GroupEvent,
    Mode,
    NamedEvent,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    PodEvent,
    PolicyEvent,
    TopologyEvent,
    UsageEvent,
    object_id,
)
from fairtide.model.policy import HOUR_MS, SECOND_MS, Policy, to_ms
from fairtide.model.quantity import parse_amounts

_Dated = TypeVar("_Dated", PodEvent, UsageEvent)


def substance(node: NodeEvent | None) -> object:
    """What of a node's event matters to scheduling."""
    return node and msgspec.structs.replace(node, source="", time_ms=0, epoch=0, version=0)


class Tables:
    """All that a snapshot holds, and all that follows from it."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.pulse: Pulse = no_pulse  # of the round begun last
        self.policy_event = PolicyEvent(time_ms=0, document=Policy().full_document())
        self.control: ControlEvent | None = None
        self.search_mark: SearchMark | None = None  # while a search goes on over several rounds
        self.puts = 0  # how often an object was stored or deleted
        self.clear(Policy())

    def clear(self, policy: Policy) -> None:
        """Start with empty tables. All that they work out depends on the policy."""
        self.policy = policy
        self.topologies: dict[str, TopologyEvent] = {}
        self.usage: dict[str, UsageEvent] = {}
        self.namespaces: dict[str, NamespaceEvent] = {}
        self.groups: dict[str, GroupEvent] = {}
        self.budgets: dict[str, BudgetEvent] = {}
        self.objects: dict[ObjectKind, dict[str, Any]] = {
            ObjectKind.NODE: {},
            ObjectKind.TOPOLOGY: self.topologies,
            ObjectKind.USAGE: self.usage,
            ObjectKind.NAMESPACE: self.namespaces,
            ObjectKind.GROUP: self.groups,
            ObjectKind.BUDGET: self.budgets,
        }
        self.versions = Versions()
        self.clusters = Clusters(policy, self.clock, self.versions)
        self.nodes = NodeTable(policy)
        self.pods = PodTable(policy, self.clock, self.nodes, self.namespaces)
        self.lifecycle = Lifecycle(policy, self.clock, self.nodes, self.pods)
        self._admission = Admission(self.versions, self.clusters, self.pods)
        self._arrivals = Arrivals(self.versions, self.pods)

    @property
    def round(self) -> int:
        """The number of the round begun last."""
        return self.clock.round

    @property
    def now_ms(self) -> int:
        """The time of the round begun last."""
        return self.clock.now_ms

    @property
    def mode(self) -> Mode:
        """What the operator allows."""
        return self.control.mode if self.control else Mode.RUNNING

    def apply(self, change: Change) -> None:
        """Take in a change that a round made."""
        if isinstance(change, Decision):
            self.lifecycle.apply(change)
        elif isinstance(change, Ready):
            self.lifecycle.start(self.pods.by_id[change.pod_id])
        elif isinstance(change, Hold):
            self._apply_hold(change)
        elif isinstance(change, SearchMark):
            self.search_mark = None if change.finished else change
        else:
            self._apply_reclaim(change)

    def settle(self) -> None:
        """Bring lines, lanes, gangs and totals up to date with what was folded and applied."""
        self._arrivals.forget()
        self.pods.mix.settle()
        self.pods.settle()
        self.pods.gangs.settle(self.groups)
        self.settle_nodes()

    def settle_nodes(self) -> None:
        """Bring the nodes, and the usage that they add to queues, up to date."""
        for node in self.nodes.settle():
            if self.usage or node.usage_by_queue:
                attribute_usage(node, self.usage.get(node.id), self.pods.queues, self.nodes.flavors)

    def finish_round(self, changes: Sequence[Change] = ()) -> None:
        """End a round, given its recorded changes if it was decided elsewhere."""
        self.settle()
        if changes:
            for change in changes:
                self.apply(change)
            self.settle()
        self.pods.gangs.end_round(self.now_ms)
        types = self.nodes.types
        self.pods.queues.measure(types.capacity, types.revision, self.now_ms)
        self.pods.touched, self.pods.queues.touched = {}, set()
        self.pods.waiting.changed.trim(len(self.pods.waiting.lines) + 64)
        self.nodes.end_round()

    def put(self, kind: ObjectKind, id_: str, event: NamedEvent | None) -> None:
        """Store or delete an object, and update what depends on it."""
        self.puts += 1
        if isinstance(event, UsageEvent):
            event = self.dated_by_arrival(event)
        if event is None:
            known = self.objects[kind].pop(id_, None)
        else:
            known, self.objects[kind][id_] = self.objects[kind].get(id_), event
            self.pods.budget.count(event, 1)
        if known is not None:
            self.pods.budget.count(known, -1)
        if kind is ObjectKind.NODE:
            assert event is None or isinstance(event, NodeEvent)
            self._put_node(self.nodes.get(id_), event)
        elif kind is ObjectKind.NAMESPACE:
            if getattr(known, "labels", None) != getattr(event, "labels", None):
                self.pods.selectors.relabel_namespace(id_.partition("/")[2])
        elif kind is ObjectKind.GROUP:
            self.pods.gangs.note_group(id_)
        elif kind is not ObjectKind.BUDGET and (node := self.nodes.by_id.get(id_)):
            self.nodes.touch(node)
            self.nodes.changed.note(node)

    def dated_by_arrival(self, event: _Dated) -> _Dated:
        """The event, dated no later than now, so that what counts from its time runs out."""
        if event.time_ms <= self.now_ms:
            return event
        return msgspec.structs.replace(event, time_ms=self.now_ms)

    def _put_node(self, node: Node, event: NodeEvent | None) -> None:
        if event is not None and substance(event) == substance(node.event):
            node.event = event
            return
        for pod in node.pods:
            locate(pod, False)
        if node.event is not None:
            self.clusters.count(node.event, -1)
        node.event = event
        if (flavor := self.nodes.flavors.of(event.labels) if event else "") != node.flavor:
            set_flavor(node, flavor)
            for pod in node.pods:
                self.pods.touch(pod)
        for pod in node.pods:
            locate(pod, True)
            if pod.state is CLAIMING or pod.state is PLACED:
                self.pods.touch(pod)  # it may not be allowed there any more
        if event is None:
            self.nodes.figures.pop(node.id, None)
            self.nodes.overloaded_since_ms.pop(node.id, None)
        else:
            self.clusters.count(event, 1)
        node.ready = event is not None and self.clusters.is_ready(event)
        self.nodes.reshape(node)

    def review_clusters(self) -> None:
        """Open or close the nodes of clusters that have synced or gone silent."""
        if self.versions.syncs and (changed := self.clusters.review()):
            for node in self.nodes.by_id.values():
                if node.cluster in changed and node.event is not None:
                    node.ready = self.clusters.is_ready(node.event)
                    self.nodes.reshape(node)

    def _apply_hold(self, hold: Hold) -> None:
        pods = self.pods
        if previous := pods.holds.pop(hold.unit, None):
            for name in previous.limits:
                del pods.limit_holds[name]
            for node_id in set(previous.nodes).difference(hold.nodes):
                self._release_node(self.nodes.get(node_id))
        for node_id, amounts in zip_longest(hold.nodes, hold.amounts):
            node = self.nodes.get(node_id)
            node.held_for, node.held = hold.unit, parse_amounts(amounts) if amounts else None
            self.nodes.touch(node)
        if not hold.ended:
            pods.holds[hold.unit] = hold
            pods.limit_holds.update(dict.fromkeys(hold.limits, hold))
        most_ms = to_ms(self.policy.holds.max_protection_hours, HOUR_MS)
        for pod in self.pods_of_unit(hold.unit):
            if hold.ended == "timed-out":
                pod.hold_lapsed_round = self.round
            elif hold.ended == "started" and hold.overdue:
                pod.waited_seconds = max(0, min(self.now_ms - pod.age_ms, most_ms)) // SECOND_MS
            pods.touch(pod)

    def _release_node(self, node: Node) -> None:
        node.held_for, node.held = "", None
        self.nodes.touch(node)
        for pod in node.pods:
            if pod.guest:
                set_guest(self.nodes, pod, guest=False)
                self.pods.touch(pod)

    def guests_of(self, unit_id: str) -> Iterator[Pod]:
        """The guests on the nodes of a unit's hold, if it has one."""
        hold = self.pods.holds.get(unit_id)
        for node_id in hold.nodes if hold else ():
            yield from (pod for pod in self.nodes.by_id[node_id].pods if pod.guest)

    def pods_of_unit(self, unit: str) -> Iterable[Pod]:
        """The pod, or the gang's members, that a hold is for."""
        if pod := self.pods.by_id.get(unit):
            return (pod,)
        gang = self.pods.gangs.by_id.get(unit.removeprefix("gang:"))
        return gang.members if gang and gang.unit == unit else ()

    def _apply_reclaim(self, change: Figure | Overload) -> None:
        node = self.nodes.get(object_id(change.cluster, change.node))
        if isinstance(change, Overload):
            self.nodes.overloaded_since_ms.pop(node.id, None)
            if change.since_ms is not None:
                self.nodes.overloaded_since_ms[node.id] = change.since_ms
            return
        self.nodes.figures.pop(node.id, None)
        if change.reclaimable is not None:
            self.nodes.figures[node.id] = change
        self.nodes.reshape(node)
