"""The order in which a unit tries flavors. A gang spans several only if no one will do."""

from functools import partial

from fairtide.engine.fairness.limits import Limits, passed_alone
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.flavors.choices import on_every_flavor
from fairtide.engine.gangs.domains import survey_of
from fairtide.engine.packing import Packer, standing_of
from fairtide.engine.placement.fit import Fit
from fairtide.engine.units import Choice, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import packing_size
from fairtide.model.changes import Hold
from fairtide.model.quantity import format_amounts, is_flavored

_NO_ROOM = ((2**31, True), (0, 0, 0), "")


class Preference:
    """For one round."""

    def __init__(self, ledger: Ledger, packer: Packer, limits: Limits, shares: Shares) -> None:
        self._ledger, self._packer, self._fits, self._limits = ledger, packer, packer.fits, limits
        self.has_flavors = bool(ledger.nodes.flavors.names)
        self._needed = shares.needed_flavors

    def variants(self, unit: Unit) -> list[Unit]:
        """The unit on each of its flavors, from the best; or itself, if it has no choice."""
        if not unit.choices:
            return [unit]
        variants = [unit.on(choice) for choice in unit.choices]
        if len(variants) > 1:
            variants.sort(key=self._rank)
        if unit.may_span:
            spanning = unit.on(None)
            if self._limits.check(unit.on(on_every_flavor(unit))):
                choices = [each.choice for each in variants if each.choice]
                spanning.alike, spanning.gate = None, partial(self._open_to, unit, choices)
            variants.append(spanning)
        return variants

    def within_limits(self, unit: Unit) -> list[Unit]:
        """Those of its variants that no limit stops."""
        return [each for each in self.variants(unit) if not self._limits.check(each)]

    def for_holds(self, unit: Unit) -> list[Unit]:
        """The variants that a hold could serve and, if the unit has one, that it does."""
        if not unit.choices:
            return [unit]
        hold = self._ledger.pods.holds.get(unit.id)
        return [
            each
            for each in self.variants(unit)
            if not (each.gate or passed_alone(self._ledger, each))
            if hold is None or self._is_held_for(each, hold)
        ]

    def _is_held_for(self, variant: Unit, hold: Hold) -> bool:
        if hold.limits and hold.request != format_amounts(variant.request):
            return False
        if variant.choice is None:
            return True
        nodes, fits = map(self._ledger.nodes.by_id.__getitem__, hold.nodes), variant.choice.fits
        return all(any(fit.eligibility.admits(node) for fit in fits.values()) for node in nodes)

    def is_reserved(self, variant: Unit) -> bool:
        """Whether it stays within what its queue, or one above, reserves of its flavor."""
        request = variant.request
        for queue in () if variant.revocable else variant.queue.path:
            names = [name for name in queue.reservation if is_flavored(name) and name in request]
            if names and all(queue.held()[r] + request[r] <= queue.reservation[r] for r in names):
                return True
        return False

    def _rank(self, variant: Unit) -> tuple[object, ...]:
        assert variant.choice is not None
        members = variant.gang.active if variant.gang else ()
        flavors = {pod.node.flavor for pod in members if pod.node and pod.profile.flavored}
        aversion, *tightness = _NO_ROOM
        if node := variant.fit.now.first():
            aversion = variant.fit.aversion(node)
            tightness = [packing_size(node.free, self._fits.accelerators), node.id]
        has_topology = variant.gang is not None and variant.gang.topology
        names = list(filter(is_flavored, variant.request))
        return (
            variant.choice.flavor not in flavors,
            not self.is_reserved(variant),
            -survey_of(self._fits, variant).depth_with_room() if has_topology else 0,
            aversion[0],
            self._dislike(variant),
            aversion[1],
            any(name in self._needed for name in names),
            any(self._is_lent(name, variant) for name in names),
            tightness,
        )

    def _dislike(self, variant: Unit) -> tuple[int, int]:
        """Of one pod of each shape that prefers: how many find no node, and what the rest pay."""
        packer, unplaced, cost = self._packer, 0, 0
        if packer.heeds_preferences and variant.prefers:
            waiting = (pod for pod in variant.pods if pod.profile.prefers and pod.node is None)
            for pod in {pod.profile: pod for pod in waiting}.values():
                fit = packer.fit_of(variant, pod)
                if node := packer.preferences.best(fit, pod, standing_of(variant), None):
                    cost += packer.preferences.costs(pod)(node)
                else:
                    unplaced += 1
        return unplaced, cost

    def _is_lent(self, resource: str, variant: Unit) -> bool:
        """Whether another queue could come for it."""
        return any(
            queue.allocated[resource] < queue.reservation[resource]
            for queue in self._ledger.pods.queues.flavor_reservers.get(resource, ())
            if queue not in variant.queue.path
        )

    def _open_to(self, unit: Unit, choices: list[Choice], pod: Pod) -> list[Fit]:
        """Where one more member stays within the limits, beside those that are assumed."""
        fits: dict[Fit, None] = {}
        for choice in choices:
            member = unit.on(choice)
            member.pods, member.request = [pod], choice.charges[pod.profile]
            if not self._limits.check(member):
                fits[choice.fits[pod.profile]] = None
        return list(fits)
