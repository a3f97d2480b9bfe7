"""Stopping the runs that have passed their time limits."""

from operator import attrgetter

from fairtide.engine.recorder import Recorder
from fairtide.engine.transaction import Plan, Transaction, goes_with
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.model.reasons import Cause


def stop_overrunning(ledger: Ledger, recorder: Recorder) -> None:
    """Each goes with its gang and the pods that it owns, as any victim does."""
    if not ledger.pods.overrunning:
        return
    transaction, plan = Transaction(ledger.nodes), Plan()
    judged: set[Pod] = set()
    for pod in sorted(ledger.pods.overrunning, key=attrgetter("id")):
        if pod not in judged:
            going = goes_with(pod)
            # A pod whose eviction was just refused would only be refused again.
            if all(each.immune_until_ms <= ledger.now_ms for each in going):
                judged.update(going)
                for each in going:
                    transaction.evict(plan, each, Cause.TIMED_OUT)
            elif (gang := pod.gang) and not pod.owned:  # these could only go with the same pods
                judged.update(
                    mate for mate in going if mate.gang is gang and not gang.can_spare(mate)
                )
    for eviction in plan.evictions:
        recorder.stop(eviction.pod, eviction.node, Cause.TIMED_OUT)
