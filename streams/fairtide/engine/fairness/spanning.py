"""Whether the limits of its flavors, taken together, leave a gang enough."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable

from fairtide.engine.units import Choice, Unit
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.selections import Domain

Judge = Callable[[Unit], Blocked | None]


def limit_on_spanning(unit: Unit, judge: Judge) -> Blocked | None:
    """A limit that stops the gang however it is spread, even over empty nodes."""
    label = unit.gang.uniform_label if unit.gang else ""
    kinds: defaultdict[Profile, list[Pod]] = defaultdict(list)
    for pod in unit.pods:
        kinds[pod.profile].append(pod)
    for profile, pods in kinds.items():
        room: Counter[Domain] = Counter()
        limits = []
        for fit, choice in {each.fits[profile]: each for each in unit.choices}.items():
            allowed, limit = _most_allowed(unit, choice, pods, judge)
            for domain, copies in fit.copies_when_empty(label).items():
                room[domain] += min(copies, allowed)
                limits += [limit] if limit and copies > allowed else []
        if limits and max(room.values()) < len(pods):
            return min(limits)
    return None


def _most_allowed(
    unit: Unit, choice: Choice, pods: list[Pod], judge: Judge
) -> tuple[int, Blocked | None]:
    """How many of these alike pods the flavor may take, and what stops one more."""

    def verdict(count: int) -> Blocked | None:
        members = unit.on(choice)
        members.pods, members.request = pods[:count], members.charge(pods[:count])
        return judge(members)

    allowed = bisect_left(range(1, len(pods) + 1), True, key=lambda n: verdict(n) is not None)
    return allowed, verdict(allowed + 1) if allowed < len(pods) else None
