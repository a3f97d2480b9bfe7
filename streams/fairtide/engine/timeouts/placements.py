"""Placements that haven't bound yet: when they may start, and when they are withdrawn.

Only pods, nodes and gangs that this round touched can have changed, so only they are looked at.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from fairtide.engine.devices.rules import DeviceRules
from fairtide.engine.devices.views import Drained
from fairtide.engine.placement.eligibility import static_exclusion
from fairtide.engine.recorder import Recorder
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import CLAIMING, LEAVING, PLACED, STAYING, Gang, Node, Pod
from fairtide.model.changes import Ready
from fairtide.model.quantity import add_amounts
from fairtide.model.reasons import Cause, Exclusion

_UNBOUND = frozenset({CLAIMING, PLACED})


def _is_unbound(pod: Pod) -> bool:
    return pod.state in _UNBOUND and pod.presence is STAYING


def _by_id(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=attrgetter("id"))


def keep_up(ledger: Ledger, devices: DeviceRules, recorder: Recorder) -> set[Pod]:
    """Withdraw what can't land any more. Returns the claimants whose victims are all gone."""
    doomed: dict[Pod, Cause] = {}
    claimants: set[Pod] = set()
    claims = ledger.nodes.claims
    contested = claims.nodes_shared_with(ledger.pods.touched.values()) if claims else set()
    for node_id in ledger.nodes.touched:
        node = ledger.nodes.by_id.get(node_id)
        if node and (node.event is None or min(node.free.values()) < 0):
            doomed.update(_doomed_on(node))
        if node and node.event and (node.devices or node.event.attach_limits):
            contested.add(node)
    doomed.update({p: Cause.NODE_OVERFULL for node in contested for p in _ousted(node, devices)})
    for pod in ledger.pods.touched.values():
        if pod.failed or pod.state in _UNBOUND:
            if cause := _failure(ledger, pod):
                doomed[pod] = cause
            elif pod.state is CLAIMING:
                claimants.add(pod)
    if not (doomed or claimants or ledger.pods.gangs.touched):
        return claimants
    gangs = ledger.pods.gangs.touched | {pod.gang for pod in doomed if pod.gang}
    for gang in gangs:
        claimants.update(pod for pod in gang.active if pod.state is CLAIMING)
        # The member that gave it longer may be gone.
        late = (pod for pod in gang.active if pod.state is PLACED and ledger.pods.is_overdue(pod))
        doomed.update({pod: Cause.BIND_OVERDUE for pod in late if pod not in doomed})
    cleared = _cleared(claimants - doomed.keys())
    doomed.update({pod: Cause.NODE_OVERFULL for pod in cleared if not _has_room_now(pod)})
    doomed.update({pod: Cause.NODE_OVERFULL for pod in cleared if _lacks_devices(pod, devices)})
    for gang in gangs:
        doomed.update(_doomed_in(gang, doomed))
    for pod in _by_id(doomed):
        assert pod.node is not None
        recorder.stop(pod, pod.node, doomed[pod])
    return cleared - doomed.keys()


def let_start(ledger: Ledger, cleared: set[Pod], recorder: Recorder) -> None:
    """Tell claimants to start, unless the round has since taken their room for others."""
    for pod in _by_id(cleared) if cleared else ():
        if pod.state is CLAIMING and pod.node is not None:
            recorder.record(Ready(round=ledger.round, decision=pod.placement, pod_id=pod.id))


def _failure(ledger: Ledger, pod: Pod) -> Cause | None:
    if pod.presence is not STAYING:
        return None
    if pod.failed:
        return Cause.BIND_FAILED
    assert pod.node is not None
    closed = static_exclusion(pod.profile.shape, pod.event.cluster, pod.node)
    if closed and closed is not Exclusion.CLUSTER_NOT_READY:
        return Cause.NODE_GONE
    if pod.state is PLACED and not pod.profile.shape.placeholder:
        return Cause.BIND_OVERDUE if ledger.pods.is_overdue(pod) else None
    stayed = any(victim.presence is not LEAVING for victim in pod.after or ())
    return Cause.VICTIMS_STAYED if stayed else None


