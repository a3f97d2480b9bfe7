"""Sealing: turning the finished draft into decisions, each naming the pods that must go first."""

from fairtide.engine.draft import Draft, Plan
from fairtide.engine.fit import FitIndex
from fairtide.engine.neighbours import Neighbours, minds_neighbours
from fairtide.engine.recorder import Recorder
from fairtide.ledger.gangs import Gang
from fairtide.ledger.nodes import Node
from fairtide.ledger.pods import Pod, Presence
from fairtide.model.rows import PodState


def seal(draft: Draft, fits: FitIndex, recorder: Recorder, round_number: int) -> None:
    """Record the evictions, then the placements."""
    after = _overlaps(draft, fits)
    plans = dict.fromkeys(draft.placed.values())
    plan_ids = {plan: f"{round_number}-p{index}" for index, plan in enumerate(plans)}
    unready_gangs: dict[Gang, bool] = {}
    for pod in draft.placed:
        if (gang := pod.gang) is not None:
            if gang not in unready_gangs:
                unready_gangs[gang] = any(m.state is PodState.CLAIMING for m in gang.active)
            unready_gangs[gang] |= pod in after
    for each in list(draft.evicted.values()):
        on_its_node = (pod for pod in each.plan.pods if pod.node is each.node)
        claimant = next(on_its_node, each.plan.pods[0])
        recorder.stop(each.pod, each.node, each.cause, plan_ids[each.plan], claimant)
    for pod, plan in draft.placed.items():
        unready = pod in after or (pod.gang is not None and unready_gangs[pod.gang])
        recorder.place(pod, plan_ids[plan], list(after.get(pod, ())), ready=not unready)


def _overlaps(draft: Draft, fits: FitIndex) -> dict[Pod, dict[Pod, None]]:
    after: dict[Pod, dict[Pod, None]] = {}
    for node, pods in draft.placed_on.items():
        if node.leaving and pods:
            _overlaps_on(node, list(pods), draft, after)
    if not fits.any_leaving():
        return after
    for pod in draft.placed:
        if minds_neighbours(pod) and pod.node is not None:
            rivals = Neighbours(fits, pod).conflicts(pod.node)
            for rival in sorted(rivals, key=lambda rival: rival.id):
                if rival.presence is Presence.LEAVING:
                    after.setdefault(pod, {})[rival] = None
    for plan in dict.fromkeys(eviction.plan for eviction in draft.evicted.values()):
        _name_the_rest(plan, draft, after)
    return after


def _overlaps_on(
    node: Node, pods: list[Pod], draft: Draft, after: dict[Pod, dict[Pod, None]]
) -> None:
    """Each pod waits until there is room for it and for all placed before it.

    So whichever of them bind first, the node is never overfilled.
    """
    victims = draft.evicted_on[node]
    terminating = sorted(node.leaving - victims.keys(), key=lambda pod: pod.id)
    leaving = [*(pod for pod in victims if pod in node.leaving), *terminating]
    room = dict(node.free)
    for pod in reversed(pods):
        plan = draft.placed[pod]
        lack = {name: -room[name] for name, _ in pod.profile.items if room[name] < 0}
        own_first = sorted(leaving, key=lambda p: p not in victims or victims[p].plan is not plan)
        for other in own_first if lack else ():
            request = other.profile.request
            if any(name in request for name in lack):
                after.setdefault(pod, {})[other] = None
                lack = {n: left for n, a in lack.items() if (left := a - request.get(n, 0)) > 0}
        for name, amount in pod.profile.items:
            room[name] += amount


def _name_the_rest(plan: Plan, draft: Draft, after: dict[Pod, dict[Pod, None]]) -> None:
    """Victims taken for a limit, a spread or with their gang must be gone first too."""
    named = {victim for pod in plan.pods for victim in after.get(pod, ())}
    for eviction in draft.in_force(plan):
        if eviction.stops_work and eviction.pod not in named:
            after.setdefault(plan.pods[0], {})[eviction.pod] = None
