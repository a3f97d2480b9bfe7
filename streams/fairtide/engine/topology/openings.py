"""The seats that are open to a unit, and the domains to try for it in free room, from the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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

_ROOMIEST_TRIED = 8


class Openings(NamedTuple):
    """One way to count a unit's seats."""

    fits: FitIndex
    survey: Survey
    standing: Standing
    when: When
    less_liked: Mapping[Profile, list[Node]] = {}  # by preferences; these have no seats
    shunning: frozenset[Profile] = frozenset()  # nor have the nodes that these pods shun

    @property
    def choosy(self) -> bool:
        """Whether it leaves out nodes that would do."""
        return bool(self.less_liked or self.shunning)

    def admits(self, pod: Pod, node: Node) -> bool:
        """By the node filter."""
        return not self.fits.filter.check(pod, node, self.standing, self.when is When.SOON)

    def room(self, kind: Kind) -> Room:
        """Less what others' holds keep."""
        pod = kind.pods[0]
        room = self.survey.room(kind, self.when, choosy=pod.profile in self.shunning)
        for node in self.less_liked.get(pod.profile, ()):
            room.lower(node, 0)
        rules, by_id = self.fits.filter, self.fits.table.by_id
        for node in (by_id[id_] for hold in rules.holds.values() for id_ in hold.nodes):
            if rules.is_withheld(node, self.standing):
                fits_beyond = rules.fits_beyond_hold(pod, node)
                room.lower(node, copies_beyond_hold(node, pod.profile.items) if fits_beyond else 0)
        return room

    def room_in(self, domains: Iterable[Domain], kind: Kind, pod: Pod) -> Room:
        """Also less the domains' nodes whose pods or devices keep out this unplaced pod."""
        room, minds, need = self.room(kind), minds_neighbours(pod), pod.profile.need
        nodes = (node for domain in domains for node in domain.nodes)
        for node in nodes if minds or need.plain or need.claims else ():
            is_in_doubt = room.on_node[node] and (minds or takes_devices(pod, node))
            if is_in_doubt and not self.admits(pod, node):
                room.lower(node, 0)
        return room

    def surest_room(self, kind: Kind) -> Room:
        """Less every node that is closed to all of the kind, wherever the others go."""
        pod, shape = kind.pods[0], kind.pods[0].profile.shape
        if shape.pod_affinity or shape.spread or any(p.line is not pod.line for p in kind.pods):
            return self.room(kind)
        return self.room_in(self.survey.tree.by_depth[0], kind, pod)

    def ranked(self, kind: Kind, options: list[Domain], goal: int) -> Iterator[Domain]:
        """From the best. It goes on only once those before have failed, and may repeat them."""
        yield from (first := self._best(self.room(kind), kind, options, goal))
        if len(first) == MOST_TRIED < len(options):
            # Seats count only amounts, so the tightest may all be closed, or too tight.
            left = list(set(options).difference(first))
            room = self.room_in(left, kind, kind.pods[0])
            roomiest = _roomiest(room, left, _ROOMIEST_TRIED)
            yield from self._best(room, kind, left, goal) + roomiest

    def _best(self, room: Room, kind: Kind, options: list[Domain], goal: int) -> list[Domain]:
        """The tightest that have all it wants; for a lesser goal, those that have the most."""
        if not self.survey.is_bounded(kind):
            return _roomiest(room, options, MOST_TRIED)
        if goal == kind.wanted:
            return tightest(room, options, goal, MOST_TRIED)
        enough = (each for each in options if room.in_domain[each] >= goal)
        return nsmallest(MOST_TRIED, enough, key=lambda each: (-room.in_domain[each], each.id))


def _roomiest(room: Room, domains: list[Domain], most: int) -> list[Domain]:
    return nsmallest(most, domains, key=lambda each: (-room.below[each], each.id))


def candidates(
    scope: Scope, outer: Domain | None, ways: Sequence[Openings]
) -> Iterator[tuple[Domain, Openings]]:
    """From the preferred level to the required: for all that it wants, and then for its minimum."""
    survey, when, kind = ways[0].survey, ways[0].when, scope.main_kind
    widest = max(scope.required, outer.depth if outer else 0)
    narrowest = widest if scope.placed else max(scope.preferred, widest)
    goals = dict.fromkeys((kind.wanted, len(kind.pods)))
    tried: set[tuple[Domain, int]] = set()
    for goal, depth in product(goals, range(narrowest, widest - 1, -1)):
        options = survey.could_hold(scope, survey.options(scope, outer, depth), when)
        for index, way in enumerate(ways if options else ()):
            for domain in way.ranked(kind, options, goal):
                if (domain, index) not in tried:
                    tried.add((domain, index))
                    yield domain, way
