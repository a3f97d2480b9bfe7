"""All that may be asked of a ledger from outside the core."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from fairtide.core.node_devices import DeviceUse, counted_devices, named_devices, unused_devices
from fairtide.core.protocols import ReadOnlyPod
from fairtide.engine.advice.search import Search, is_too_large
from fairtide.engine.explain.explainer import Explainer, Survey
from fairtide.engine.explain.nodes import PodExplanation
from fairtide.engine.explain.obstacles import Obstacle
from fairtide.engine.explain.scaling import Shortfall
from fairtide.engine.reclaim.capacity import Arithmetic, reclaim_arithmetic
from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.objects import STAYING, minds_neighbours
from fairtide.model.changes import Figure, Hold
from fairtide.model.events import (
    ControlEvent,
    Mode,
    NodeEvent,
    ObjectKind,
    PolicyEvent,
    SyncEvent,
    UsageEvent,
)
from fairtide.model.flavors import accelerators_of
from fairtide.model.policy import Policy
from fairtide.model.quantity import Quantities
from fairtide.model.rows import NodeRow
from fairtide.model.shape import digest_of
from fairtide.model.state import StateRecord
from fairtide.report.node_rows import node_rows


class Waiting(NamedTuple):
    """What a waiting pod has in common with the rest of its line."""

    fit: str  # equal for lines that the same nodes exclude
    restrained: bool  # it was preempted, and so takes only victims of lower priority
    patient: bool  # its last victims are slow to go, so it takes no more for now


class LedgerView:
    """It follows its ledger from round to round. Nothing is copied, so keep no mapping or pod."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._explainer = Explainer(ledger)

    @property
    def round(self) -> int:
        """The number of the round begun last."""
        return self._ledger.round

    @property
    def now_ms(self) -> int:
        """The time of the round begun last."""
        return self._ledger.now_ms

    @property
    def policy(self) -> Policy:
        return self._ledger.policy

    @property
    def policy_event(self) -> PolicyEvent:
        """Until one is sent, a stand-in that has neither time nor source."""
        return self._ledger.policy_event

    @property
    def has_policy(self) -> bool:
        """Whether one has been sent."""
        return bool(self.policy_event.time_ms or self.policy_event.source)

    @property
    def control(self) -> ControlEvent | None:
        return self._ledger.control

    @property
    def mode(self) -> Mode:
        return self._ledger.mode

    @property
    def pods(self) -> Mapping[str, ReadOnlyPod]:
        """By id, other schedulers' too. One that has ended is gone."""
        return self._ledger.pods.by_id

    @property
    def nodes(self) -> Mapping[str, NodeEvent]:
        """By id."""
        return self._ledger.objects[ObjectKind.NODE]

    @property
    def usage(self) -> Mapping[str, UsageEvent]:
        """The last measurements, by node id."""
        return self._ledger.usage

    @property
    def figures(self) -> Mapping[str, Figure]:
        """The reclaimable capacity that is published, by node id."""
        return self._ledger.nodes.figures

    @property
    def holds(self) -> Mapping[str, Hold]:
        """By unit: a pod's id, or a gang's `unit`."""
        return self._ledger.pods.holds

    @property
    def syncs(self) -> Mapping[tuple[str, ObjectKind], SyncEvent]:
        """The last sync markers, by cluster and kind."""
        return self._ledger.versions.syncs

    def charged(self, requests: Quantities, node_id: str) -> Quantities:
        """A pod's requests, with what they count as on the node's flavor."""
        node = self._ledger.nodes.by_id.get(node_id)
        if node is None or not node.flavor:
            return requests
        return requests | self._ledger.nodes.flavors.counted(requests, node.flavor)

    def charge(self, pod_id: str) -> tuple[Mapping[str, int], bool]:
        """What a pod on a node counts as against its queue, and whether it still counts."""
        pod = self._ledger.pods.by_id[pod_id]
        return pod.charge.request, pod.presence is STAYING

    def flavor_of(self, node_id: str) -> str:
        node = self._ledger.nodes.by_id.get(node_id)
        return node.flavor if node else ""

    def clusters(self) -> set[str]:
        """Those that have nodes."""
        return {cluster for cluster, _ in self._ledger.clusters.node_counts}

    def is_closed(self, cluster: str) -> bool:
        """Whether its bridge hasn't listed it whole, or has gone silent."""
        return self._ledger.clusters.is_closed(cluster)

    def dump(self) -> Iterator[StateRecord]:
        """The whole state, as `Core` takes it."""
        return self._ledger.dump()

    def node_rows(self) -> list[NodeRow]:
        """Each node's row, between rounds."""
        rows = node_rows(self._ledger, self._ledger.nodes.by_id)
        return [row for row in rows if not row.deleted]

    def pods_on(self, node_id: str) -> Collection[ReadOnlyPod]:
        """Other schedulers' too."""
        return self._ledger.nodes.by_id[node_id].pods

    def hold_on(self, node_id: str) -> Hold | None:
        return self.holds.get(self._ledger.nodes.by_id[node_id].held_for)

    def devices(self, node_id: str) -> Iterator[DeviceUse]:
        """A node's accelerators, and the other devices that it names. There may be very many."""
        node, policy = self._ledger.nodes.by_id[node_id], self.policy.nodes
        yield from named_devices(node, policy)
        yield from counted_devices(node, accelerators_of(policy.accelerators))

    def unused_devices(self, node_id: str) -> dict[str, int]:
        """How many are wholly free, of each resource of which parts add up to more."""
        node, policy = self._ledger.nodes.by_id[node_id], self.policy.nodes
        return unused_devices(node, policy, accelerators_of(policy.accelerators))

    def oldest_of_each_line(self) -> Iterator[ReadOnlyPod]:
        return map(oldest, self._ledger.pods.waiting.lines.values())

    def waiting(self, pod_id: str) -> Waiting:
        """Of a pod that has a line."""
        line = self._ledger.pods.by_id[pod_id].line
        assert line is not None
        key = line.key
        namespace = key.namespace if minds_neighbours(oldest(line)) else ""
        gang, selections = key.gang_id, [selection.key for selection in key.selections]
        fit = (key.profile.shape.key, key.cluster, namespace, gang, selections, key.held_as)
        queue = (key.queue.label,) if key.profile.flavored else ()  # its limits close flavors
        return Waiting(digest_of((*fit, *queue)), key.restrained, key.patient)

    def explain(self, pod_id: str) -> PodExplanation:
        """Judge every node for a waiting pod, taken alone."""
        return self._explainer.nodes(pod_id)

    def survey(self) -> Survey:
        """Places in line and start estimates. Ask between rounds, and from one thread at a time."""
        return self._explainer.survey()

    def obstacles(self, pod_id: str) -> tuple[Obstacle, ...]:
        """The rules without which a waiting pod's line or gang would start. Ask as for `survey`."""
        return self._explainer.obstacles(pod_id)

    @property
    def is_too_large_to_rehearse(self) -> bool:
        """If so, a search for ways ends at once."""
        return is_too_large(self._ledger)

    def search_for_ways(self, pod_id: str) -> Search:
        """To start a waiting pod. Begin it as for `survey`; it works on a copy of the pool."""
        return self._explainer.search_for_ways(pod_id)

    def shortfalls(self) -> dict[str, Shortfall]:
        """The lines of which more nodes wouldn't start every pod, by id. Ask as for `survey`."""
        return self._explainer.shortfalls()

    def explanation_key(self, pod_id: str) -> Hashable:
        """Until the next round, waiting pods with equal keys have the same explanation."""
        pods = self._ledger.pods
        line, gang = pods.by_id[pod_id].line, pods.by_id[pod_id].gang
        assert line is not None
        if gang is None or gang.active or gang.unit in pods.holds or line.key.profile.flavored:
            return line
        # Gangs that hold nothing are judged alike, and there may be thousands of them.
        if not gang.is_confined:
            return line.key._replace(gang_id="")
        if len(line.entries) < len(gang.members):
            return line
        return line.key._replace(gang_id=""), gang.uniform_label, gang.missing

    def explain_reclaim(self, node_id: str) -> Arithmetic:
        """The sums behind a node's figures."""
        return reclaim_arithmetic(self._ledger, node_id)
