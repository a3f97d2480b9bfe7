"""Parking: giving a whole backlog its verdict without trying each of its lines.

Room, limits, grounds and holds all favour a smaller pod. So if the smallest of a backlog would all
be refused for one reason, with nothing to search for, then so would the rest. This is judged
afresh whenever a backlog's turn comes, so nothing has to wake one.
"""

from fairtide.engine.attempt import NO_NODE_FITS, of_all_flavors
from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.holds.backfill import Backfill
from fairtide.engine.holds.grants import HoldGrants
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import Items, has_room
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit
from fairtide.ledger.state.profiles import Blocked


class Parking:
    """For one round. Without `victims`, nothing may be preempted."""

    def __init__(
        self,
        packer: Packer,
        limits: Limits,
        victims: Victims | None,
        holds: HoldGrants,
        backfill: Backfill,
        recorder: Recorder,
    ) -> None:
        self._packer, self._limits, self._victims = packer, limits, victims
        self._holds, self._backfill, self._recorder = holds, backfill, recorder
        self._roomless: dict[object, list[Items]] = {}  # by eligible nodes and rank
        self._roomless_at: object = None
        self._has_flavors = bool(packer.fits.table.flavors.names)

    def verdict(self, extremes: Extremes) -> Blocked | None:
        """What each of the units would get if it were tried now. None if any must be tried."""
        if not (self._has_flavors and extremes.by_flavor):
            return self._verdict(extremes)
        by_flavor = {}
        for flavor, variants in extremes.by_flavor.items():
            if (verdict := self._verdict(variants)) is None:
                return None
            by_flavor[flavor] = verdict
        verdicts = {of_all_flavors([by_flavor[f] for f in each]) for each in extremes.flavor_sets}
        return verdicts.pop() if len(verdicts) == 1 else None

    def _verdict(self, extremes: Extremes) -> Blocked | None:
        limits, unit, least = self._limits, extremes.smallest[0], extremes.least
        if limits.caps or limits.round.pods_surely_allowed() < 1:
            return None
        if self._holds.may_have_new_holder(unit.queue):
            return None
        excess = None
        if limits.bind_queues:
            if any(limits.holds_over(unit)):
                if any(queue.reservation for queue in unit.queue.path[1:]):
                    return None  # it may let some of them past the hold
                if kept := limits.kept_from(unit, extremes.most):
                    return kept if kept == limits.kept_from(unit, least) else None
            excess = limits.excess(unit.queue, extremes.most, extremes.most)
            if excess and excess != limits.excess(unit.queue, least, least):
                return None
        if not excess and (self.has_room(extremes) or self._may_backfill(extremes)):
            return None
        if not self._holds.are_ruled_out(extremes, excess) or self._have_victims(extremes):
            return None
        return excess.verdict if excess else NO_NODE_FITS

    def _may_backfill(self, extremes: Extremes) -> bool:
        longest_seconds = self._backfill.longest_seconds
        return bool(
            longest_seconds and 0 < extremes.shortest_limit_seconds <= longest_seconds
        ) and any(unit.fit.now.first() for unit in extremes.smallest)

    def _have_victims(self, extremes: Extremes) -> bool:
        if (victims := self._victims) is None:
            return False
        claimants = extremes.claimants(victims.grounds.claimant_kind)
        return any(
            not victims.are_out_of_reach(unit) and victims.exist_for(unit, extremes.least)
            for unit in claimants
        )

    def has_room(self, extremes: Extremes) -> bool:
        """Whether any of the units has room, now or soon."""
        transaction = self._packer.transaction
        state = (len(transaction.kept), len(transaction.placed), len(self._recorder.changes))
        if self._roomless_at != state:
            self._roomless, self._roomless_at = {}, state
        return any(map(self._has_room, extremes.smallest))

    def _has_room(self, unit: Unit) -> bool:
        assert unit.kind is not None
        roomless = self._roomless.setdefault((unit.kind.eligibility, unit.rank), [])
        for items in roomless:
            if has_room(unit.request, items):
                return False
        if self._packer.choose(unit, unit.pods[0], None, soon=True):
            return True
        roomless.append(unit.pods[0].profile.items)
        return False
