"""What the checker knows: nodes, pods, and running totals of who holds what."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from fairtide.audit.checker.amounts import BATCH, Amounts, add, amounts, rounded_up
from fairtide.audit.checker.requests import asked_by
from fairtide.audit.checker.runs import Past, Run
from fairtide.audit.checker.versions import Versions
from fairtide.model.changes import Hold
from fairtide.model.devices import Grants
from fairtide.model.events import BudgetEvent, GroupEvent, Mode, NodeEvent, PodEvent
from fairtide.model.policy import Policy
from fairtide.model.rows import PodState
from fairtide.model.state import Success

# A placement that may start counts as running, bound or not.
_STARTED = frozenset({PodState.PLACED, PodState.RUNNING, PodState.TERMINATING})
ACTIVE = frozenset({PodState.CLAIMING, PodState.RUNNING})
LEAVING = frozenset({PodState.TERMINATING, PodState.PREEMPTED, PodState.WITHDRAWN})


def group_of(event: PodEvent) -> str:
    if event.gang is None or (event.shape and event.shape.foreign):
        return ""
    return f"{event.cluster}/{event.namespace}/{event.gang.name}"


def gang_of(event: PodEvent) -> str:
    group = group_of(event)
    return f"{group}#{event.gang_run}" if group and event.gang_run else group


def _queue_of(event: PodEvent, policy: Policy) -> str:
    written = event.queue_alias or event.queue
    for alias in (f"{event.namespace}/{written}", written):
        for name, queue in policy.queues.items():
            if alias in queue.aliases:
                return name
    return written if any(queue.aliases for queue in policy.queues.values()) else event.queue


class Pod:
    """Take it out of the books before changing its event, state, node or devices."""

    def __init__(self, event: PodEvent, policy: Policy) -> None:
        self.id = f"{event.cluster}/{event.uid}"
        self.is_job = not event.cluster
        self.state = PodState.WAITING
        self.node = ""
        self.devices: Grants = ()
        self.placement = ""  # the id of the decision that placed it
        self.ending = ""  # the id of the one that preempted or withdrew it
        self.after: frozenset[str] = frozenset()
        self.age_ms = event.created_ms or event.time_ms
        self.run, self.past = Run(), Past()
        self.describe(event, policy)

    def describe(self, event: PodEvent, policy: Policy) -> None:
        assert event.shape is not None
        self.event = event
        self.shape = event.shape
        self.name = f"{event.namespace}/{event.name}"
        self.asked = asked_by(policy.nodes, self.shape)
        self.requests = self.asked.of_node
        self.revocable = any(name in self.shape.requests for name in BATCH)
        parts = _queue_of(event, policy).split(".")
        self.queues = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
        self.gang = gang_of(event)
        self.unit = f"gang:{self.gang}" if self.gang else self.id
        self.owner = event.owner and f"{event.cluster}/{event.owner}"  # a pod's id, if it is one

    @property
    def numbers(self) -> list[str]:
        """Of its devices that the node only counts."""
        return [grant.device for grant in self.devices if not (grant.claim or grant.request)]

    @property
    def bound_to(self) -> str:
        """The node that its own event names."""
        event = self.event
        return event.node and f"{event.cluster or event.node_cluster or 'default'}/{event.node}"


@dataclass
class Load:
    """The pods that hold room on one node, whether or not the node is known."""

    pods: dict[str, Pod] = field(default_factory=dict)
    claiming: dict[str, Pod] = field(default_factory=dict)
    ours: Amounts = field(default_factory=dict)
    others: Amounts = field(default_factory=dict)


@dataclass
class Gang:
    members: set[str] = field(default_factory=set)
    active: dict[str, Pod] = field(default_factory=dict)
    succeeded: dict[str, Success] = field(default_factory=dict)


class Books:
    def __init__(self) -> None:
        self.now_ms = 0
        self.mode = Mode.RUNNING
        self.versions = Versions()
        self.nodes: dict[str, NodeEvent] = {}
        self.domains: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
        self.figures: dict[str, Amounts] = {}
        self.namespaces: dict[str, dict[str, str]] = {}
        self.groups: dict[str, GroupEvent] = {}
        self.budgets: dict[tuple[str, str], dict[str, BudgetEvent]] = {}  # by cluster, namespace
        self.holds: dict[str, Hold] = {}  # by unit
        self.held: dict[str, tuple[Hold, Amounts | None]] = {}  # by node; None keeps all of it
        self.pods: dict[str, Pod] = {}
        self.owned: dict[str, dict[str, Pod]] = {}  # Fairtide's pods on nodes, by owner
        self.preempted: set[Pod] = set()
        self.waiting: set[str] = set()
        self.nominees: set[Pod] = set()
        self.touched: set[str] = set()  # pod ids, since reasons were last checked
        self.loads: dict[str, Load] = {}
        self.allocated: dict[str, Amounts] = {}  # by queue, with the queues below it
        self.gangs: dict[str, Gang] = {}
        self.wary: dict[str, dict[str, dict[str, Pod]]] = {}  # by anti-affinity's key, then node
        self._claimants: dict[str, dict[str, Pod]] = {}  # by unit
        self._awaiting: dict[str, set[Pod]] = {}  # by the id of a pod that must go first
        self._awaited: dict[str, frozenset[str]] = {}  # by unit; a cache
        self._flavors: dict[str, str] = {}  # by node, of those that have one
        self._sharers: dict[tuple[str, str, str], set[Pod]] = {}  # by cluster, kind and name
        self.policy = Policy()
        self.set_policy(self.policy)

    def set_policy(self, policy: Policy) -> None:
        old, new = (
            (each.nodes, {name: q.aliases for name, q in each.queues.items() if q.aliases})
            for each in (self.policy, policy)
        )
        for pod in list(self.pods.values()) if old != new else ():
            self.take_out(pod)
            pod.describe(pod.event, policy)
            self.put_in(pod)
        self.policy = policy
        self.limits = {name: amounts(queue.limit) for name, queue in policy.queues.items()}
        self.min_held = rounded_up(amounts(policy.nodes.min_held_by_others))
        self.queues_limit_time = any(
            queue.default_time_limit_hours or queue.max_time_limit_hours
            for queue in policy.queues.values()
        )
        for node_id in self.nodes if policy.flavors or self._flavors else ():
            self._review_flavor(node_id)

    def _review_flavor(self, node_id: str) -> None:
        node = self.nodes.get(node_id)
        matching = (
            name
            for name, flavor in self.policy.flavors.items()
            if node and all(node.labels.get(k) in v for k, v in flavor.node_labels.items())
        )
        if (flavor := next(matching, "")) != self._flavors.get(node_id, ""):
            for pod in self.pods_on(node_id):
                self._charge(pod, -1)
            self._flavors[node_id] = flavor
            if not flavor:
                del self._flavors[node_id]
            for pod in self.pods_on(node_id):
                self._charge(pod, 1)

    def charged(self, pod: Pod) -> Amounts:
        """Its requests and the most that its claims take, each also under its node's flavor."""
        most = pod.asked.of_queue
        if (flavor := self._flavors.get(pod.node)) is None:
            return most
        return most | {f"{name}@{flavor}": each for name, each in most.items()}

    def sharers(self, node_id: str, kind: str, name: str) -> set[Pod]:
        """Who has an exclusive `volume`, shared `claim` or roaming `device` in a node's cluster."""
        return self._sharers.get((node_id.partition("/")[0], kind, name), set())

    def least_held_by_others(self, node_id: str, resource: str) -> int:
        flavored = f"{resource}@{self._flavors.get(node_id, '')}"
        return self.min_held.get(flavored, self.min_held.get(resource, 0))

    def set_holds(self, records: Iterable[Hold]) -> None:
        """It makes new tables, so that the old ones stay as they were."""
        self.holds, self.held = dict(self.holds), {}
        for record in records:
            self.holds[record.unit] = record
            if record.ended:
                del self.holds[record.unit]
        for hold in self.holds.values():
            kept = dict(zip(hold.nodes, map(amounts, hold.amounts), strict=False))
            self.held.update((node_id, (hold, kept.get(node_id))) for node_id in hold.nodes)

    def set_budget(self, budget_id: str, budget: BudgetEvent | None) -> None:
        cluster, namespace, _ = budget_id.split("/", 2)
        budgets = self.budgets.setdefault((cluster, namespace), {})
        budgets.pop(budget_id, None)
        if budget:
            budgets[budget_id] = budget
        elif not budgets:
            del self.budgets[cluster, namespace]

    def set_node(self, node_id: str, node: NodeEvent | None) -> None:
        if old := self.nodes.pop(node_id, None):
            for key, value in old.labels.items():
                self.domains[old.cluster, key, value].discard(node_id)
                if not self.domains[old.cluster, key, value]:
                    del self.domains[old.cluster, key, value]
        if node is None:
            self.figures.pop(node_id, None)
            self._review_flavor(node_id)
            return
        self.nodes[node_id] = node
        self._review_flavor(node_id)
        for key, value in node.labels.items():
            self.domains[node.cluster, key, value].add(node_id)

    def priority_of(self, pod: Pod) -> int:
        its_class = self.policy.priority_classes.get(pod.shape.priority_class)
        listed = its_class.priority if its_class else None
        return pod.shape.priority if listed is None else listed

    def pods_on(self, node_id: str) -> Iterable[Pod]:
        return self.loads[node_id].pods.values() if node_id in self.loads else ()

    def awaited(self, pod: Pod) -> frozenset[str]:
        """The pods that go before this one starts. A gang's members wait for one another's."""
        if pod.state is not PodState.CLAIMING:
            return frozenset()
        if pod.unit not in self._awaited:
            mates = self._claimants[pod.unit].values()
            self._awaited[pod.unit] = frozenset().union(*(mate.after for mate in mates))
        return self._awaited[pod.unit]

    def move(self, pod: Pod, state: PodState, node: str, devices: Grants | None = None) -> None:
        """Unless it is given others, it keeps its devices."""
        self.take_out(pod)
        pod.state, pod.node = state, node
        pod.devices = pod.devices if devices is None else devices
        self.put_in(pod)

    def vacate(self, pod: Pod) -> None:
        """The pod holds no room any more, so nobody waits for it to go."""
        self.move(pod, PodState.WAITING, "", ())
        pod.placement = pod.ending = ""
        pod.run = Run()
        for claimant in self._awaiting.pop(pod.id, ()):
            claimant.after -= {pod.id}
            self._awaited.pop(claimant.unit, None)

    def put_in(self, pod: Pod) -> None:
        if pod.state in _STARTED:
            pod.state = PodState.TERMINATING if pod.event.terminating_ms else PodState.RUNNING
        self.pods[pod.id] = pod
        self._count(pod, 1)
        if pod.state is PodState.WAITING and not pod.shape.foreign:
            self.waiting.add(pod.id)
        elif pod.event.nominated_node and not (pod.node or pod.event.terminating_ms):
            self.nominees.add(pod)
        if pod.gang:
            gang = self.gangs.setdefault(pod.gang, Gang())
            gang.members.add(pod.id)
            if pod.state in ACTIVE:
                gang.active[pod.id] = pod
        if pod.node:
            self.loads[pod.node].pods[pod.id] = pod
            if pod.owner and not pod.shape.foreign:
                self.owned.setdefault(pod.owner, {})[pod.id] = pod
            if pod.state is PodState.PREEMPTED:
                self.preempted.add(pod)
            for term in pod.shape.pod_anti_affinity:
                self.wary.setdefault(term.topology_key, {}).setdefault(pod.node, {})[pod.id] = pod
        if pod.state is PodState.CLAIMING:
            self.loads[pod.node].claiming[pod.id] = pod
            self._claimants.setdefault(pod.unit, {})[pod.id] = pod
            for victim in pod.after:
                self._awaiting.setdefault(victim, set()).add(pod)
            self._awaited.pop(pod.unit, None)

    def take_out(self, pod: Pod) -> None:
        del self.pods[pod.id]
        self._count(pod, -1)
        self.waiting.discard(pod.id)
        self.nominees.discard(pod)
        if pod.gang:
            self.gangs[pod.gang].members.remove(pod.id)
            self.gangs[pod.gang].active.pop(pod.id, None)
        if pod.state is PodState.CLAIMING:
            del self.loads[pod.node].claiming[pod.id]
            _drop(self._claimants, pod.unit, pod.id)
            self._awaited.pop(pod.unit, None)
        if pod.node:
            del self.loads[pod.node].pods[pod.id]
            if pod.owner and not pod.shape.foreign:
                _drop(self.owned, pod.owner, pod.id)
            self.preempted.discard(pod)
            if not self.loads[pod.node].pods:
                del self.loads[pod.node]
            for key in {term.topology_key for term in pod.shape.pod_anti_affinity}:
                _drop(self.wary[key], pod.node, pod.id)

    def _count(self, pod: Pod, sign: int) -> None:
        self.touched.add(pod.id)
        if pod.node:
            load = self.loads.get(pod.node) or self.loads.setdefault(pod.node, Load())
            add(load.others if pod.shape.foreign else load.ours, pod.requests, sign)
            if pod.devices or pod.shape.exclusive_volumes:
                self._share(pod, sign)
        self._charge(pod, sign)

    def _share(self, pod: Pod, sign: int) -> None:
        things = {("volume", name) for name in pod.shape.exclusive_volumes}
        things |= {("claim", each.shared_as) for each in pod.devices if each.shared_as}
        things |= {("device", each.device) for each in pod.devices if each.roaming}
        for key in ((pod.node.partition("/")[0], *thing) for thing in things):
            sharers = self._sharers.setdefault(key, set())
            (sharers.add if sign > 0 else sharers.remove)(pod)
            if not sharers:
                del self._sharers[key]

    def _charge(self, pod: Pod, sign: int) -> None:
        if pod.state in ACTIVE and not pod.shape.foreign:
            for queue in pod.queues:
                add(self.allocated.setdefault(queue, {}), self.charged(pod), sign)


def _drop(groups: dict[str, dict[str, Pod]], key: str, pod_id: str) -> None:
    del groups[key][pod_id]
    if not groups[key]:
        del groups[key]
