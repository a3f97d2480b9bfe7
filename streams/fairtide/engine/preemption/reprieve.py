"""Sparing: putting back every victim that can be put back."""

from collections.abc import Callable, Iterable

from fairtide.engine.fairness.limits import Limits
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.transaction import Eviction, Transaction
from fairtide.ledger.accounting import assume, forget, set_devices
from fairtide.ledger.state.objects import Gang, Pod, minds_neighbours


def spare(
    transaction: Transaction, evictions: Iterable[Eviction], restore: Callable[[Eviction], bool]
) -> None:
    """Offer `restore` the victims: owners, then the others, the last taken first.

    No gang is left below its minimum, and no pod without its owner.
    """

    def offer(eviction: Eviction) -> bool:
        return eviction.pod.owner not in transaction.evicted and restore(eviction)

    evictions = [each for each in evictions if transaction.evicted.get(each.pod) is each]
    evictions.sort(key=lambda each: (bool(each.pod.owned), not (each.pod.owned and each.pod.owner)))
    by_gang: dict[Gang, list[Eviction]] = {}
    for eviction in evictions:
        if eviction.pod.gang is not None:
            by_gang.setdefault(eviction.pod.gang, []).append(eviction)
    for eviction in reversed(evictions):
        gang = eviction.pod.gang
        if gang is None:
            offer(eviction)
        elif members := by_gang.pop(gang, None):
            restored = [each for each in reversed(members) if offer(each)]
            if len(restored) < len(members) and gang.missing > 0:
                for each in restored:
                    transaction.redo(each)


class Reprieve:
    """Puts back the victims that this round's placements turn out not to need."""

    def __init__(self, fits: FitIndex, transaction: Transaction, limits: Limits) -> None:
        self._fits = fits
        self._transaction = transaction
        self._limits = limits

    def spare_own(self, evictions: list[Eviction]) -> None:
        """Spare among the victims of one plan."""
        spare(self._transaction, evictions, self._restore)

    def spare_with_gangs(self, evictions: Iterable[Eviction]) -> None:
        """Spare among victims of any plans, and the other victims from their gangs."""
        chosen: dict[Eviction, None] = {}
        for eviction in evictions:
            gang = eviction.pod.gang
            if gang is None:
                chosen[eviction] = None
            elif eviction not in chosen:
                chosen.update(dict.fromkeys(self._transaction.evicted_from[gang].values()))
        spare(self._transaction, chosen, self._restore)

    def _restore(self, eviction: Eviction) -> bool:
        transaction, victim, node = self._transaction, eviction.pod, eviction.node
        for resource, amount in victim.profile.items:
            if node.soon[resource] < amount:
                for pod in transaction.placed_on[node]:
                    if resource in pod.profile.request or eviction.displaces:
                        return False
        transaction.restore(eviction)
        if (
            self._limits.broken_by_transaction()
            or self._hinders(victim)
            or not self._gets_its_devices_back(eviction)
        ):
            transaction.redo(eviction)
            return False
        return True

    def _gets_its_devices_back(self, eviction: Eviction) -> bool:
        """The pods placed in this round take other devices, if they must and can."""
        victim, node, plan = eviction.pod, eviction.node, eviction.plan
        devices, table = self._fits.devices, self._fits.table
        if not (node.devices or victim.profile.shape.attachments):
            return True
        placed = self._transaction.placed
        near = [pod for pod in self._transaction.placed_on[node] if pod is not victim]
        if any(grant.roaming or grant.shared_as for grant in victim.devices):
            near += [pod for pod in placed if pod.devices and pod.node is not node]

        def is_in_the_way() -> bool:
            return bool(victim in placed and devices.contenders(victim, True)) or any(
                victim in devices.contenders(pod, True) for pod in near
            )

        if not is_in_the_way():
            return True
        # Another pod may rest on the devices of a shared claim. A trial moves only its own pods,
        # since it may be undone, and its victims then have their devices back.
        movable = [
            pod
            for pod in near
            if pod.devices and not pod.profile.need.has_shared_claims
            if (plan.kept or placed[pod] is plan)
            if pod.node is node or victim in devices.contenders(pod, True)
        ]
        before = {pod: pod.devices for pod in sorted(movable, key=lambda pod: pod.id)}
        homes = {pod: pod.node or node for pod in before}
        for pod in before:
            forget(table, pod)
        all_fit = True
        for pod, home in homes.items():
            all_fit = all_fit and devices.meets(pod.profile.need, home, True)
            assume(table, pod, home, devices.pick(pod, home))
        if all_fit and not is_in_the_way():
            return True
        for pod, grants in before.items():
            set_devices(table, pod, grants)
        return False

    def _hinders(self, victim: Pod) -> bool:
        """Whether a pod placed in this round can't be where it is, now that the victim is back."""
        assert victim.node is not None
        if self._fits.shortcuts and not minds_neighbours(victim):
            return False
        rivals = self._fits.filter.rivals(victim, victim.node)
        if any(rival in self._transaction.placed for rival in rivals):
            return True
        return bool(victim.selections) and any(
            pod.terms and pod is not victim and self._upsets(victim, pod)
            for pod in self._transaction.placed
        )

    def _upsets(self, victim: Pod, pod: Pod) -> bool:
        """Whether the victim skews the pod's spread, or makes it no longer the first of a set."""
        assert pod.terms is not None
        assert pod.node is not None
        counted = any(selection in victim.selections for selection, _ in pod.terms.spread)
        wanted = pod.terms.near in victim.selections and pod.terms.near in pod.selections
        if not (counted or wanted):
            return False
        node, devices, rules = pod.node, pod.devices, self._fits.filter
        forget(self._fits.table, pod)
        skewed = counted and not rules.spread.allows(pod, node)
        lonely = wanted and not rules.affinity.has_company(pod, node, soon=True)
        assume(self._fits.table, pod, node, devices)
        return skewed or lonely
