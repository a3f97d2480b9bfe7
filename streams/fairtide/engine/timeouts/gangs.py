"""Releasing gangs that weren't repaired in time."""

from fairtide.engine.recorder import Recorder
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Gang
from fairtide.model.policy import SECOND_MS, to_ms
from fairtide.model.reasons import Cause


def _release_at_ms(ledger: Ledger, gang: Gang) -> int:
    assert gang.broken_since_ms is not None
    timeout_ms = to_ms(ledger.policy.gangs.repair_timeout_seconds, SECOND_MS)
    # A member whose eviction was just refused would only be refused again.
    immune_until_ms = max((pod.immune_until_ms for pod in gang.active), default=0)
    return max(gang.broken_since_ms + timeout_ms, immune_until_ms)


def release_broken_gangs(ledger: Ledger, recorder: Recorder) -> None:
    """Preempt what is left of each gang that is still below its minimum after the timeout."""
    gangs = ledger.pods.gangs
    if not (gangs.broken or gangs.touched):
        return
    timed = [gang for gang in gangs.broken | gangs.touched if gang.broken_since_ms is not None]
    for gang in sorted(timed, key=lambda gang: gang.id):
        if gang.broken and _release_at_ms(ledger, gang) <= ledger.now_ms:
            for pod in sorted(gang.active, key=lambda pod: pod.id):
                assert pod.node is not None
                recorder.stop(pod, pod.node, Cause.GANG_RELEASED)


def next_release_ms(ledger: Ledger) -> int | None:
    """When the next gang's time runs out. Call it once the round is finished."""
    return min((_release_at_ms(ledger, gang) for gang in ledger.pods.gangs.broken), default=None)
