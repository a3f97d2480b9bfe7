"""Which of a gang's waiting members take it to its minimum."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from fairtide.engine.placement.fit import Fit
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.model.reasons import IN_THE_ROLE, NO_LEADER, Wait


def unplaced(line: Line, most: int) -> Iterator[Pod]:
    """The line's oldest pods that this round hasn't assumed."""
    return islice((entry[-1] for entry in line.entries if entry[-1].node is None), most)


def too_few(gang: Gang, lines: Iterable[Line]) -> Blocked | None:
    """Why the members of these lines, which could each run, don't make the minimum."""
    quorum, missing = gang.quorum, gang.missing
    ready: Counter[object] = Counter()
    for line in lines:
        ready[quorum.kind_of(line.key.profile) if quorum else None] += len(line.entries)
    if ready.total() < missing:
        return Blocked(Wait.GANG_INCOMPLETE, f"{ready.total()} of {missing} can start")
    if quorum is None or not (short := quorum.lacks() - ready):
        return None
    if not quorum.by_role:
        return Blocked(Wait.GANG_INCOMPLETE, NO_LEADER)
    role = min(short, key=str)
    needed = ready[role] + short[role]
    return Blocked(Wait.GANG_INCOMPLETE, f"{ready[role]} of {needed}{IN_THE_ROLE}{role}")


def could_hold_all(members: Mapping[tuple[Fit, Profile], int]) -> bool:
    """Whether the nodes that any of them may use have, when empty, the sum of what they ask."""
    lack: Counter[str] = Counter()
    for (fit, _), count in members.items():
        lack.update({name: amount * count for name, amount in fit.items})
    seen = set()
    for node in chain.from_iterable(fit.eligibility.nodes for fit, _ in members):
        if node not in seen:
            seen.add(node)
            lack -= Counter({name: max(0, node.empty_room.get(name, 0)) for name in lack})
            if not lack:
                return True
    return False


def choose_members(gang: Gang, by_preference: list[Pod]) -> list[Pod]:
    """The first that make its quorum and its number, with placeholders last; or else none."""
    pods = sorted(by_preference, key=lambda pod: pod.profile.shape.placeholder)
    quorum, missing = gang.quorum, gang.missing
    if quorum is None or not quorum.short:
        return pods[:missing] if len(pods) >= missing else []
    lacks, any_kind = quorum.lacks(), missing - quorum.short
    chosen = []
    for pod in pods:
        if lacks[kind := quorum.kind_of(pod.profile)]:
            lacks[kind] -= 1
            chosen.append(pod)
        elif any_kind:
            any_kind -= 1
            chosen.append(pod)
    return chosen if len(chosen) == missing else []
