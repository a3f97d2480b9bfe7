"""The node for one pod of a unit: by its preferences, then for packing and for whole domains."""

from collections.abc import Iterator
from contextlib import contextmanager

from fairtide.engine.placement.filter import Standing
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.search import NodeSearch, Within
from fairtide.engine.preferences.search import PreferenceSearch
from fairtide.engine.topology.filling import Filling, is_idle
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours


def standing_of(unit: Unit) -> Standing:
    """For the node filter."""
    return Standing((unit.id, *unit.borrows), unit.rank)


class Chooser:
    """For one round. It assumes nothing."""

    def __init__(self, fits: FitIndex, ledger: Ledger) -> None:
        self.fits = fits
        self.search = NodeSearch(fits)
        self.preferences = PreferenceSearch(ledger, fits, self.search)
        self.heeds_preferences = True

    def is_withheld(self, node: Node, unit: Unit) -> bool:
        """Whether another unit's hold binds this one on the node."""
        return bool(node.held_for) and self.fits.filter.is_withheld(node, standing_of(unit))

    def fit_of(self, unit: Unit, pod: Pod) -> Fit:
        """Where one of the unit's pods may go."""
        return unit.choice.fits[pod.profile] if unit.choice else self.fits.of(pod)

    def choose(self, unit: Unit, pod: Pod, within: Within, *, soon: bool) -> Node | None:
        """The best node for one pod. With `soon`, also one that leaving pods will make room on.

        Preferences count only without `soon`, so that no pod waits or preempts for one.
        """
        if pod.profile.prefers and self.heeds_preferences and not soon:
            return self._preferred(unit, pod, within)
        node = self._best(unit, pod, within, soon=soon)
        if self.fits.table.levels and node is not None and is_idle(node):
            return self._in_a_used_domain(unit, pod, node, within)
        return node

    def _in_a_used_domain(self, unit: Unit, pod: Pod, idle: Node, within: Within) -> Node:
        """One that the pod likes no less than the idle node, in a domain that is in use."""
        fit = self.fit_of(unit, pod)
        for domain in self.fits.cache(Filling).in_use():
            if idle in domain.nodes:
                break
            nodes = domain.nodes if within is None else domain.nodes & within
            node = self._best(unit, pod, nodes, soon=False) if nodes else None
            if node is not None and fit.aversion(node) <= fit.aversion(idle):
                return node
        return idle

    def _best(self, unit: Unit, pod: Pod, within: Within, *, soon: bool) -> Node | None:
        if unit.gate is not None:
            standing = standing_of(unit)
            nodes = (self.search.best(each, pod, standing, within, soon) for each in unit.gate(pod))
            return next(filter(None, nodes), None)
        fit = unit.fit if len(unit.lines) == 1 else self.fit_of(unit, pod)
        is_plain = within is None and not minds_neighbours(pod) and self.fits.shortcuts
        if is_plain and (best := fit.best()[0]) and not best.held_for:
            return best
        return self.search.best(fit, pod, standing_of(unit), within, soon)

    def _preferred(self, unit: Unit, pod: Pod, within: Within) -> Node | None:
        standing, best = standing_of(unit), self.preferences.best
        if unit.gate is None:
            fit = unit.fit if len(unit.lines) == 1 else self.fit_of(unit, pod)
            return best(fit, pod, standing, within)
        found = filter(None, [best(each, pod, standing, within) for each in unit.gate(pod)])
        return min(found, key=self.preferences.costs(pod), default=None)

    @contextmanager
    def without_preferences(self) -> Iterator[None]:
        """For another try at a unit that they may have kept from starting."""
        before, self.heeds_preferences = self.heeds_preferences, False
        yield
        self.heeds_preferences = before
