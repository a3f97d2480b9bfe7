"""The ledger: the fold of input events and recorded changes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from fairtide.ledger import snapshot
from fairtide.ledger.admission import Admission
from fairtide.ledger.clock import MAX_SKEW_MS, Clock
from fairtide.ledger.clusters import Clusters
from fairtide.ledger.lifecycle import Lifecycle
from fairtide.ledger.nodes import Node, NodeTable
from fairtide.ledger.peers import locate
from fairtide.ledger.pod_table import PodTable
from fairtide.ledger.pods import CLAIMING, PLACED, PREEMPTED, Pod
from fairtide.ledger.pulse import Pulse, no_pulse, pulsing
from fairtide.ledger.rewind import rewound
from fairtide.ledger.usage import attribute_usage
from fairtide.ledger.versions import Versions, version_of
from fairtide.model.changes import Change, Decision, Figure, Hold, Overload, Ready, SearchMark
from fairtide.model.errors import InputError
from fairtide.model.events import (
    KIND_OF_EVENT,
    NO_CLUSTER,
    ControlEvent,
    Event,
    GroupEvent,
    Mode,
    NamedEvent,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    OutcomeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
    SyncEvent,
    TopologyEvent,
    UsageEvent,
    object_id,
)
from fairtide.model.policy import MINUTE_MS, Policy, parse_policy_document, to_ms
from fairtide.model.state import StateRecord

_POD = ObjectKind.POD
_Dated = TypeVar("_Dated", PodEvent, UsageEvent)


def _substance(node: NodeEvent | None) -> object:
    return node and msgspec.structs.replace(node, source="", time_ms=0, epoch=0, version=0)


class Ledger:
    """A round is `begin_round`, any number of `fold`s, then the engine or `finish_round`."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.pulse: Pulse = no_pulse  # of the round begun last
        self.policy_event = PolicyEvent(time_ms=0, document=Policy().full_document())
        self.control: ControlEvent | None = None
        self.search_mark: SearchMark | None = None  # while a search goes on over several rounds
        self.clear(Policy())

    def clear(self, policy: Policy) -> None:
        """Start with empty tables. All that they work out depends on the policy."""
        self.policy = policy
        self.topologies: dict[str, TopologyEvent] = {}
        self.usage: dict[str, UsageEvent] = {}
        self.namespaces: dict[str, NamespaceEvent] = {}
        self.groups: dict[str, GroupEvent] = {}
        self.objects: dict[ObjectKind, dict[str, Any]] = {
            ObjectKind.NODE: {},
            ObjectKind.TOPOLOGY: self.topologies,
            ObjectKind.USAGE: self.usage,
            ObjectKind.NAMESPACE: self.namespaces,
            ObjectKind.GROUP: self.groups,
        }
        self.versions = Versions()
        self.clusters = Clusters(policy, self.clock, self.versions)
        self.nodes = NodeTable(policy)
        self.pods = PodTable(policy, self.clock, self.nodes, self.namespaces)
        self.lifecycle = Lifecycle(policy, self.clock, self.nodes, self.pods)
        self._admission = Admission(self.versions, self.clusters, self.pods)
        self._tombstone_ms = to_ms(policy.events.tombstone_minutes, MINUTE_MS)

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

    def begin_round(self, number: int, now_ms: int, pulse: Pulse = no_pulse) -> None:
        """Move on to a round, and let time do its work.

        A time more than `MAX_SKEW_MS` before the ledger's says that the ledger's was wrong.
        """
        self.pulse = pulse
        if now_ms < self.now_ms - MAX_SKEW_MS:
            self._rebuild(rewound(self.dump(), self.now_ms, now_ms))
        self.clock.advance(number, now_ms)
        forgotten_ms = self.clock.now_ms - self._tombstone_ms
        self.versions.expire(forgotten_ms)
        self.pods.legacies.expire(forgotten_ms)
        self.pods.wake()
        self.review_clusters()

    def fold(self, event: Event, *, accepted: bool = False) -> None:
        """Take in an event. Raises `InputError`, having changed nothing, for one to reject.

        One that a recorded round has `accepted` isn't judged again.
        """
        if isinstance(event, PodEvent):
            self._fold_pod(event, accepted)
        elif isinstance(event, OutcomeEvent):
            if pod := self.pods.by_id.get(object_id(event.cluster, event.uid)):
                self.lifecycle.hear(pod, event)
        elif isinstance(event, SyncEvent):
            self._fold_sync(event)
        elif isinstance(event, PolicyEvent):
            self._fold_policy(event)
        elif isinstance(event, ControlEvent):
            if not (self.control and 0 < event.version < self.control.version):
                self.control = event
        else:
            self._fold_named(event, accepted)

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
        self.pods.settle()
        self.pods.gangs.settle(self.groups)
        for node in self.nodes.settle():
            if self.usage or node.usage_by_queue:
                attribute_usage(node, self.usage.get(node.id), self.pods.queues)

    def finish_round(self, changes: Sequence[Change] = ()) -> None:
        """End a round, given its recorded changes if it was decided elsewhere."""
        self.settle()
        if changes:
            for change in changes:
                self.apply(change)
            self.settle()
        self.pods.gangs.end_round(self.now_ms)
        self.pods.touched, self.pods.queues.touched = {}, set()
        self.nodes.end_round()

    def dump(self) -> Iterator[StateRecord]:
        """The whole state. Equal ledgers give equal records, in equal order."""
        return snapshot.dump(self)

    @classmethod
    def load(cls, records: Iterable[StateRecord]) -> "Ledger":
        """The ledger that gave these records."""
        ledger = cls()
        snapshot.restore(ledger, records)
        ledger.finish_round()
        return ledger

    def _rebuild(self, dump: Iterable[StateRecord]) -> None:
        snapshot.restore(self, pulsing(list(dump), self.pulse))

    def _fold_policy(self, event: PolicyEvent) -> None:
        policy = parse_policy_document(event.document)
        if 0 < event.version < self.policy_event.version:
            return
        self.policy_event = msgspec.structs.replace(event, document=policy.full_document())
        if policy != self.policy:
            self.clock.note_progress()
            self.pods.hand_down()
            self.nodes.settle()
            touched_pods, touched_nodes = self.pods.touched, self.nodes.touched
            self._rebuild(self.dump())
            self.pods.touched = touched_pods | self.pods.touched
            self.nodes.touched |= touched_nodes

    def _fold_pod(self, event: PodEvent, accepted: bool) -> None:
        id_, ended, pods = object_id(event.cluster, event.uid), event.ended, self.pods
        if not (ended or accepted):
            self._admission.check_pod(id_, event)
        pod = pods.by_id.get(id_)
        previous = pod.event if pod else None
        stale = self.versions.is_stale(_POD, id_, event, previous, ended)
        if ended:
            if not stale:
                self._end_pod(id_, event, pod)
            return
        if event.terminating_ms:  # its grace period counts from then
            event = self.dated_by_arrival(event)
        # A pod is as old as the earliest word of it, in whichever order the events come.
        if pod is not None and (created_ms := event.created_ms or event.time_ms) < pod.age_ms:
            pod.age_ms = created_ms
            pods.touch(pod)
        if stale:
            return
        if pod is None:
            self.versions.revive(_POD, id_)
            pods.gangs.forget_success(id_)
            pod = pods.add(id_, event, may_inherit=True)
        else:
            pods.update(pod, event)
        if event.node or previous is not None:
            self.lifecycle.observe(pod, previous)

    def _end_pod(self, id_: str, event: PodEvent, pod: Pod | None) -> None:
        is_news = self.versions.bury(_POD, id_, event, self.now_ms, known=pod is not None)
        # A pod may exit cleanly because it is being deleted. That is no success.
        deleted_first = event.terminating_ms or (pod is not None and pod.event.terminating_ms)
        succeeded = event.phase is Phase.SUCCEEDED and not deleted_first
        evicted = pod is not None and pod.state is PREEMPTED and not (succeeded or pod.is_job)
        succeeded_in = None
        if is_news and not evicted:
            self.clock.note_progress()
            if succeeded and not (event.shape is not None and event.shape.foreign):
                succeeded_in = pod.gang if pod else self.pods.gangs.of(event)
        self.pods.gangs.note_end(id_, event, succeeded_in, pod.event if pod else event)
        if pod is not None:
            self.lifecycle.end(pod)

    def _fold_named(self, event: NamedEvent, accepted: bool) -> None:
        kind, id_ = KIND_OF_EVENT[type(event)], snapshot.id_of(event)
        if event.cluster == NO_CLUSTER and not isinstance(event, NamespaceEvent | GroupEvent):
            raise InputError(f"a {kind} event needs a cluster")
        known = self.objects[kind].get(id_)
        if self.versions.is_stale(kind, id_, event, known, event.deleted):
            return
        if event.deleted:
            is_news = self.versions.bury(kind, id_, event, self.now_ms, known=known is not None)
        else:
            if not accepted:
                self.pods.budget.check(event, known)
            self.versions.revive(kind, id_)
            is_news = isinstance(event, NodeEvent) and _substance(event) != _substance(known)
        if is_news and kind is ObjectKind.NODE:
            self.clock.note_progress()
        self.put(kind, id_, None if event.deleted else event)

    def _fold_sync(self, event: SyncEvent) -> None:
        if self.versions.sync(event, self.now_ms):
            self.clock.note_progress()

            def is_lacking(known: NamedEvent | PodEvent) -> bool:
                return known.cluster == event.cluster and version_of(known) < version_of(event)

            if event.kind is ObjectKind.POD:
                for pod in [pod for pod in self.pods.by_id.values() if is_lacking(pod.event)]:
                    self.lifecycle.end(pod)
                self.pods.gangs.sync(event)
            else:
                for id_, known in list(self.objects[event.kind].items()):
                    if is_lacking(known):
                        self.put(event.kind, id_, None)
        self.review_clusters()

    def put(self, kind: ObjectKind, id_: str, event: NamedEvent | None) -> None:
        """Store or delete an object, and update what depends on it."""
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
                self.pods.peers.relabel_namespace(id_.partition("/")[2])
        elif kind is ObjectKind.GROUP:
            self.pods.gangs.get(id_)
        elif node := self.nodes.by_id.get(id_):
            self.nodes.touch(node)
            self.nodes.changed.note(node)

    def dated_by_arrival(self, event: _Dated) -> _Dated:
        """The event, dated no later than now, so that what counts from its time runs out."""
        if event.time_ms <= self.now_ms:
            return event
        return msgspec.structs.replace(event, time_ms=self.now_ms)

    def _put_node(self, node: Node, event: NodeEvent | None) -> None:
        if event is not None and _substance(event) == _substance(node.event):
            node.event = event
            return
        for pod in node.pods:
            locate(pod, False)
        if node.event is not None:
            self.clusters.count(node.event, -1)
        node.event = event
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
        previous = self.pods.holds.pop(hold.unit, None)
        for unit, node_ids in (("", previous.nodes if previous else ()), (hold.unit, hold.nodes)):
            for node in map(self.nodes.get, node_ids):
                node.held_for = unit
                self.nodes.touch(node)
        if hold.nodes:
            self.pods.holds[hold.unit] = hold
        for pod in self.pods_of_unit(hold.unit):
            if hold.ended == "timed-out":
                pod.hold_lapsed_round = self.round
            self.pods.touch(pod)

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
