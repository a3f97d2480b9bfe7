"""The transaction: what a round has assumed and evicted so far. All of it can be undone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from msgspec import Struct

from fairtide.ledger.accounting import assume, forget, set_presence
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import (
    LEAVING,
    STAYING,
    Gang,
    Node,
    Pod,
    is_indispensable,
    minds_neighbours,
)
from fairtide.ledger.state.profiles import Profile
from fairtide.ledger.state.queues import Queue, Totals
from fairtide.model.devices import Grants
from fairtide.model.reasons import Cause

Placement = tuple[Pod, Node, Grants]


class Plan(Struct, eq=False):
    """One unit's assumed pods, and the evictions made for them."""

    pods: list[Pod] = []
    evictions: "list[Eviction]" = []
    kept: bool = False  # no longer a trial
    promise: bool = False  # it only keeps, for this round, room that terminating pods will free
    locked: bool = False  # later plans of this round can't displace it
    singly: bool = False  # it stands for many plans of one pod each, which needed no eviction

    @property
    def is_swap(self) -> bool:
        """Whether one pod takes the place of one like it, which leaves others no better off."""
        if len(self.pods) != 1 or len(self.evictions) != 1:
            return False
        pod, (eviction,) = self.pods[0], self.evictions
        victim = eviction.pod
        return (
            pod.node is eviction.node
            and eviction.node.devices is None
            and pod.profile.items == victim.profile.items
            and not (minds_neighbours(pod) or minds_neighbours(victim))
        )


class Eviction(Struct, eq=False):
    """A pod taken off its node, or marked as leaving it."""

    pod: Pod
    node: Node
    cause: Cause
    plan: Plan
    displaces: Plan | None  # the pod was only assumed in this round, so it will count as neither
    despite_budget: bool = False
    devices: Grants = ()  # that it had

    @property
    def stops_work(self) -> bool:
        """Whether the pod may have started, and so has to be stopped."""
        return self.displaces is None and self.pod.may_have_started


