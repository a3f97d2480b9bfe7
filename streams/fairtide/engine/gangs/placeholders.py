"""Placeholders: room for the members that are created only once others run.

One starts with its gang, as any member does, but only to make the minimum. The pod that it stands
for takes its node, ahead of every queue and priority.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from fairtide.engine.placement.eligibility import static_exclusion
from fairtide.engine.placement.filter import Drained, Standing
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.recorder import Recorder
from fairtide.ledger.accounting import assume, forget
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import PLACED, Gang, Node, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.reasons import Cause, Wait

NOT_NEEDED = Blocked(Wait.PLACEHOLDER)
AWAITING_HANDOVER = Blocked(Wait.AWAITING_ROOM, "a placeholder keeps room for it")

_SENIORITY = attrgetter("seniority")
_Pair = tuple[Pod, Pod, Node]  # a pod, the placeholder whose place it takes, and that one's node


def _placed_by_role(gang: Gang) -> dict[str, list[Pod]]:
    by_role = defaultdict(list)
    for pod in gang.active:
        if pod.profile.shape.placeholder and pod.state is PLACED:
            by_role[pod.profile.shape.role].append(pod)
    return by_role


def is_left_over(line: Line) -> bool:
    """Whether its pods are placeholders whose gang has just reached its minimum without them."""
    gang = oldest(line).gang
    return line.key.profile.shape.placeholder and gang is not None and gang.missing <= 0


def set_aside_in(gang: Gang, lines: Iterable[Line]) -> dict[Line, Blocked]:
    """The lines of a gang at its minimum that aren't tried as spare members."""
    roles = _placed_by_role(gang)
    return {
        line: NOT_NEEDED if shape.placeholder else AWAITING_HANDOVER
        for line in lines
        if (shape := line.key.profile.shape).placeholder or shape.role in roles
    }


def hand_over(fits: FitIndex, gang: Gang, lines: Iterable[Line], recorder: Recorder) -> None:
    """Give these lines' pods their placeholders' nodes. Call it once a round's plans are recorded.

    If one doesn't fit there, their room is freed all the same, and they mend the gang next round.
    """
    if gang.missing > 0:
        return
    waiting = sorted((entry[-1] for line in lines for entry in line.entries), key=_SENIORITY)
    # The youngest go first, as their producer deletes them in that order.
    by_role = {role: sorted(pods, key=_SENIORITY) for role, pods in _placed_by_role(gang).items()}
    pairs: list[_Pair] = []
    for pod in waiting:
        if placeholders := by_role.get(pod.profile.shape.role):
            placeholder = placeholders.pop()
            assert placeholder.node is not None
            pairs.append((pod, placeholder, placeholder.node))
    for _, placeholder, node in pairs:
        recorder.stop(placeholder, node, Cause.HANDED_OVER)
    all_fit = _assume_all(fits, pairs)
    if all_fit and pairs:
        plan = f"{recorder.round}-h{recorder.decisions}"
        recorder.place([(pod, plan) for pod, _, _ in pairs], {}, set())
    if not all_fit or len(pairs) < len(waiting):
        recorder.retry_soon()


def _assume_all(fits: FitIndex, pairs: list[_Pair]) -> bool:
    """Each takes no more than its placeholder had, so no limit or hold can object."""
    for index, (pod, placeholder, node) in enumerate(pairs):
        kept = Drained(placeholder.profile.request, stays=lambda rival: True)
        standing = Standing((node.held_for,), pod.profile.rank)
        if static_exclusion(pod.profile.shape, pod.event.cluster, node) or fits.filter.check(
            pod, node, standing, soon=True, drained=kept
        ):
            for earlier, _, _ in pairs[:index]:
                forget(fits.table, earlier)
            return False
        assume(fits.table, pod, node)
    return True
