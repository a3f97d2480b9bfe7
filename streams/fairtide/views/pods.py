"""What a ledger and a round's records say about pods."""

from collections.abc import Iterator, Sequence

from fairtide.core import LedgerView, ReadOnlyPod
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.events import object_id
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import PodRow
from fairtide.views.query import ExcludedNodes, NodeCount, PodView, Setback

_NAMED_VICTIMS = 5


def pod_view(ledger: LedgerView, pod: ReadOnlyPod) -> PodView:
    hold = ledger.holds.get(pod.gang.unit if pod.gang else pod.id)
    fit, restrained, patient = ledger.waiting(pod.id) if pod.line else ("", False, False)
    return PodView(
        id=pod.id,
        pod=pod.title,
        queue=pod.event.queue,
        state=pod.shown_state,
        since_ms=pod.since_ms,
        node=pod.node.id if pod.node else "",
        requests=pod.profile.quantities,
        priority=pod.profile.priority,
        gang=pod.event.gang.name if pod.event.gang else "",
        line=pod.line.id if pod.line else "",
        fit=fit,
        after=tuple(sorted(victim.title for victim in pod.after or ())[:_NAMED_VICTIMS]),
        retry_ms=pod.retry_ms,
        restrained_until_ms=pod.memory.until_ms if restrained and pod.memory else 0,
        patient_until_ms=pod.patient_until_ms if patient else 0,
        never_preempts=bool(pod.event.shape and pod.event.shape.never_preempts),
        held_nodes=len(hold.nodes) if hold else 0,
    )


def ended_view(row: PodRow) -> PodView:
    return PodView(id=row.id, pod=row.pod, queue=row.queue, state=row.state, since_ms=row.since_ms)


def count_nodes(ledger: LedgerView, pod_id: str) -> NodeCount:
    """Judge every node for a waiting pod."""
    judged = ledger.explain(pod_id)
    excluded = tuple(
        ExcludedNodes(
            reason=each.reason.value,
            detail=each.detail,
            sentence=each.reason.sentence,
            nodes=each.nodes,
        )
        for each in judged.excluded
    )
    return NodeCount(
        round=ledger.round, time_ms=ledger.now_ms, fitting=judged.fitting_nodes, excluded=excluded
    )


def setbacks_in(record: RoundRecord, changes: Sequence[Change]) -> Iterator[tuple[str, Setback]]:
    """The round's preemptions and withdrawals, each with its pod's id."""
    decisions = [change for change in changes if isinstance(change, Decision)]
    queues = {each.pod_id: each.queue for each in decisions if each.kind is Kind.PLACED}
    for decision in decisions:
        if decision.kind is not Kind.PLACED:
            claimant = decision.claimant
            setback = Setback(
                round=record.number,
                time_ms=record.time_ms,
                kind=decision.kind.value,
                reason=decision.reason,
                node=object_id(decision.cluster, decision.node),
                claimant=claimant.pod if claimant else "",
                claimant_queue=queues.get(claimant.id, "") if claimant else "",
            )
            yield decision.pod_id, setback
