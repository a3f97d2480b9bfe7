"""Which of a round's placements take over from placeholders, as far as its decisions tell."""

from collections import defaultdict, deque
from collections.abc import Iterable

from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.reasons import Cause


def handovers_in(changes: Iterable[Change], *, anywhere: bool = False) -> dict[str, Decision]:
    """Each placeholder's withdrawal, by the id of the placement that follows it on its node.

    With `anywhere`, that may be on another node, as for a pod that its placeholder didn't suit.
    """
    kept: defaultdict[tuple[str, ...], deque[Decision]] = defaultdict(deque)
    found = {}
    for each in changes:
        if isinstance(each, Decision) and each.gang:
            node = "" if anywhere else each.node
            place = each.cluster, each.pod.partition("/")[0], each.gang, node
            if each.reason == Cause.HANDED_OVER:
                kept[place].append(each)
            elif each.kind is Kind.PLACED and kept.get(place):
                found[each.id] = kept[place].popleft()
    return found