def _doomed_on(node: Node) -> dict[Pod, Cause]:
    if node.event is None:
        return {pod: Cause.NODE_GONE for pod in node.pods if _is_unbound(pod)}
    room_now = _without(node, lambda pod: pod.state is CLAIMING).room
    return {
        pod: Cause.NODE_OVERFULL
        for pod in node.pods
        if _is_unbound(pod)
        and any(
            (node.soon if pod.state is CLAIMING else room_now).get(name, 0) < 0
            for name in pod.profile.request
        )
    }


def _ousted(node: Node, devices: DeviceRules) -> list[Pod]:
    """The placements whose devices a bound pod, or another scheduler's claim, is seen to have.

    So too those with a device that is gone.
    """
    if node.event is None or not (unbound := list(filter(_is_unbound, node.pods))):
        return []
    started = _without(node, lambda pod: pod.state is CLAIMING)
    return [
        pod
        for pod in unbound
        if devices.named.has_lost_any(pod, node)
        or devices.contenders(pod, pod.state is CLAIMING or started)
    ]


def _lacks_devices(claimant: Pod, devices: DeviceRules) -> bool:
    """With only those left out that still wait for victims."""
    assert claimant.node is not None
    if not (claimant.node.devices or claimant.profile.is_particular):
        return False
    return bool(devices.contenders(claimant, _without(claimant.node, lambda pod: bool(pod.after))))


def _without(node: Node, is_absent: Callable[[Pod], bool]) -> Drained:
    room = dict(node.free)
    for pod in filter(is_absent, node.pods):
        add_amounts(room, pod.profile.request)
    return Drained(room, lambda pod: not is_absent(pod))


def _cleared(claimants: set[Pod]) -> set[Pod]:
    """Those whose victims, and whose gang's victims, are all gone."""
    waiting_gangs = {pod.gang for pod in claimants if pod.after}
    return {p for p in claimants if not p.after and (not p.gang or p.gang not in waiting_gangs)}


def _has_room_now(pod: Pod) -> bool:
    assert pod.node is not None
    return pod.node.event is not None and all(
        pod.node.free[name] >= 0 or _room_beside(pod, name) >= 0 for name in pod.profile.request
    )


def _room_beside(pod: Pod, resource: str) -> int:
    """The node's room if only the claimants that still wait for victims are left out."""
    assert pod.node is not None
    waiting = (other for other in pod.node.pods if other.after)
    return pod.node.free[resource] + sum(o.profile.request.get(resource, 0) for o in waiting)


def _loses_quorum(gang: Gang, doomed: dict[Pod, Cause]) -> bool:
    if (quorum := gang.quorum) is None:
        return False
    lost = Counter(quorum.kind_of(pod.profile) for pod in gang.active if pod in doomed)
    return any(count > quorum.spare(kind) for kind, count in lost.items())


def _doomed_in(gang: Gang, doomed: dict[Pod, Cause]) -> dict[Pod, Cause]:
    """A gang that can't reach its minimum any more gives up the placements that haven't bound."""
    lost = sum(pod in doomed for pod in gang.active)
    if gang.missing + lost <= 0 and not (lost and _loses_quorum(gang, doomed)):
        return {}
    left = [pod for pod in gang.active if pod not in doomed]
    unbound = list(filter(_is_unbound, left))
    if len(unbound) < len(left):  # while any member runs, the room for those to come is kept
        unbound = [pod for pod in unbound if not _keeps_room(pod)]
    return dict.fromkeys(unbound, Cause.GANG_WITHDRAWN)


def _keeps_room(pod: Pod) -> bool:
    return pod.state is PLACED and pod.profile.shape.placeholder