class Transaction:
    """Dictionaries here are in the order of the round's steps, which is the same everywhere."""

    def __init__(
        self, nodes: NodeTable, pick: Callable[[Pod, Node], Grants] = lambda pod, node: ()
    ) -> None:
        self._pick = pick  # needed to `place`
        self.placed: dict[Pod, Plan] = {}
        self.placed_on: defaultdict[Node, dict[Pod, None]] = defaultdict(dict)
        self.placed_by_leaf: dict[Queue, Totals] = defaultdict(lambda: defaultdict(int))
        self.evicted: dict[Pod, Eviction] = {}
        self.evicted_on: defaultdict[Node, dict[Pod, Eviction]] = defaultdict(dict)
        self.evicted_from: defaultdict[Gang, dict[Pod, Eviction]] = defaultdict(dict)
        self.stopped_count = 0
        self.charged: list[Queue] = []  # a journal of the leaves whose allocation changed
        self.kept: list[Plan] = []  # a journal too
        self.victims: list[Pod] = []  # and one of those that a kept plan took, or gave back
        self._nodes = nodes
        self._is_reordered = False

    def place(self, plan: Plan, pod: Pod, node: Node) -> None:
        """Assume a waiting pod."""
        plan.pods.append(pod)
        self._assume(plan, pod, node, self._pick(pod, node))

    def adopt(self, pods: list[Pod], counts: Mapping[tuple[Queue, Profile], int]) -> None:
        """Keep these pods, which the caller has assumed in free room. `counts` is their `tally`."""
        plan = Plan(pods, kept=True, singly=True)
        self.kept.append(plan)
        self.placed.update(dict.fromkeys(pods, plan))
        placed_on = self.placed_on
        for pod in pods:
            assert pod.node is not None
            placed_on[pod.node][pod] = None
        for (leaf, profile), count in counts.items():
            self.charged.append(leaf)
            totals = self.placed_by_leaf[leaf]
            for name, amount in profile.items:
                totals[name] += amount * count

    def _assume(self, plan: Plan, pod: Pod, node: Node, devices: Grants) -> None:
        assume(self._nodes, pod, node, devices)
        self.placed[pod] = plan
        self.placed_on[node][pod] = None
        if plan.kept and plan.promise:
            node.promised.add(pod)
        assert pod.queue is not None
        self.charged.append(pod.queue)
        totals = self.placed_by_leaf[pod.queue]
        for name, amount in (pod.charge if pod.profile.flavored else pod.profile).items:
            totals[name] += amount

    def unplace(self, pod: Pod) -> None:
        """Forget a pod that this round has assumed."""
        assert pod.node is not None
        del self.placed[pod], self.placed_on[pod.node][pod]
        pod.node.promised.discard(pod)
        assert pod.queue is not None
        self.charged.append(pod.queue)
        totals = self.placed_by_leaf[pod.queue]
        for name, amount in (pod.charge if pod.profile.flavored else pod.profile).items:
            totals[name] -= amount
        forget(self._nodes, pod)

    def evict(self, plan: Plan, pod: Pod, cause: Cause) -> None:
        """Free a pod's room for a plan."""
        assert pod.node is not None
        eviction = Eviction(pod, pod.node, cause, plan, self.placed.get(pod), devices=pod.devices)
        plan.evictions.append(eviction)
        self.redo(eviction)

    def redo(self, eviction: Eviction) -> None:
        """Carry out an eviction that is not in force."""
        pod = eviction.pod
        assert pod.queue is not None
        self.charged.append(pod.queue)
        self.evicted[pod] = self.evicted_on[eviction.node][pod] = eviction
        if pod.gang is not None:
            self.evicted_from[pod.gang][pod] = eviction
        if eviction.displaces is not None:
            self.unplace(pod)
        elif eviction.stops_work:
            self.stopped_count += 1
            set_presence(self._nodes, pod, LEAVING)
        else:
            forget(self._nodes, pod)

    def restore(self, eviction: Eviction) -> None:
        """Put a victim back."""
        if eviction.plan.kept:
            self.victims.append(eviction.pod)
        self._forget(eviction)
        if eviction.displaces is not None:
            self._assume(eviction.displaces, eviction.pod, eviction.node, eviction.devices)
            self._is_reordered = True
        elif eviction.stops_work:
            self.stopped_count -= 1
            set_presence(self._nodes, eviction.pod, STAYING)
        else:
            assume(self._nodes, eviction.pod, eviction.node, eviction.devices)

    def _forget(self, eviction: Eviction) -> None:
        pod = eviction.pod
        assert pod.queue is not None
        self.charged.append(pod.queue)
        del self.evicted[pod], self.evicted_on[eviction.node][pod]
        if pod.gang is not None:
            del self.evicted_from[pod.gang][pod]

    def restore_order(self) -> None:
        """Put the assumed pods in the order of their plans, as if no trial had displaced any."""
        if self._is_reordered:
            placed = self.placed
            self.placed = {
                p: plan for plan in self.kept for p in plan.pods if placed.get(p) is plan
            }
            self.placed_on.clear()
            for pod in self.placed:
                assert pod.node is not None
                self.placed_on[pod.node][pod] = None

    def in_force(self, plan: Plan) -> list[Eviction]:
        """The plan's evictions that haven't been taken back."""
        return [each for each in plan.evictions if self.evicted.get(each.pod) is each]

    def undo_evictions(self, plan: Plan, keep: int = 0) -> None:
        """Take back all but the plan's first evictions."""
        while len(plan.evictions) > keep:
            eviction = plan.evictions.pop()
            if self.evicted.get(eviction.pod) is eviction:
                self.restore(eviction)

    def checkpoint(self, plan: Plan) -> Callable[[], None]:
        """What takes a trial back to where it is now."""
        pods, evictions = len(plan.pods), len(plan.evictions)

        def go_back() -> None:
            while len(plan.pods) > pods:
                self.unplace(plan.pods.pop())
            self.undo_evictions(plan, keep=evictions)

        return go_back

    def lift(self, plan: Plan) -> list[Placement]:
        """Forget a trial's pods, but not its victims. Returns where they were."""
        placements = [(pod, pod.node, pod.devices) for pod in plan.pods if pod.node]
        while plan.pods:
            self.unplace(plan.pods.pop())
        return placements

    def put(self, plan: Plan, placements: list[Placement]) -> None:
        """Assume pods in places that were lifted."""
        for pod, node, devices in placements:
            plan.pods.append(pod)
            self._assume(plan, pod, node, devices)

    def undo(self, plan: Plan) -> None:
        """Take back all of a trial."""
        while plan.pods:
            self.unplace(plan.pods.pop())
        self.undo_evictions(plan)

    def keep(self, plan: Plan) -> None:
        """End a trial. The pods that it displaced are plain waiting pods again."""
        plan.kept = True
        self.kept.append(plan)
        for pod in plan.pods if plan.promise else ():
            assert pod.node is not None
            pod.node.promised.add(pod)
        if plan.evictions:
            plan.evictions = self.in_force(plan)
            plan.locked = True
            for eviction in plan.evictions:
                self.victims.append(eviction.pod)
                if eviction.displaces is not None:
                    self._forget(eviction)


def goes_with(pod: Pod) -> list[Pod]:
    """The pod, the rest of its gang if that can't spare it, and the pods that they own."""
    if pod.gang is None and not pod.owned:
        return [pod]
    going: dict[Pod, None] = {}
    lost: Counter[object] = Counter()
    fallen: set[Gang] = set()
    found = [pod]
    for each in found:  # which grows
        if each in going:
            continue
        going[each] = None
        if (gang := each.gang) is not None and gang not in fallen and _falls(gang, each, lost):
            fallen.add(gang)
            found += gang.active
        found += [owned for owned in each.owned or () if owned.node and owned.presence is STAYING]
    # Owners and leaders last, so that they are the first to be offered a reprieve.
    youngest_first = sorted(going, key=lambda member: member.seniority, reverse=True)
    return sorted(youngest_first, key=lambda member: (bool(member.owned), is_indispensable(member)))


def _falls(gang: Gang, member: Pod, lost: Counter[object]) -> bool:
    """Count one more lost member. True if the gang can't spare all that it has lost."""
    lost[gang] += 1
    if gang.quorum is not None:
        kind = gang.quorum.kind_of(member.profile)
        lost[gang, kind] += 1
        if lost[gang, kind] > gang.quorum.spare(kind):
            return True
    return lost[gang] > -gang.missing
