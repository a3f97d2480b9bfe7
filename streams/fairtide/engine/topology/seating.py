"""A gang's places in one domain's free room, by counting seats: the fewest domains below it."""

from collections import Counter
from collections.abc import Iterable

from fairtide.engine.topology.fewest import seats_in
from fairtide.engine.topology.kinds import Kind
from fairtide.engine.topology.openings import Openings, candidates
from fairtide.engine.topology.scopes import Scope
from fairtide.engine.topology.survey import MOST_TRIED
from fairtide.engine.topology.tree import Domain
from fairtide.engine.transaction import Plan, Transaction
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours

_MOST_INNER_TRIES = 4 * MOST_TRIED

_Part = Kind | Scope
_Places = set[Domain | Node]


class Seating:
    """For one try, which adds to a plan."""

    def __init__(self, openings: Openings, transaction: Transaction, plan: Plan) -> None:
        self._openings, self._transaction, self._plan = openings, transaction, plan
        self._survey = openings.survey
        self._inner_tries = 0

    def fill(self, scope: Scope, domain: Domain) -> bool:
        """Assume every pod, or none. Unlike parts go in the order that takes the fewest domains."""
        parts: list[_Part] = [*scope.inner, *scope.kinds]
        if len(parts) == 1:
            return self._place_all(parts, domain, set())
        main = scope.main_kind
        if scope.kinds and scope.kinds[0] is main:
            parts = [main, *scope.inner, *scope.kinds[1:]]
        # The largest first; or last, with the others either where it would go or where they like.
        ways: list[tuple[list[_Part], _Places]] = [
            (parts, set()),
            (parts[::-1], self._prospect(main, domain)),
            (parts[::-1], set()),
        ]
        undo, spans = self._transaction.checkpoint(self._plan), []
        for index, (order, near) in enumerate(ways):
            if self._place_all(order, domain, near):
                spans.append((self._span(), index))
                undo()
        if not spans:
            return False
        order, near = ways[min(spans)[1]]
        self._inner_tries = 0  # or the bound could stop what has just worked
        return self._place_all(order, domain, near)

    def _prospect(self, kind: Kind, domain: Domain) -> _Places:
        """Where it would go with one slice more, which is where others could go beside it."""
        room = self._openings.room_in([domain], kind, kind.pods[0])
        count = min(len(kind.pods) + room.grains[0], room.in_domain[domain])
        return self._places(seats_in(room, domain, count, self._used())) if count else set()

    def _places(self, nodes: Iterable[Node]) -> _Places:
        distinct = set(nodes)
        return {*distinct, *self._survey.tree.around(distinct)}

    def _used(self) -> _Places:
        pods = (*self._survey.scope.placed, *self._plan.pods)
        return self._places(pod.node for pod in pods if pod.node)

    def _span(self) -> list[int]:
        """How many domains of each level the gang has, and then how many nodes."""
        of_nodes = len(self._survey.levels) + 1
        counts = Counter(p.depth if isinstance(p, Domain) else of_nodes for p in self._used())
        return [counts[depth] for depth in range(of_nodes + 1)]

    def _place_all(self, parts: list[_Part], domain: Domain, near: _Places) -> bool:
        undo = self._transaction.checkpoint(self._plan)
        for part in parts:
            if isinstance(part, Kind):
                is_placed = self._place_kind(part, domain, self._used() or near)
            else:
                is_placed = self._place_scope(part, domain)
            if not is_placed:
                undo()
                return False
        return True

    def _place_scope(self, scope: Scope, outer: Domain) -> bool:
        for domain, _ in candidates(scope, outer, [self._openings]):
            self._inner_tries += 1
            if self._inner_tries > _MOST_INNER_TRIES:
                break
            if self.fill(scope, domain):
                return True
        return False

    def _place_kind(self, kind: Kind, domain: Domain, used: _Places) -> bool:
        if (batches := kind.batches(self._survey.tree, domain)) is None:
            return False
        for pods, place, _ in batches:
            room = self._openings.room_in([place], kind, pods[0])
            if room.below[place] < len(pods):
                return False
            # An elastic gang starts on the first of the seats that all of it would take.
            count = min(len(pods) + kind.wanted - len(kind.pods), room.below[place])
            if not self._assume(kind, pods, seats_in(room, place, count, used)):
                return False
        return True

    def _assume(self, kind: Kind, pods: list[Pod], seats: list[Node]) -> bool:
        """Seats count amounts only, which is all that there is to judge of most pods."""
        samples = {pod.profile: pod for pod in pods}
        eligible = {key: self._survey.fit_of(pod).eligibility.nodes for key, pod in samples.items()}
        # The seats are those of the kind's first pod, which may be in another batch.
        are_alike = self._openings.fits.shortcuts and samples.keys() == {kind.pods[0].profile}
        for pod, node in zip(pods, seats, strict=False):
            is_plain = are_alike and not (
                node.devices or node.held_for or pod.profile.fraction or minds_neighbours(pod)
            )
            if not (
                is_plain or (node in eligible[pod.profile] and self._openings.admits(pod, node))
            ):
                return False
            self._transaction.place(self._plan, pod, node)
        return True
