"""Placeholders: room for the members that are created only once others run.

One starts with its gang, as any member does, but only to make the minimum. The pod that it stands
for takes its node, ahead of every queue and priority.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from fairtide.engine.devices.views import Drained
from fairtide.engine.placement.eligibility import has_room, static_exclusion
from fairtide.engine.placement.filter import Standing
from fairtide.engine.placement.fit import FitIndex, gang_domain
from fairtide.engine.recorder import Recorder
from fairtide.engine.topology.survey import Survey
from fairtide.ledger.accounting import assume, forget
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import CLAIMING, PLACED, Gang, Node, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.flavors import NO_FLAVOR
from fairtide.model.quantity import BATCH_RESOURCES
from fairtide.model.reasons import HANDOVER, Cause, Wait

NOT_NEEDED = Blocked(Wait.PLACEHOLDER)
AWAITING_HANDOVER = Blocked(Wait.AWAITING_ROOM, HANDOVER)

Handover = Callable[[FitIndex, Gang, list[Line], Recorder], None]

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


def free_unsuited(fits: FitIndex, gang: Gang, lines: list[Line], recorder: Recorder) -> None:
    """Before a round's turns. If any pod can't take its placeholder's place, all of them go.

    Their room is then free, and the pods are tried first, as members that mend their gang.
    """
    pairs = _pairs(gang, lines)
    if not _all_suit(fits, pairs):
        for _, placeholder, node in pairs:
            recorder.stop(placeholder, node, Cause.HANDED_OVER)


def hand_over(fits: FitIndex, gang: Gang, lines: list[Line], recorder: Recorder) -> None:
    """Once a round's plans are recorded, so that none of them can displace these pods."""
    pairs = _pairs(gang, lines) if gang.missing <= 0 else []
    if not pairs or not _all_suit(fits, pairs):
        pairs = []
    if len(pairs) < sum(len(line.entries) for line in lines):
        recorder.retry_soon()
    plan = f"{recorder.round}-h{recorder.decisions}"
    for _, placeholder, node in pairs:
        recorder.stop(placeholder, node, Cause.HANDED_OVER)
    for pod, _, node in pairs:
        assume(fits.table, pod, node, fits.devices.pick(pod, node))
    recorder.place([(pod, plan) for pod, _, _ in pairs], {}, set())


def _pairs(gang: Gang, lines: list[Line]) -> list[_Pair]:
    """The youngest placeholders go first, as their producer deletes them in that order."""
    by_role = {role: sorted(pods, key=_SENIORITY) for role, pods in _placed_by_role(gang).items()}
    pairs = []
    for pod in sorted((entry[-1] for line in lines for entry in line.entries), key=_SENIORITY):
        if placeholders := by_role.get(pod.profile.shape.role):
            placeholder = placeholders.pop()
            assert placeholder.node is not None
            pairs.append((pod, placeholder, placeholder.node))
    return pairs


def _stay_together(pairs: list[_Pair]) -> bool:
    """A placeholder's node may have been relabelled out of its gang's domain."""
    gang = pairs[0][0].gang if pairs else None
    if gang is None or not gang.uniform_label:
        return True
    label = gang.uniform_label
    domains = {gang_domain(node, label) for _, _, node in pairs}
    others = {gang_domain(pod.node, label) for pod in gang.active if pod.node} - {None}
    return len(domains) == 1 and None not in domains and (not others or domains <= others)


def _has_lost_its_figure(pod: Pod, node: Node) -> bool:
    """Reclaimable room can shrink under a placeholder. Claimants hold none of it yet."""
    for name, amount in pod.profile.items:
        if name in BATCH_RESOURCES:
            claimed = (p.profile.request.get(name, 0) for p in node.pods if p.state is CLAIMING)
            if min(node.soon[name], node.free[name] + sum(claimed)) < amount:
                return True
    return False


def _all_suit(fits: FitIndex, pairs: list[_Pair]) -> bool:
    """A trial. Each may take no more than its placeholder has, so no limit or hold can object."""
    kept_devices = {placeholder: placeholder.devices for _, placeholder, _ in pairs}
    for _, placeholder, _ in pairs:
        forget(fits.table, placeholder)
    assumed, heirs = [], [pod for pod, _, _ in pairs]
    gang = heirs[0].gang if heirs else None
    survey = Survey(fits, gang, heirs, fits.of) if gang and gang.topology else None
    for pod, placeholder, node in pairs if _stay_together(pairs) else ():
        standing = Standing((node.held_for,), pod.profile.rank)
        # Its amounts are the placeholder's, but which devices are free is the node's to say.
        room = {name: max(node.free[name], amount) for name, amount in placeholder.profile.items}
        kept = Drained(room, stays=lambda rival: True)
        if (
            static_exclusion(pod.profile.shape, pod.event.cluster, node)
            or _has_lost_its_figure(pod, node)
            or not has_room(
                placeholder.profile.on(NO_FLAVOR).request, pod.profile.on(NO_FLAVOR).items
            )
            or fits.filter.check(pod, node, standing, soon=True, drained=kept)
        ):
            break
        assume(fits.table, pod, node, fits.devices.pick(pod, node))
        assumed.append(pod)
    all_suit = len(assumed) == len(pairs) and (not survey or survey.scope.is_kept(survey.tree))
    for pod in assumed:
        forget(fits.table, pod)
    for _, placeholder, node in pairs:
        assume(fits.table, placeholder, node, kept_devices[placeholder])
    return all_suit
