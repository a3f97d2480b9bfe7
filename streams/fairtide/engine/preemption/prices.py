"""An estimate of what room in a domain would cost, which decides the domains that are tried."""

from collections import defaultdict
from collections.abc import Iterator, Set

from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import Items, copies_in
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import STAYING, Node, Pod
from fairtide.model.quantity import add_amounts

_Gain = tuple[int, int, list[Pod]]  # at which victim's turn, how many seats, and from whom


class VictimPrices:
    """For one search. It goes through the unit's possible victims once, and counts amounts only."""

    def __init__(self, packer: Packer, victims: Victims, unit: Unit) -> None:
        self._packer, self._work, self._unit = packer, victims.work, unit
        self._on: defaultdict[Node | None, list[tuple[int, Pod]]] = defaultdict(list)
        brackets = victims.brackets(unit, unit.request) if unit.may_preempt else ()
        for turn, (pod, _) in enumerate(victims.walk(brackets)):
            self._on[pod.node].append((turn, pod))

    def __call__(self, pod: Pod, count: int, nodes: Set[Node]) -> tuple[int, ...]:
        """How many seats would still be lacking, and then as `Preemptor.harm`."""
        packer, unit = self._packer, self._unit
        fit = packer.fit_of(unit, pod)
        gains: list[_Gain] = []
        for node in nodes & fit.eligibility.nodes:
            count -= packer.copies_on(node, unit, fit, soon=True)
            if not packer.is_withheld(node, unit):
                gains += self._gains(node, fit.items)
        going: list[Pod] = []
        for _, seats, victims in sorted(gains, key=lambda gain: gain[0]):
            if count <= 0:
                break
            count -= seats
            going += victims
        lost = {victim.gang or victim: self._work.lost(victim) for victim in going}
        top_rank = max((victim.profile.rank for victim in going), default=-(2**40))
        return max(count, 0), top_rank, sum(lost.values()), len(going)

    def _gains(self, node: Node, items: Items) -> Iterator[_Gain]:
        """Each time that the node gains seats, as its victims go in turn."""
        room, going = dict(node.soon), []
        seats = copies_in(room, items)
        for turn, victim in self._on.get(node, ()):
            lacking = (name for name, amount in items if room.get(name, 0) < (seats + 1) * amount)
            is_there = victim.node is node and victim.presence is STAYING
            if is_there and not victim.profile.request.keys().isdisjoint(lacking):
                add_amounts(room, victim.profile.request)
                going.append(victim)
                if gained := copies_in(room, items) - seats:
                    yield turn, gained, going
                    seats, going = seats + gained, []
