"""A gang's places in free room: the tightest domain that fits, and the fewest domains below it."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest

from fairtide.engine.devices.rules import takes_devices
from fairtide.engine.placement.filter import Standing, copies_beyond_hold
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.topology.fewest import seats_in, tightest
from fairtide.engine.topology.room import Room, When
from fairtide.engine.topology.scopes import Kind, Scope
from fairtide.engine.topology.survey import MOST_TRIED, Survey
from fairtide.engine.topology.tree import Domain
from fairtide.engine.transaction import Plan, Transaction
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Profile

_Part = Kind | Scope


class Seating:
    """For one try. `otherwise` packs the whole unit into a domain, where counting seats fails."""

    def __init__(
        self,
        fits: FitIndex,
        transaction: Transaction,
        survey: Survey,
        standing: Standing,
        otherwise: Callable[[Plan, Domain], bool],
        *,
        soon: bool,
    ) -> None:
        self._fits, self._transaction, self._survey = fits, transaction, survey
        self._standing, self._otherwise, self._soon = standing, otherwise, soon
        self._when = When.SOON if soon else When.NOW
        self.shunned: dict[Profile, list[Node]] = {}  # for a preference, so tried second
        self._plan = Plan()
        self._choosy = False
        self._tries = 0

    def plan(self, *, counts_seats: bool) -> Plan | None:
        """Assume every pod, or none. Unless it `counts_seats`, they only choose the domain."""
        scope, plan = self._survey.scope, self._plan
        for domain, choosy in self._candidates(scope, None):
            self._tries, self._choosy = 0, choosy
            if counts_seats and self._fill(scope, domain):
                return plan
            if not self._choosy and self._otherwise(plan, domain):
                return plan
        return None

    def _room(self, kind: Kind, domain: Domain | None = None) -> Room:
        """With what holds keep, and in a domain what else keeps such a pod off a node."""
        room, pod = self._survey.room(kind, self._when, choosy=self._choosy), kind.pods[0]
        rules, by_id = self._fits.filter, self._fits.table.by_id
        for node in (by_id[id_] for hold in rules.holds.values() for id_ in hold.nodes):
            if rules.is_withheld(node, self._standing):
                fits_beyond = rules.fits_beyond_hold(pod, node)
                room.lower(node, copies_beyond_hold(node, pod.profile.items) if fits_beyond else 0)
        for node in self.shunned.get(pod.profile, ()) if self._choosy else ():
            room.lower(node, 0)
        minds = minds_neighbours(pod)
        for node in (
            domain.nodes
            if domain and (minds or pod.profile.need.plain or pod.profile.need.claims)
            else ()
        ):
            is_open = not (room.on_node[node] and (minds or takes_devices(pod, node)))
            if not is_open and rules.check(kind.pods[-1], node, self._standing, self._soon):
                room.lower(node, 0)
        return room

    def _candidates(self, scope: Scope, within: Domain | None) -> Iterator[tuple[Domain, bool]]:
        """From the preferred level to the required, and first without the nodes that it shuns."""
        kind, least = scope.all_kinds()[0], max(scope.required, within.depth if within else 0)
        depths = [least] if scope.placed else range(max(scope.preferred, least), least - 1, -1)
        choosiness = [self._choosy] if within else [True, False][not self._shuns_any(kind) :]
        count, wanted = len(kind.pods), _wanted(kind)
        tried: set[tuple[Domain, bool]] = set()
        for goal in dict.fromkeys((wanted, count)):
            for depth in depths:
                options = self._survey.options(scope, within, depth)
                options = self._survey.could_hold(scope, options, self._when)
                for choosy in choosiness if options else ():
                    for domain in self._best(kind, options, goal, wanted, choosy=choosy):
                        if (domain, choosy) not in tried:
                            tried.add((domain, choosy))
                            yield domain, choosy

    def _best(
        self, kind: Kind, options: list[Domain], goal: int, wanted: int, *, choosy: bool
    ) -> list[Domain]:
        """One that can't have all its members takes the domain that has the most of them."""
        self._choosy = choosy
        room = self._room(kind)
        if (kind.slices and kind.placed) or not self._survey.is_exact(kind):
            return nsmallest(MOST_TRIED, options, key=lambda each: (-room.below[each], each.id))
        if goal == wanted:
            return tightest(room, options, goal, MOST_TRIED)
        enough = (each for each in options if room.in_domain[each] >= goal)
        return nsmallest(MOST_TRIED, enough, key=lambda each: (-room.in_domain[each], each.id))

    def _shuns_any(self, kind: Kind) -> bool:
        fit = self._survey.fit_of(kind.pods[0])

        def is_mixed() -> bool:
            return len({any(fit.aversion(node)) for node in fit.eligibility.nodes}) > 1

        if self.shunned.get(kind.pods[0].profile):
            return True
        return self._fits.has_unlike_groups() and fit.until_reshaped(Seating, is_mixed)

    def _undo(self, keep: int) -> None:
        while len(self._plan.pods) > keep:
            self._transaction.unplace(self._plan.pods.pop())

    def _fill(self, scope: Scope, domain: Domain) -> bool:
        """Unlike parts go from the largest, or from the smallest if that takes fewer domains."""
        parts: list[_Part] = [*scope.scopes, *scope.kinds]
        if len(parts) == 1:
            return self._place_all(parts, domain, set())
        main, before = scope.all_kinds()[0], len(self._plan.pods)
        parts.sort(key=lambda part: part is not main and main not in getattr(part, "kinds", ()))
        ways = [(parts, set[Domain | Node]()), (parts[::-1], self._prospect(main, domain))]
        ways.append((parts[::-1], set()))
        spans = []
        for index, (order, near) in enumerate(ways):
            if self._place_all(order, domain, near):
                spans.append((self._span(), index))
                self._undo(before)
        return bool(spans) and self._place_all(
            ways[min(spans)[1]][0], domain, ways[min(spans)[1]][1]
        )

    def _prospect(self, kind: Kind, domain: Domain) -> set[Domain | Node]:
        """Where it would go with one slice more, which is where others could go beside it."""
        room = self._room(kind, domain)
        count = min(len(kind.pods) + room.grains[0], room.in_domain[domain])
        return self._around(seats_in(room, domain, count, self._used())) if count else set()

    def _around(self, nodes: Iterable[Node | None]) -> set[Domain | Node]:
        leaf_of, places = self._survey.tree.leaf_of, set[Domain | Node]()
        for node in set(nodes):
            if node in leaf_of:
                places.add(node)
                places.update(leaf_of[node].lineage())
        return places

    def _used(self) -> set[Domain | Node]:
        return self._around(pod.node for pod in (*self._survey.scope.placed, *self._plan.pods))

    def _span(self) -> list[int]:
        """How many domains of each level the gang has, and how many nodes."""
        depths = [getattr(place, "depth", -1) for place in self._used()]
        return [depths.count(depth) for depth in (*range(len(self._survey.levels) + 1), -1)]

    def _place_all(self, parts: list[_Part], domain: Domain, near: set[Domain | Node]) -> bool:
        before = len(self._plan.pods)
        for part in parts:
            if isinstance(part, Kind):
                is_placed = self._place_kind(part, domain, self._used() or near)
            else:
                is_placed = any(
                    self._tried(part, each) for each, _ in self._candidates(part, domain)
                )
            if not is_placed:
                self._undo(before)
                return False
        return True

    def _tried(self, scope: Scope, domain: Domain) -> bool:
        self._tries += 1
        return self._tries <= 4 * MOST_TRIED and self._fill(scope, domain)

    def _place_kind(self, kind: Kind, domain: Domain, used: set[Domain | Node]) -> bool:
        left = kind.pods
        for broken, lack in (
            kind.gaps(self._survey.tree, self._room(kind).grains) if kind.slices else ()
        ):
            is_inside = domain in broken.lineage() or broken in domain.lineage()
            narrower = max(domain, broken, key=lambda each: each.depth)
            room = self._room(kind._replace(pods=left), narrower) if left else None
            if not (room and is_inside and lack <= min(len(left), room.below[narrower])):
                return False
            if not self._assume(left[:lack], seats_in(room, narrower, lack, used)):
                return False
            left = left[lack:]
        if not left:
            return True
        room = self._room(kind._replace(pods=left), domain)
        if len(left) % room.grains[0] or room.in_domain[domain] < len(left):
            return False
        count = len(left) if kind.placed else min(_wanted(kind), room.in_domain[domain])
        return self._assume(left, seats_in(room, domain, count, used))

    def _assume(self, pods: list[Pod], seats: list[Node]) -> bool:
        rules, samples = self._fits.filter, {pod.profile: pod for pod in pods}
        eligible = {
            profile: self._survey.fit_of(pod).eligibility.nodes for profile, pod in samples.items()
        }
        for pod, node in zip(pods, seats, strict=False):
            is_plain = not (
                node.devices or node.held_for or minds_neighbours(pod) or len(samples) > 1
            )
            if not (is_plain and self._fits.shortcuts and not pod.profile.fraction) and (
                node not in eligible[pod.profile]
                or rules.check(pod, node, self._standing, self._soon)
            ):
                return False
            self._transaction.place(self._plan, pod, node)
        return True


def _wanted(kind: Kind) -> int:
    """With the members like these that an elastic gang has to spare."""
    lines = {pod.line for pod in kind.pods}
    return len(kind.pods) if kind.placed else sum(len(line.entries) for line in lines if line)
