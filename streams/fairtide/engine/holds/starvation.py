"""The signs that smaller work takes the room that a unit needs."""

import math

from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.packing import Packer
from fairtide.engine.units import Unit
from fairtide.model.quantity import CPU


class Starvation:
    """For one round."""

    def __init__(self, packer: Packer, entitlements: Entitlements) -> None:
        self._packer, self._exceeded = packer, entitlements.exceeded
        self._sliverless: set[object] = set()
        # By the accelerators asked for: the least that a pod placed in this round took of those.
        self._least_placed: dict[tuple[str, ...], float] = {}
        self._plans_seen = 0

    def room_was_freed(self) -> None:
        """Units that saw no free room may see some now."""
        self._sliverless.clear()

    def sees_slivers(self, unit: Unit) -> bool:
        """Where nothing of use to a unit is free, nothing can be taken from under it either."""
        for fit in self._packer.needs(unit):
            kind = (fit.eligibility, unit.rank, *[name for name, _ in fit.items])
            if kind not in self._sliverless:
                if any(not self._packer.is_withheld(node, unit) for node in fit.sliver.nodes()):
                    return True
                if self._packer.fits.shortcuts:
                    self._sliverless.add(kind)
        return False

    def starves_unseen(self, unit: Unit) -> bool:
        """Whether it alone passes the entitlement, or smaller pods went before it."""
        transaction, resource = self._packer.transaction, (*unit.accelerators, CPU)[0]
        for plan in transaction.kept[self._plans_seen :]:
            for profile in {pod.profile for pod in plan.pods}:
                key = profile.accelerators
                amount = profile.request.get((*key, CPU)[0], math.inf)
                self._least_placed[key] = min(amount, self._least_placed.get(key, math.inf))
        self._plans_seen = len(transaction.kept)
        least = self._least_placed.get(unit.accelerators, math.inf)
        return least < unit.request.get(resource, 0) or self._exceeded(unit.queue, unit.request)

    def could_starve_unseen(self, extremes: Extremes) -> bool:
        """False only if none of these does."""
        queue = extremes.smallest[0].queue
        return bool(self._packer.transaction.kept) or self._exceeded(queue, extremes.most)
