"""The signs that smaller work takes the room that a unit needs."""

import math

from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.packing import Packer
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.model.policy import HOUR_MS, to_ms
from fairtide.model.quantity import CPU, is_flavored


class Starvation:
    """For one round."""

    def __init__(self, ledger: Ledger, packer: Packer, entitlements: Entitlements) -> None:
        self._packer, self._exceeded = packer, entitlements.exceeded
        self._divided = entitlements.divided
        self._old_by_ms = ledger.now_ms - to_ms(ledger.policy.holds.overtaken_hours, HOUR_MS)
        self._sliverless: set[object] = set()
        # By the accelerators asked for: the least that a pod placed in this round took of those.
        self._least_placed: dict[tuple[str, ...], float] = {}
        self._plans_seen = 0

    def room_was_freed(self) -> None:
        """Units that saw no free room may see some now."""
        self._sliverless.clear()

    def sees_slivers(self, unit: Unit) -> bool:
        """Where nothing of use to a unit is free, nothing can be taken from under it either."""
        pod, devices = unit.pods[0], self._packer.fits.devices
        shape = pod.profile.shape
        is_single = len(unit.pods) == 1 and bool(shape.claims or shape.attachments)
        for fit in self._packer.needs(unit):
            kind = (fit.eligibility, unit.rank, is_single and shape.key, *[r for r, _ in fit.items])
            if kind not in self._sliverless:
                nodes = (n for n in fit.sliver.nodes() if not self._packer.is_withheld(n, unit))
                if any(not (is_single and devices.has_none_left(pod, node)) for node in nodes):
                    return True
                if self._packer.fits.shortcuts:
                    self._sliverless.add(kind)
        return False

    def starves_unseen(self, unit: Unit) -> bool:
        """Whether it alone passes the entitlement, or is old and smaller pods went before it."""
        if self._exceeded(unit.queue, unit.request, flavored=self._divided):
            return True
        if unit.seniority[0] > self._old_by_ms:
            return False
        accelerators = tuple([name for name in unit.accelerators if not is_flavored(name)])
        transaction, resource = self._packer.transaction, (*accelerators, CPU)[0]
        for plan in transaction.kept[self._plans_seen :]:
            for profile in {pod.profile for pod in plan.pods}:
                key = profile.accelerators
                amount = profile.request.get((*key, CPU)[0], math.inf)
                self._least_placed[key] = min(amount, self._least_placed.get(key, math.inf))
        self._plans_seen = len(transaction.kept)
        least = self._least_placed.get(accelerators, math.inf)
        return least < unit.request.get(resource, 0)

    def could_starve_unseen(self, extremes: Extremes) -> bool:
        """False only if none of these does."""
        oldest = extremes.by_age[0]
        return oldest.seniority[0] <= self._old_by_ms or self._exceeded(
            oldest.queue, extremes.most, flavored=self._divided
        )
