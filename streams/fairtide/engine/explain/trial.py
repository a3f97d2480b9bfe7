"""One unit's attempt, as a round would make it, but with a rule relaxed and then undone."""

from collections.abc import Collection
from typing import NamedTuple

from fairtide.engine.attempt import Attempts
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.holds.backfill import Backfill
from fairtide.engine.holds.guests import Guests
from fairtide.engine.packing import Packer
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.placement.nominations import nominations_for
from fairtide.engine.preemption.preemptor import Preemptor
from fairtide.engine.preemption.rules import Ground, PreemptionRules
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.recorder import Recorder
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod


class Start(NamedTuple):
    """How the unit would start."""

    nodes: set[Node]
    victims: list[Pod]
    at_once: bool  # in room that is free now


class _WatchedVictims(Victims):
    """Notes the pods that may go only because protected runs aren't spared."""

    protected: dict[Pod, bool]  # whether only for being a long run

    def may_go(self, pod: Pod, ground: Ground) -> bool:
        may_go = super().may_go(pod, ground)
        if may_go and not self.spares_protected_runs:
            self.spares_protected_runs = True
            if super().may_go(pod, ground):
                self.protected.pop(pod, None)
            else:
                self.protected[pod] = super().may_go(pod, ground._replace(spares_long_runs=False))
            self.spares_protected_runs = False
        return may_go


class Trial:
    """For one use, since a round's parts remember what has failed. Relax a rule, then `run`."""

    def __init__(self, ledger: Ledger, fits: FitIndex, shares: Shares) -> None:
        self._ledger = ledger
        self._transaction = transaction = Transaction(ledger.nodes, fits.devices.pick)
        self._packer = packer = Packer(fits, transaction, ledger)
        self.limits = limits = Limits(ledger, shares.entitlements, transaction)
        self.rules = PreemptionRules(ledger, shares, transaction)
        self.victims = victims = _WatchedVictims(
            ledger, transaction, shares.costs, self.rules, shortcuts=True
        )
        victims.protected = {}
        searches = SearchLimit(ledger)
        searches.may_bind = False
        preemptor = Preemptor(ledger, packer, victims, limits, searches, transaction)
        backfill = Backfill(ledger, packer)  # told of no hold, so it lends nothing
        self.preference = Preference(ledger, packer, limits, shares)
        self.attempts = Attempts(
            ledger,
            transaction,
            limits,
            searches,
            packer,
            preemptor,
            backfill,
            Recorder(ledger),
            self.preference,
        )

    def guests(self) -> Guests:
        """The rules for guests."""
        return Guests(self._ledger, self._packer, self.preference, self.victims.budgets)

    def run(self, unit: Unit, without_holds: Collection[str] = ()) -> Start | None:
        """None if it would still wait."""
        held = self._ledger.pods.limit_holds.items()
        self.limits.limit_holds = {q: hold for q, hold in held if hold.unit not in without_holds}
        units = list(filter(None, (unit, unit.fallback)))
        for each in units:
            each.borrows = tuple(without_holds)
        with nominations_for(self._ledger, unit.rank):
            plan = self.attempts.attempt(unit)
        for each in units:
            each.borrows = ()
        if not isinstance(plan, Plan):
            return None
        victims = [eviction.pod for eviction in self._transaction.in_force(plan)]
        nodes = {pod.node for pod in plan.pods if pod.node}
        start = Start(nodes, victims, at_once=not (victims or plan.promise))
        self._transaction.undo(plan)
        return start
