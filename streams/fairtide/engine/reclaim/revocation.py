"""Revoking: stopping the fewest revocable pods that mend an overloaded node."""

from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.preemption.reprieve import spare
from fairtide.engine.preemption.work import Work
from fairtide.engine.reclaim.capacity import stale_at_ms
from fairtide.engine.reclaim.publishing import overloaded_resources
from fairtide.engine.recorder import Recorder
from fairtide.engine.transaction import Eviction, Plan, Transaction, goes_with
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import STAYING, Node, Pod
from fairtide.model.policy import MINUTE_MS, exact, to_ms
from fairtide.model.quantity import MEMORY, parse_amount
from fairtide.model.reasons import Cause


def _memory_is_critical(ledger: Ledger, node: Node) -> bool:
    usage, policy = ledger.usage.get(node.id), ledger.policy.reclaim
    if usage is None or node.event is None or ledger.now_ms >= stale_at_ms(policy, usage):
        return False
    parts = [usage.system, *(each.usage for each in (*usage.pods, *usage.host_applications))]
    measured = [usage.total] if MEMORY in usage.total else parts
    used = sum(parse_amount(MEMORY, quantities.get(MEMORY, "0")) for quantities in measured)
    capacity = {**node.event.allocatable, **node.event.capacity}.get(MEMORY, "0")
    return used * 100 > parse_amount(MEMORY, capacity) * exact(policy.memory_emergency_percent)


def revocation_times_ms(ledger: Ledger) -> dict[str, int]:
    """When each overloaded node's grace ends, by id."""
    if not ledger.nodes.overloaded_since_ms:
        return {}
    grace_ms = to_ms(ledger.policy.reclaim.grace_minutes, MINUTE_MS)
    return {
        id_: since_ms
        if _memory_is_critical(ledger, ledger.nodes.by_id[id_])
        else since_ms + grace_ms + 1
        for id_, since_ms in ledger.nodes.overloaded_since_ms.items()
    }


def revoke(
    ledger: Ledger, node: Node, entitlements: Entitlements, work: Work, recorder: Recorder
) -> None:
    """Take the lowest priority first, then pods beyond slack entitlement, then the least work."""

    def harm(pod: Pod) -> tuple[int, bool, int]:
        assert pod.queue is not None
        return pod.profile.priority, entitlements.within_slack(pod.queue), work.lost(pod)

    def restore(eviction: Eviction) -> bool:
        transaction.restore(eviction)
        needed = eviction.node is node and _holds_any(eviction.pod, overloaded_resources(node))
        if needed:
            transaction.redo(eviction)
        return not needed

    transaction, plan = Transaction(ledger.nodes), Plan()
    youngest_first = sorted(node.pods, key=lambda pod: pod.seniority, reverse=True)
    while lacking := overloaded_resources(node):
        holders = [
            pod
            for pod in youngest_first
            if pod.queue and pod.node and pod.presence is STAYING
            if _holds_any(pod, lacking) and pod.immune_until_ms <= ledger.now_ms
        ]
        if not holders:
            break
        for pod in goes_with(min(holders, key=harm)):
            transaction.evict(plan, pod, Cause.REVOKED)
    spare(transaction, plan.evictions, restore)
    for eviction in transaction.in_force(plan):
        recorder.stop(eviction.pod, eviction.node, Cause.REVOKED)


def _holds_any(pod: Pod, resources: list[str]) -> bool:
    return any(name in pod.profile.request for name in resources)
