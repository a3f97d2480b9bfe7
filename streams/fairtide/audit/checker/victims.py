"""Guarantee 4: victims are within budgets, not protected, and take the pods that they own."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from fairtide.audit.checker.books import ACTIVE, Books, Pod
from fairtide.audit.checker.matching import selects
from fairtide.audit.checker.runs import SECOND_MS, whole
from fairtide.model.changes import Decision
from fairtide.model.events import BudgetEvent, Phase
from fairtide.model.reasons import Cause


def budgets_selecting(books: Books, pod: Pod) -> list[BudgetEvent]:
    event = pod.event
    budgets = books.budgets.get((event.cluster, event.namespace), {}).values()
    return [budget for budget in budgets if selects(budget.selector, event.labels)]


def budgets_covering(books: Books, pod: Pod) -> list[BudgetEvent]:
    runs = pod.run.started_ms is not None and (pod.is_job or pod.event.phase is Phase.RUNNING)
    budgets = budgets_selecting(books, pod) if runs else []
    return [] if len(budgets) == 1 and pod.event.uid in budgets[0].exempt else budgets


def _title(budget: BudgetEvent) -> str:
    return f"{budget.namespace}/{budget.name}"


def _awaits_eviction(books: Books, pod: Pod) -> bool:
    """Then its budget's controller has yet to count it, and the scheduler hasn't given up on it."""
    deadline_ms = whole(books.policy.preemption.eviction_deadline_seconds, SECOND_MS)
    return not pod.event.terminating_ms and books.now_ms < pod.run.stopped_ms + deadline_ms


def budget_problems(books: Books, victims: list[tuple[Decision, Pod]]) -> Iterator[str]:
    """Of all the victims of a round's claimants."""
    excused, charged = set(), []
    for decision, pod in victims:
        if decision.despite_budget:
            excused.add(pod)
            if not books.policy.preemption.reservations_override_budgets:
                yield f"{pod.name} is preempted despite its budget, which the policy doesn't allow"
            elif decision.reason != Cause.RESERVATION:
                yield f"{pod.name} is preempted despite its budget, but not for a reservation"
        elif books.budgets and (budgets := budgets_covering(books, pod)):
            charged.append((pod, budgets))
    leaving = Counter(
        (budget.cluster, _title(budget))
        for pod in (books.preempted - excused if charged else ())
        if _awaits_eviction(books, pod)
        for budget in budgets_covering(books, pod)
    )
    for pod, (budget, *more) in charged:
        if more:
            yield f"{pod.name} is preempted, but several disruption budgets cover it"
        elif leaving[budget.cluster, _title(budget)] > budget.disruptions_allowed:
            yield f"{pod.name} is preempted past the disruption budget {_title(budget)}"


def protection_problems(books: Books, victim: Pod) -> Iterator[str]:
    """Of a victim of fair share. Ask before the decision is entered."""
    run, factor = victim.run, Fraction(str(books.policy.preemption.lost_run_protection_factor))
    safe_seconds = max(int(factor * victim.past.longest_lost_seconds), run.waited_seconds)
    started_ms = run.started_ms if safe_seconds else None
    if started_ms is not None and books.now_ms < started_ms + safe_seconds * SECOND_MS:
        yield f"{victim.name} is preempted for fair share, though safe for {safe_seconds} s"


def orphan_problems(books: Books, owner: Pod, placed: dict[str, Pod]) -> Iterator[str]:
    """Of a pod that is stopped for a claimant or at its time limit."""
    for pod_id, pod in sorted(books.owned.get(owner.id, {}).items()):
        if pod.state in ACTIVE and pod_id not in placed:
            yield f"{owner.name} is stopped without {pod.name}, which it owns"
