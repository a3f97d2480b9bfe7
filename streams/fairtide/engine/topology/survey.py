"""The seats that a unit's kinds have, and its domains from the one that is nearest to enough."""

from collections.abc import Callable, Iterable
from heapq import nsmallest

from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.topology.room import Room, Rooms, Seat, When
from fairtide.engine.topology.scopes import Kind, Scope, levels_of, scope_of
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.model.matching import HOSTNAME

# Of the domains of one level, so many are tried for room, for victims or for a hold.
MOST_TRIED = 64


def is_alone(pod: Pod) -> bool:
    """Whether a host port or its own anti-affinity keeps others like it off its node."""
    return bool(pod.profile.shape.host_ports) or any(
        key == HOSTNAME and pod in selection.pods and not (exempt and pod in exempt.pods)
        for selection, exempt, key in (pod.terms.apart if pod.terms else ())
    )


class Survey:
    """For some members of a gang, until the nodes are reshaped."""

    def __init__(
        self, fits: FitIndex, gang: Gang, pods: list[Pod], fit_of: Callable[[Pod], Fit]
    ) -> None:
        self.levels = levels_of(gang, fits.table.levels if gang.topology else ())
        self.scope = scope_of(gang, pods, fits.table.levels if gang.topology else ())
        self._rooms, self.fit_of = fits.cache(Rooms), fit_of
        self.tree = self._rooms.tree(self.levels)

    def room(self, kind: Kind, when: When, *, choosy: bool = False) -> Room:
        """As for `Rooms.room`. Members that differ only in where they may go count as the first."""
        pod = kind.pods[0]
        seat = Seat(self.levels, self.fit_of(pod), when, kind.slices, is_alone(pod), choosy)
        return self._rooms.room(seat)

    def is_exact(self, kind: Kind) -> bool:
        """Whether the kind's seats are a bound for all its pods."""
        samples = {pod.profile: pod for pod in kind.pods}.values()
        return len(samples) == 1 or len(set(map(self.fit_of, samples))) == 1

    def options(self, scope: Scope, within: Domain | None, depth: int) -> Iterable[Domain]:
        """The domains of a depth that a scope could take. One that has members stays with them."""
        if scope.placed:
            anchor = scope.anchor(self.tree)
            if anchor is None or within is None:
                return [anchor] if anchor else []
            wide, narrow = sorted((anchor, within), key=lambda each: each.depth)
            return [narrow] if wide in narrow.lineage() else []
        return self.tree.by_depth[depth] if within is None else within.below(depth)

    def bound_to(self, pod: Pod) -> Domain | None:
        """The narrowest domain below a cluster that running members keep this one to."""
        inner = (each for each in self.scope.scopes if any(pod in k.pods for k in each.kinds))
        anchors = (each.anchor(self.tree) for each in (self.scope, *inner) if each.required)
        return max(filter(None, anchors), key=lambda domain: domain.depth, default=None)

    def could_hold(self, scope: Scope, domains: Iterable[Domain], when: When) -> list[Domain]:
        """Those that have seats for each kind, taken alone."""
        left = list(domains)
        for kind in scope.all_kinds():
            if self.is_exact(kind) and not (kind.slices and kind.placed):
                seats = self.room(kind, when).in_domain
                left = [domain for domain in left if seats[domain] >= len(kind.pods)]
        return left

    def nearest(self, scope: Scope, within: Domain | None) -> list[Domain]:
        """Of the required domains that could hold it when empty, those with the most seats soon."""
        options = self.could_hold(scope, self.options(scope, within, scope.required), When.EMPTY)
        seats = self.room(scope.all_kinds()[0], When.SOON).below
        return nsmallest(MOST_TRIED, options, key=lambda domain: (-seats[domain], domain.id))

    def shortfall(self, when: When) -> str:
        """In words, how near the best domain comes to the first kind that has too few seats."""
        for scope in (self.scope, *self.scope.scopes):
            depth = max(scope.required, self.scope.required)
            options = self.options(scope, None, depth)
            for kind in (*scope.all_kinds(), *self._merged(scope.all_kinds())):
                if self.is_exact(kind) and not (kind.slices and kind.placed):
                    seats = self.room(kind, when).in_domain
                    best = max(map(seats.__getitem__, options), default=0)
                    if best < len(kind.pods) and (depth or kind.slices):
                        return self._in_words(scope, depth, kind, best)
        return ""

    def _merged(self, kinds: list[Kind]) -> list[Kind]:
        """Several kinds that compete for the same seats, as one."""
        rivals: dict[Fit, list[Kind]] = {}
        for kind in kinds:
            if not is_alone(kind.pods[0]):
                rivals.setdefault(self.fit_of(kind.pods[0]), []).append(kind)
        return [
            Kind([pod for kind in each for pod in kind.pods], [], ())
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
