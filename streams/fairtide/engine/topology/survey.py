"""The seats that a unit's kinds have, and its domains from the one that is nearest to enough."""

from collections.abc import Callable, Iterable, Set
from heapq import nsmallest

from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.topology.kinds import Kind
from fairtide.engine.topology.room import Room, Rooms, Seat, When
from fairtide.engine.topology.scopes import Scope, scope_of
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Gang, Node, Pod

# Of the domains of one level, so many are tried for room, for victims or for a hold.
MOST_TRIED = 64

# Sorts sets of nodes by what it would take to make room there for so many such pods.
Price = Callable[[Pod, int, Set[Node]], tuple[int, ...]]


def no_price(pod: Pod, count: int, nodes: Set[Node]) -> tuple[int, ...]:
    """For a caller that makes no room. It sorts after a domain that needs none."""
    return (0,)


class Survey:
    """For some members of a gang, until the nodes are reshaped."""

    def __init__(
        self, fits: FitIndex, gang: Gang, pods: list[Pod], fit_of: Callable[[Pod], Fit]
    ) -> None:
        listed = fits.table.levels if gang.topology else ()
        # A uniform label is one more level, above the others.
        self.levels = (gang.uniform_label, *listed) if gang.uniform_label else listed
        self.scope = scope_of(gang, pods, self.levels)
        self.fits, self._rooms, self.fit_of = fits, fits.cache(Rooms), fit_of
        self.tree = self._rooms.tree(self.levels)

    def room(self, kind: Kind, when: When, *, choosy: bool = False) -> Room:
        """As for `Rooms.room`. Members that differ only in where they may go count as the first."""
        seat = Seat(self.levels, self.fit_of(kind.pods[0]), when, kind.slices, kind.alone, choosy)
        return self._rooms.room(seat)

    def is_exact(self, kind: Kind) -> bool:
        """Whether all the kind's pods have the same seats."""
        samples = {pod.profile: pod for pod in kind.pods}.values()
        return len(samples) == 1 or len(set(map(self.fit_of, samples))) == 1

    def is_bounded(self, kind: Kind) -> bool:
        """Whether a domain with too few seats for the kind can't hold it."""
        return self.is_exact(kind) and not kind.mends_slices

    def options(self, scope: Scope, outer: Domain | None, depth: int) -> Iterable[Domain]:
        """The domains of a depth that a scope could take. One that has members stays with them."""
        if scope.placed:
            anchor = scope.anchor(self.tree)
            home = anchor.overlap(outer) if anchor and outer else anchor
            return [home] if home else []
        if outer is not None:
            return outer.below(depth)
        return [domain for domain in self.tree.by_depth[depth] if domain.is_labelled]

    def bound_to(self, pod: Pod) -> Domain | None:
        """The narrowest domain below a cluster that running members keep this one to."""
        inner = (each for each in self.scope.inner if any(pod in k.pods for k in each.kinds))
        anchors = (each.anchor(self.tree) for each in (self.scope, *inner) if each.required)
        return max(filter(None, anchors), key=lambda domain: domain.depth, default=None)

    def could_hold(self, scope: Scope, domains: Iterable[Domain], when: When) -> list[Domain]:
        """Those that have seats for each kind, taken alone."""
        left = list(domains)
        for kind in scope.all_kinds():
            if self.is_bounded(kind):
                seats = self.room(kind, when).in_domain
                left = [domain for domain in left if seats[domain] >= len(kind.pods)]
        return left

    def depth_with_room(self) -> int:
        """The narrowest preferred depth at which a domain has seats for it now, or else 0."""
        scope = self.scope
        for depth in scope.preferred_depths:
            if self.could_hold(scope, self.options(scope, None, depth), When.NOW):
                return depth
        return 0

    def nearest(self, scope: Scope, domains: Iterable[Domain], price: Price) -> list[Domain]:
        """Of those that could hold it when empty: the tightest with seats, then the cheapest."""
        kind, options = scope.main_kind, self.could_hold(scope, domains, When.EMPTY)
        if len(options) < 2:
            return options
        seats, count = self.room(kind, When.SOON).below, len(kind.pods)

        def distance(domain: Domain) -> tuple[object, ...]:
            cost = () if seats[domain] >= count else price(kind.pods[0], count, domain.nodes)
            return cost, abs(seats[domain] - count), domain.id

        return nsmallest(MOST_TRIED, options, key=distance)

    def of_depth(self, depth: int, price: Price) -> list[Domain]:
        """The `nearest` for the whole gang."""
        return self.nearest(self.scope, self.options(self.scope, None, depth), price)

    def required(self, price: Price) -> list[Domain]:
        """Those of the whole gang's required level."""
        return self.of_depth(self.scope.required, price)

    def shortfall(self, room_of: Callable[[Kind], Room]) -> str:
        """In words, how near the best domain comes to the first kind that has too few seats."""
        for scope in (self.scope, *self.scope.inner):
            depth = max(scope.required, self.scope.required)
            options = self.options(scope, None, depth)
            for kind in (*scope.all_kinds(), *self._merged(scope.all_kinds())):
                if self.is_bounded(kind):
                    seats = room_of(kind).in_domain
                    best = max(map(seats.__getitem__, options), default=0)
                    if best < len(kind.pods) and (depth or kind.slices):
                        return self._in_words(scope, depth, kind, best)
        return ""

    def _merged(self, kinds: list[Kind]) -> list[Kind]:
        """Several kinds that compete for the same seats, as one."""
        rivals: dict[Fit, list[Kind]] = {}
        for kind in kinds:
            if not kind.alone:
                rivals.setdefault(self.fit_of(kind.pods[0]), []).append(kind)
        return [
            Kind([pod for kind in each for pod in kind.pods], [], (), alone=False)
            for each in rivals.values()
            if len(each) > 1
        ]

    def _in_words(self, scope: Scope, depth: int, kind: Kind, seats: int) -> str:
        whose = "its" if scope.placed else "the best"
        place = f"{whose} {self.levels[depth - 1]} has" if depth else "the nodes have"
        roles = {pod.profile.shape.role for pod in kind.pods}
        role = roles.pop() if len(roles) == 1 and len(self.scope.all_kinds()) > 1 else ""
        slices = " and ".join(f"{size} to a {self.levels[at - 1]}" for at, size in kind.slices)
        return (
            f"{place} room for {seats} of {len(kind.pods)}"
            + (role and f" in the role {role}")
            + (slices and f", in slices of {slices}")
        )
