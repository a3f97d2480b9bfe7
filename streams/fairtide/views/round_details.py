"""What one round decided: its placements, its victims, and whom those made room for."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.devices import device_names
from fairtide.model.events import object_id
from fairtide.model.rows import Report
from fairtide.views.records.rounds import (
    Claimant,
    Placement,
    RoundDetail,
    RoundTotals,
    RoundView,
    Victim,
)
from fairtide.views.records.stamps import Stamp


class Decided(Struct, frozen=True):
    """In the order of the round."""

    placements: tuple[Placement, ...] = ()
    victims: tuple[Victim, ...] = ()


def decision_count(report: Report) -> int:
    return report.pods_placed + report.pods_preempted + report.pods_withdrawn


def decided_in(changes: Iterable[Change]) -> Decided:
    decisions = [change for change in changes if isinstance(change, Decision)]
    return Decided(
        tuple([_placement(each) for each in decisions if each.kind is Kind.PLACED]),
        tuple([_victim(each) for each in decisions if each.kind is not Kind.PLACED]),
    )


def round_detail(
    stamp: Stamp, view: RoundView, decided: Decided | None, offset: int, limit: int
) -> RoundDetail:
    """One page of each list. Without the decisions, it has only the report's totals."""
    report, page = view.report, slice(offset, offset + limit)
    known = decided or Decided()
    claimants = tuple(_claimants(known))
    return RoundDetail(
        stamp=stamp,
        round=view,
        kept=decided is not None or not decision_count(report),
        totals=RoundTotals(
            placements=len(decided.placements) if decided else report.pods_placed,
            victims=len(known.victims)
            if decided
            else report.pods_preempted + report.pods_withdrawn,
            claimants=len(claimants),
        ),
        placements=known.placements[page],
        victims=known.victims[page],
        claimants=claimants[page],
    )


def _claimants(decided: Decided) -> Iterator[Claimant]:
    placements = {each.id: each for each in decided.placements}
    counts = Counter(victim.claimant for victim in decided.victims if victim.claimant)
    for claimant, victims in counts.most_common():
        placed = placements.get(claimant.id)
        queue, gang = (placed.queue, placed.gang) if placed else ("", "")
        yield Claimant(id=claimant.id, pod=claimant.pod, queue=queue, gang=gang, victims=victims)


def _placement(decision: Decision) -> Placement:
    return Placement(
        *_subject(decision),
        devices=tuple(device_names(decision.devices)),
        ready=decision.ready,
        guest=decision.guest,
        victims=len(decision.after),
    )


def _victim(decision: Decision) -> Victim:
    return Victim(
        *_subject(decision),
        kind=decision.kind.value,
        reason=decision.reason,
        claimant=decision.claimant,
    )


def _subject(each: Decision) -> tuple[str, str, str, str, str, int, dict[str, str]]:
    node = object_id(each.cluster, each.node)
    return each.pod_id, each.pod, each.queue, node, each.gang, each.priority, each.requests
