"""A queue starts nothing while its teams' jobs that were told to stop are late, or fill a limit."""

from collections.abc import Iterator, Sequence

from fairtide.audit.checker.amounts import Amounts, add
from fairtide.audit.checker.books import Books
from fairtide.audit.checker.runs import SECOND_MS, whole
from fairtide.model.changes import Decision, Kind
from fairtide.model.teams import unscoped


def problems(books: Books, decisions: Sequence[Decision]) -> Iterator[str]:
    """Before the round's decisions are entered."""
    deadline_ms = whole(books.policy.preemption.eviction_deadline_seconds, SECOND_MS)
    held: dict[str, Amounts] = {}
    closed: set[str] = set()
    for pod in books.preempted:
        if pod.is_job and unscoped(pod.event.uid)[0] and not pod.event.terminating_ms:
            add(total := held.setdefault(pod.queues[-1], {}), pod.requests, 1)
            limits = (each for name in pod.queues for each in books.limits.get(name, {}).items())
            fills = any(total.get(resource, 0) >= max(1, most) for resource, most in limits)
            if fills or books.now_ms >= pod.run.stopped_ms + deadline_ms:
                closed.add(pod.queues[-1])
    for decision in decisions if closed else ():
        if decision.kind is Kind.PLACED and decision.queue in closed:
            yield f"{decision.pod} is placed, though jobs of {decision.queue} haven't stopped"
