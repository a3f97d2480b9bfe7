"""Runs of swaps: pod after pod of one line takes the place of a running pod of its own size.

Each is the plan that a search would find, since its first victim is just enough.
"""

from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.order import Order
from fairtide.engine.packing import Packer
from fairtide.engine.preemption.preemptor import Preemptor
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.transaction import Plan
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod, minds_neighbours


def _is_plain(victim: Pod) -> bool:
    is_alone = not (victim.gang or victim.owned or minds_neighbours(victim))
    return is_alone and victim.is_ranked and victim.may_have_started


class Swaps:
    """For one round."""

    def __init__(
        self, ledger: Ledger, packer: Packer, victims: Victims, preemptor: Preemptor, limits: Limits
    ) -> None:
        self._ledger, self._packer, self._victims = ledger, packer, victims
        self._preemptor, self._limits = preemptor, limits

    def follow(self, unit: Unit, order: Order) -> int:
        """After a swap by a single pod that had no room. Returns how many more it has kept."""
        may_backfill = unit.limit_seconds and self._ledger.pods.holds
        if may_backfill or unit.choices or unit.revocable or self._victims.budgets.exist:
            return 0
        transaction = self._packer.transaction
        items, eligible = unit.fit.items, unit.fit.eligibility.nodes
        firsts, kept = self._victims.firsts(unit), 0
        while order.top.next_unit is unit and not self._limits.check(unit):
            if not self._preemptor.may_stop_another or (first := next(firsts, None)) is None:
                break
            victim, ground = first
            node, leaf = victim.node, victim.queue
            assert node is not None
            assert leaf is not None
            if not (victim.profile.items == items and _is_plain(victim) and node in eligible):
                break
            if node.held_for or node.devices or min(node.soon.values()) < 0:
                break
            plan = Plan()
            transaction.evict(plan, victim, ground.cause)
            transaction.place(plan, unit.pods[0], node)
            transaction.keep(plan)
            order.move_on(unit, assumed=True)
            order.refresh(leaf)
            self._ledger.pulse()
            kept += 1
        return kept
