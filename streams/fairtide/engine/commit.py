"""Turning a finished transaction into decisions, each naming the pods that must go first."""

from collections import defaultdict
from itertools import count

from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.recorder import Recorder
from fairtide.engine.transaction import Plan, Transaction
from fairtide.ledger.state.objects import CLAIMING, LEAVING, Node, Pod, minds_neighbours
from fairtide.model.quantity import Amounts, add_amounts

After = dict[Pod, dict[Pod, None]]  # for each placed pod that must wait, the pods to wait for


def commit(transaction: Transaction, fits: FitIndex, recorder: Recorder, round_number: int) -> None:
    """Record the evictions, then the placements."""
    transaction.restore_order()
    after = _overlaps(transaction, fits)
    numbers, prefix = count(), f"{round_number}-p"
    plan_ids: defaultdict[Plan, str] = defaultdict(lambda: f"{prefix}{next(numbers)}")
    plan_id_of_each = [
        f"{prefix}{next(numbers)}" if plan.singly else plan_ids[plan]
        for plan in transaction.placed.values()
    ]
    unready = {pod.gang for pod in after if pod.gang}
    for gang in {pod.gang for pod in transaction.placed if pod.gang}:
        if any(member.state is CLAIMING for member in gang.active):
            unready.add(gang)
    for each in list(transaction.evicted.values()):
        claimant, pods = each.plan.pods[0], each.plan.pods
        if claimant.node is not each.node:
            claimant = next((pod for pod in pods if pod.node is each.node), claimant)
        recorder.stop(
            each.pod,
            each.node,
            each.cause,
            plan_ids[each.plan],
            claimant,
            despite_budget=each.despite_budget,
        )
    recorder.place(zip(transaction.placed, plan_id_of_each, strict=True), after, unready)


def _overlaps(transaction: Transaction, fits: FitIndex) -> After:
    after: After = {}
    for node, pods in transaction.placed_on.items():
        if node.leaving and pods and not (fits.shortcuts and _pair_off(node, transaction, after)):
            _overlaps_on(node, list(pods), transaction, after)
    # A pod can keep a volume or a roaming device on a node that is gone.
    if not (fits.any_leaving() or fits.table.claims):
        return after
    for pod in transaction.placed:
        if pod.node and (minds_neighbours(pod) or pod.node.devices or not fits.shortcuts):
            rivals = fits.filter.rivals(pod, pod.node).union(fits.devices.contenders(pod, False))
            for rival in sorted(rivals, key=lambda rival: rival.id):
                if rival.presence is LEAVING:
                    after.setdefault(pod, {})[rival] = None
    for plan in dict.fromkeys(eviction.plan for eviction in transaction.evicted.values()):
        _name_the_rest(plan, transaction, after)
    return after


def _pair_off(node: Node, transaction: Transaction, after: After) -> bool:
    """If each pod that comes replaces one of its size, and no other leaves, it waits for that."""
    pods, pairs = transaction.placed_on[node], {}
    if len(pods) != len(node.leaving) or min(node.soon.values()) < 0:
        return False
    for victim, eviction in transaction.evicted_on[node].items():
        pod, *others = eviction.plan.pods
        if others or pod not in pods or pod.profile.items != victim.profile.items:
            return False
        if victim in node.leaving and transaction.placed[pod] is eviction.plan:
            pairs[pod] = {victim: None}
    if len(pairs) == len(pods):
        after.update(pairs)
    return len(pairs) == len(pods)


def _overlaps_on(node: Node, pods: list[Pod], transaction: Transaction, after: After) -> None:
    """Deal each pod its own part of the free room and of what leaving pods hold.

    A pod waits for those that its part comes from, so no order of binding overfills the node.
    """
    victims = {
        pod: each.plan for pod, each in transaction.evicted_on[node].items() if pod in node.leaving
    }
    held = {victim: dict(victim.profile.request) for victim in victims}
    needs = {pod: dict(pod.profile.request) for pod in pods}
    spare = dict(node.free)
    for pod in pods:
        add_amounts(spare, pod.profile.request)
    # Earlier claimants overlap pods that were already leaving, by as much as `spare` is negative.
    debt = {name: -amount for name, amount in spare.items() if amount < 0}

    def take_from(victim: Pod, pod: Pod) -> None:
        if _take(needs[pod], held[victim]):
            after.setdefault(pod, {})[victim] = None

    claimants: dict[Plan, list[Pod]] = {}
    for pod in pods:
        claimants.setdefault(transaction.placed[pod], []).append(pod)
    for victim, plan in victims.items():
        for pod in claimants.get(plan, ()):
            take_from(victim, pod)
    older = sorted(node.leaving - victims.keys(), key=lambda pod: pod.id)
    if debt:
        _wait_out_overfill(node, pods, debt, [*victims, *older], after)
    for pod, need in needs.items():
        _take(need, spare)
        for victim in victims if need else ():
            take_from(victim, pod)
        # Nobody knows whose part the debt is, so the pod waits until all of it is paid.
        add_amounts(debt, need)
        owed = {name: debt[name] for name in need}
        for leaver in older if need else ():
            if _take(owed, dict(leaver.profile.request)):
                after.setdefault(pod, {})[leaver] = None


def _wait_out_overfill(
    node: Node, pods: list[Pod], debt: Amounts, leaving: list[Pod], after: After
) -> None:
    """A debt that no claimant explains means an over-full node, where all leavers must go first."""
    overfill = dict(debt)
    for other in node.pods:
        if other.state is CLAIMING:
            _take(overfill, dict(other.profile.request))
    for pod in pods if overfill else ():
        wanted = overfill.keys() & pod.profile.request.keys()
        for leaver in leaving:
            if not wanted.isdisjoint(leaver.profile.request):
                after.setdefault(pod, {})[leaver] = None


def _take(need: Amounts, room: Amounts) -> bool:
    """Move what room there is toward a need. True if there was any."""
    moved = False
    for name, amount in list(need.items()):
        if (there := room.get(name, 0)) > 0:
            moved = True
            if amount <= there:
                room[name] = there - amount
                del need[name]
            else:
                room[name], need[name] = 0, amount - there
    return moved


def _name_the_rest(plan: Plan, transaction: Transaction, after: After) -> None:
    """Victims taken for a limit, a spread or with their gang must be gone first too."""
    if len(plan.evictions) == 1 and plan.evictions[0].pod in after.get(plan.pods[0], ()):
        return
    named = {victim for pod in plan.pods for victim in after.get(pod, ())}
    for eviction in transaction.in_force(plan):
        if eviction.stops_work and eviction.pod not in named:
            after.setdefault(plan.pods[0], {})[eviction.pod] = None
