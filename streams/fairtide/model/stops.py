"""Which of a round's preemptions and withdrawals went together, as members of one gang."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.reasons import PLACEMENT_FAILURES, Cause


class Stop(NamedTuple):
    decision: Decision
    gang_mates: int  # that were stopped with it, for the same cause
    went_with: str  # namespace/name of one whose node the claimant took, if not its own


def stops_in(changes: Sequence[Change]) -> Iterator[Stop]:
    """Of all of a round's changes. A handover is none."""
    decisions = [change for change in changes if isinstance(change, Decision)]
    taken = {(each.plan, each.cluster, each.node) for each in decisions if each.kind is Kind.PLACED}
    stops = [d for d in decisions if d.kind is not Kind.PLACED and d.reason != Cause.HANDED_OVER]
    together: defaultdict[object, list[Decision]] = defaultdict(list)
    for each in stops:
        gang = (each.cluster, each.pod.partition("/")[0], each.gang, each.kind, each.reason)
        is_alone = not each.gang or each.reason in PLACEMENT_FAILURES
        together[each.id if is_alone else (*gang, each.plan)].append(each)
    for group in together.values():
        needed = {d.pod: d for d in group if d.claimant and (d.plan, d.cluster, d.node) in taken}
        for each in group:
            yield Stop(each, len(group) - 1, "" if each.pod in needed else next(iter(needed), ""))
