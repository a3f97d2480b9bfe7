"""What a ledger and a round's records say about pods."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fairtide.core import LedgerView, ReadOnlyPod, Survey
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.devices import device_names
from fairtide.model.events import object_id
from fairtide.model.quantity import (
    PODS,
    Amounts,
    Quantities,
    add_amounts,
    format_amounts,
    parse_amounts,
)
from fairtide.model.reasons import Exclusion
from fairtide.model.rounds import RoundRecord
from fairtide.model.stops import stops_in
from fairtide.views.node_views import unit_name
from fairtide.views.records.explanations import ExcludedNodes, NodeCount, Obstacles, Outlook
from fairtide.views.records.pods import PodView, Setback
from fairtide.views.words.explanation import SPLIT_OVER_DEVICES

_NAMED_VICTIMS = 5
_NAMED_NOMINEES = 3


def pod_view(ledger: LedgerView, pod: ReadOnlyPod) -> PodView:
    hold = ledger.holds.get(pod.gang.unit if pod.gang else pod.id)
    fit, restrained, patient = ledger.waiting(pod.id) if pod.line else ("", False, False)
    host = ledger.holds.get(pod.node.held_for) if pod.guest and pod.node else None
    protected_ms = pod.protected_until_ms(ledger.policy.preemption) if pod.node else 0
    return PodView(
        id=pod.id,
        pod=pod.title,
        queue=pod.queue_name,
        state=pod.shown_state,
        since_ms=pod.since_ms,
        node=pod.node.id if pod.node else "",
        requests=pod.profile.quantities,
        devices=tuple(device_names(pod.devices)) if pod.devices else (),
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
        held_on_nodes=total_of(hold.amounts) if hold else {},
        held_limits=hold.limits if hold else (),
        held_under_limits={r: q for r, q in hold.request.items() if r != PODS} if hold else {},
        guest_of=host.name if host else "",
        guest_of_unit=unit_name(host) if host else "",
        times_out_ms=pod.times_out_ms if pod.node else 0,
        protected_until_ms=protected_ms if protected_ms > pod.work_since_ms else 0,
        kept_until_ms=pod.immune_until_ms if pod.node else 0,
        workload=pod.event.workload,
        role=pod.profile.shape.role,
        run=pod.event.gang_run if pod.event.gang else "",
        placeholder=pod.profile.shape.placeholder,
    )


def total_of(requests: Iterable[Quantities]) -> Quantities:
    """Without the count of pods."""
    total: Amounts = {}
    for each in requests:
        add_amounts(total, parse_amounts(each))
    total.pop(PODS, None)
    return format_amounts(total)


def nominees_in(ledger: LedgerView) -> list[ReadOnlyPod]:
    """Other schedulers' pods that have been promised room. It looks at every pod."""
    named = [pod for pod in ledger.pods.values() if pod.event.nominated_node]
    return [pod for pod in named if not (pod.queue or pod.node or pod.event.terminating_ms)]


def count_nodes(
    ledger: LedgerView, pod_id: str, nominees: Callable[[], Sequence[ReadOnlyPod]]
) -> NodeCount:
    """Judge every node for a waiting pod."""
    judged, pod = ledger.explain(pod_id), ledger.pods[pod_id]
    excluded = tuple(
        ExcludedNodes(
            reason=each.reason.value,
            detail=each.detail,
            sentence=_verdict(each.reason, pod),
            nodes=each.nodes,
        )
        for each in judged.excluded
    )
    is_short = any(each.reason is Exclusion.INSUFFICIENT for each in judged.excluded)
    rivals = sorted(each.title for each in (nominees() if is_short else ()) if _binds(each, pod))
    return NodeCount(
        round=ledger.round,
        time_ms=ledger.now_ms,
        fitting=judged.fitting_nodes,
        excluded=excluded,
        best_domain=judged.best_domain,
        nominees=tuple(rivals[:_NAMED_NOMINEES]),
    )


def _verdict(reason: Exclusion, pod: ReadOnlyPod) -> str:
    is_split = reason is Exclusion.DEVICES and not pod.profile.shape.claims
    return SPLIT_OVER_DEVICES if is_split else reason.sentence


def _binds(nominee: ReadOnlyPod, pod: ReadOnlyPod) -> bool:
    is_near = pod.is_job or pod.event.cluster == nominee.event.cluster
    shared = (nominee.profile.quantities.keys() & pod.profile.quantities.keys()) - {PODS}
    return is_near and bool(shared) and nominee.profile.priority >= pod.profile.priority


def outlook_of(survey: Survey, pod_id: str) -> Outlook | None:
    if (place := survey.places.get(pod_id)) is None:
        return None
    return Outlook(
        round=survey.round,
        time_ms=survey.time_ms,
        place=place.number,
        waiting=place.of,
        start_by_ms=survey.starts_ms.get(pod_id),
    )


def obstacles_of(ledger: LedgerView, pod_id: str) -> Obstacles | None:
    found = ledger.obstacles(pod_id)
    return Obstacles(round=ledger.round, time_ms=ledger.now_ms, found=found) if found else None


def setbacks_in(record: RoundRecord, changes: Sequence[Change]) -> Iterator[tuple[str, Setback]]:
    """The round's preemptions and withdrawals, each with its pod's id. A handover is none."""
    decisions = [change for change in changes if isinstance(change, Decision)]
    queues = {each.pod_id: each.queue for each in decisions if each.kind is Kind.PLACED}
    for decision, gang_mates, went_with in stops_in(changes):
        claimant = decision.claimant
        setback = Setback(
            round=record.number,
            time_ms=record.time_ms,
            kind=decision.kind.value,
            reason=decision.reason,
            node=object_id(decision.cluster, decision.node),
            claimant=claimant.pod if claimant else "",
            claimant_queue=queues.get(claimant.id, "") if claimant else "",
            gang_mates=gang_mates,
            went_with=went_with,
        )
        yield decision.pod_id, setback
