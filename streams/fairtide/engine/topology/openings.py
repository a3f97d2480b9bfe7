"""The seats that are open to a unit, and the domains to try for it in free room, from the best."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import product
from typing import NamedTuple

from fairtide.engine.devices.rules import takes_devices
from fairtide.engine.placement.filter import Standing, copies_beyond_hold
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.topology.fewest import tightest
from fairtide.engine.topology.kinds import Kind
from fairtide.engine.topology.room import Room, When
from fairtide.engine.topology.scopes import Scope
from fairtide.engine.topology.survey import MOST_TRIED, Survey
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Profile


class Openings(NamedTuple):
    """One way to count a unit's seats."""

    fits: FitIndex
    survey: Survey
    standing: Standing
    when: When
    less_liked: Mapping[Profile, list[Node]]  # by preferences
    choosy: bool = False  # nodes that its pods shun, or like less, have none

    def each_way(self) -> "list[Openings]":
        """First without the nodes that it shuns, if there are any."""
        fit = self.survey.fit_of(self.survey.scope.main_kind.pods[0])

        def is_mixed() -> bool:
            return len({any(fit.aversion(node)) for node in fit.eligibility.nodes}) > 1

        shuns_any = self.fits.has_unlike_groups() and fit.until_reshaped(Openings, is_mixed)
        is_choosy = shuns_any or any(self.less_liked.values())
        return [self._replace(choosy=True), self] if is_choosy else [self]

    def admits(self, pod: Pod, node: Node) -> bool:
        """By the node filter."""
        return not self.fits.filter.check(pod, node, self.standing, self.when is When.SOON)

    def room(self, kind: Kind) -> Room:
        """Less what others' holds keep."""
        room, pod = self.survey.room(kind, self.when, choosy=self.choosy), kind.pods[0]
        for node in self.less_liked.get(pod.profile, ()) if self.choosy else ():
            room.lower(node, 0)
        rules, by_id = self.fits.filter, self.fits.table.by_id
        for node in (by_id[id_] for hold in rules.holds.values() for id_ in hold.nodes):
            if rules.is_withheld(node, self.standing):
                fits_beyond = rules.fits_beyond_hold(pod, node)
                room.lower(node, copies_beyond_hold(node, pod.profile.items) if fits_beyond else 0)
        return room

    def room_in(self, domain: Domain, kind: Kind, pod: Pod) -> Room:
        """Also less the domain's nodes whose pods or devices keep out this unplaced pod."""
        room, minds, need = self.room(kind), minds_neighbours(pod), pod.profile.need
        for node in domain.nodes if minds or need.plain or need.claims else ():
            is_in_doubt = room.on_node[node] and (minds or takes_devices(pod, node))
            if is_in_doubt and not self.admits(pod, node):
                room.lower(node, 0)
        return room

    def ranked(self, kind: Kind, options: list[Domain], goal: int) -> list[Domain]:
        """The tightest that have all it wants; for a lesser goal, those that have the most."""
        room = self.room(kind)
        if not self.survey.is_bounded(kind):
            return nsmallest(MOST_TRIED, options, key=lambda each: (-room.below[each], each.id))
        if goal == kind.wanted:
            return tightest(room, options, goal, MOST_TRIED)
        enough = (each for each in options if room.in_domain[each] >= goal)
        return nsmallest(MOST_TRIED, enough, key=lambda each: (-room.in_domain[each], each.id))


def candidates(
    scope: Scope, outer: Domain | None, ways: Sequence[Openings]
) -> Iterator[tuple[Domain, Openings]]:
    """From the preferred level to the required: for all that it wants, and then for its minimum."""
    survey, when, kind = ways[0].survey, ways[0].when, scope.main_kind
    widest = max(scope.required, outer.depth if outer else 0)
    narrowest = widest if scope.placed else max(scope.preferred, widest)
    goals = dict.fromkeys((kind.wanted, len(kind.pods)))
    tried: set[tuple[Domain, bool]] = set()
    for goal, depth in product(goals, range(narrowest, widest - 1, -1)):
        options = survey.could_hold(scope, survey.options(scope, outer, depth), when)
        for way in ways if options else ():
            for domain in way.ranked(kind, options, goal):
                if (domain, way.choosy) not in tried:
                    tried.add((domain, way.choosy))
                    yield domain, way
