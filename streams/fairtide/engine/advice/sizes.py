"""How much less a pod would have to ask for."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from fairtide.engine.advice.steps import AskFor
from fairtide.engine.placement.eligibility import copies_in
from fairtide.ledger.state.objects import Pod
from fairtide.model.quantity import WHOLE_DEVICE, format_amount, is_bytes, is_device

_LEAST_SHARE = Fraction(1, 4)  # a pod with less of a resource is hardly the same work
_MOST_SIZES = 64
_MOST_ON_A_NODE = 8


def starting_count(pod: Pod) -> int:
    """How many pods must start together with it, itself included."""
    return max(1, pod.gang.missing) if pod.gang else 1


def smaller_request(
    pod: Pod, count: int, rooms: Sequence[Mapping[str, int]], *, however_small: bool
) -> AskFor | None:
    """The largest request below the pod's of which these rooms hold so many."""
    request = pod.profile.request
    asked = {name: request[name] for name in sorted(pod.profile.shape.requests) if name in request}
    sizes = {
        tuple(
            _at_most(name, amount, room.get(name, 0) // sharers) for name, amount in asked.items()
        )
        for room in rooms
        for sharers in range(1, min(count, _MOST_ON_A_NODE) + 1)
    }
    shares = {size: sorted(map(Fraction, size, asked.values())) for size in sizes}
    for size in sorted(sizes, key=lambda size: (shares[size], size), reverse=True)[:_MOST_SIZES]:
        less = {name: most for name, most in zip(asked, size, strict=True) if most < asked[name]}
        if not less or min(size) <= 0 or not (however_small or shares[size][0] >= _LEAST_SHARE):
            continue
        items = tuple((request | less).items())
        if sum(copies_in(room, items) for room in rooms) >= count:
            return AskFor({name: format_amount(name, most) for name, most in less.items()})
    return None


def _at_most(resource: str, asked: int, room: int) -> int:
    """A figure that someone would write. Whole devices stay whole."""
    if room >= asked:
        return asked
    units: tuple[int, ...]
    if is_device(resource):
        units = (WHOLE_DEVICE,) if asked >= WHOLE_DEVICE else (10,)
    else:
        units = (2**30, 2**20) if is_bytes(resource) else (500, 100)
    return next((room - room % unit for unit in units if room >= unit), 0)
