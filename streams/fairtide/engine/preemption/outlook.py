"""A bound on what victims could free, which is far cheaper than evicting them on trial."""

from collections.abc import Iterable
from itertools import chain

from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import copies_in
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import Node, Pod


def could_free_enough(packer: Packer, victims: Victims, unit: Unit, guests: Iterable[Pod]) -> bool:
    """For a unit of alike pods. Grounds only shrink with each victim, so count all that may go."""
    fit, missing = unit.fit, len(unit.pods)
    eligible, items = fit.eligibility.nodes, fit.items
    for node in {*fit.now.nodes(), *(fit.soon.nodes() if packer.fits.any_leaving() else ())}:
        missing -= packer.copies_on(node, unit, fit, soon=True)
    rooms: dict[Node, dict[str, int] | None] = {}
    copies: dict[Node, int] = {}
    others = victims.walk(victims.brackets(unit, unit.request)) if unit.may_preempt else ()
    for pod in chain(guests, (pod for pod, _ in others)):
        if missing <= 0:
            return True
        node = pod.node
        assert node is not None
        if node not in rooms:
            usable = node in eligible and not packer.is_withheld(node, unit)
            rooms[node] = {name: node.soon[name] for name, _ in items} if usable else None
            copies[node] = copies_in(node.soon, items) if usable else 0
        if (room := rooms[node]) is not None:
            request = pod.profile.request
            for name in room:
                room[name] += request.get(name, 0)
            now = copies_in(room, items)
            missing, copies[node] = missing - now + copies[node], now
    return missing <= 0
