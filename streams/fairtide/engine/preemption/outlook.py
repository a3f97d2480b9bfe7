"""A bound on what victims could free, which is far cheaper than evicting them on trial."""

from collections.abc import Iterable
from itertools import chain
from operator import itemgetter

from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import copies_in, has_room, relieve
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.quantity import Amounts


def could_free_enough(packer: Packer, victims: Victims, unit: Unit, guests: Iterable[Pod]) -> bool:
    """For a unit of alike pods. Grounds shrink with each victim, so count all that may go now."""
    fit, missing = unit.fit, len(unit.pods)
    eligible, items = fit.eligibility.nodes, fit.items
    for node in {*fit.now.nodes(), *(fit.coming_free() if packer.fits.any_leaving() else ())}:
        missing -= packer.copies_on(node, unit, fit, soon=True)
    # On each node, what one more pod lacks; None where the unit can't preempt.
    lacks: dict[Node, Amounts | None] = {}
    others = (
        () if victims.are_out_of_reach(unit) else victims.walk(victims.brackets(unit, unit.request))
    )
    for pod in chain(guests, map(itemgetter(0), others)) if missing > 0 else ():
        node = pod.node
        if pod.queue and pod.queue.path[0] is unit.queue.path[0] and not pod.guest:
            return True  # taking it lowers the cost of the unit's own side, which gives new grounds
        assert node is not None
        if node.devices is not None and (fit.need.claims or fit.need.plain):
            return True  # amounts don't tell what its devices would allow
        if node not in lacks:
            lacks[node] = None
            if node in eligible and not (node.held_for and packer.is_withheld(node, unit)):
                soon = node.soon
                wanted = copies_in(soon, items) + 1 if has_room(soon, items) else 1
                lacks[node] = {name: wanted * amount - soon[name] for name, amount in items}
        if (lack := lacks[node]) is not None and relieve(lack, pod):
            while max(lack.values()) <= 0:
                if (missing := missing - 1) == 0:
                    return True
                for name, amount in items:
                    lack[name] += amount
    return missing <= 0
