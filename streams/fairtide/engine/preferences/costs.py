"""What each node costs one pod, from the census."""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fairtide.engine.placement.eligibility import Eligibility
from fairtide.engine.placement.finder import FEW_NODES
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.preferences.cells import Cells
from fairtide.engine.preferences.census import Census, Term, split_terms
from fairtide.engine.preferences.ladder import Charge, Ladders, cost_on
from fairtide.engine.preferences.terms import (
    NODE_WEIGHT,
    NodeWishes,
    Scope,
    node_wishes,
    pod_terms,
    scope_of,
    spread_rules,
    spread_weights,
)
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.ledger.state.selections import Matcher
from fairtide.model.events import object_id
from fairtide.model.matching import term_selects
from fairtide.model.shape import NodeTerm

_FEW_DOMAINS = 16  # a key with no more of them divides the nodes into cells
_MOST_CELLS = 64  # ways to divide them


class _Wishes(NamedTuple):
    """A shape's preferences in one namespace and cluster, until a node is reshaped."""

    of_nodes: NodeWishes
    favourites: dict[Node, int]  # what the terms that match only a few nodes cost on those
    of_pods: list[tuple[Term, Scope | None]]
    heeds_others: bool  # other pods' terms toward it count
    cell_keys: frozenset[str]


class Costs(NamedTuple):
    """Good until a node changes."""

    wishes: _Wishes
    charges: list[Charge]  # none has an empty tally

    def of(self, node: Node) -> int:
        """Of any node that exists."""
        assert node.event is not None
        labels = self.wishes.of_nodes.cost(node.event) + self.wishes.favourites.get(node, 0)
        return labels + cost_on(node, self.charges)


class CostIndex:
    """All that the engine caches about preferences. None of it changes an answer."""

    def __init__(self, ledger: Ledger, fits: FitIndex) -> None:
        self._fits, self._census = fits, Census(ledger)
        self._start_over()

    def _start_over(self) -> None:
        self._reshaped_at = self._fits.table.reshaped.end
        self._wishes: WeakKeyDictionary[Profile, dict[tuple[str, str], _Wishes]]
        self._wishes = WeakKeyDictionary()
        self._weights: WeakKeyDictionary[Eligibility, dict[frozenset[str], dict[str, int]]]
        self._weights = WeakKeyDictionary()
        self._cells: dict[object, Cells] = {}
        self.ladders = Ladders(self._fits)

    def costs(self, pod: Pod) -> Costs:
        """As the nodes now stand."""
        if self._reshaped_at != self._fits.table.reshaped.end:
            self._start_over()
        known = self._wishes.get(pod.profile) or self._wishes.setdefault(pod.profile, {})
        wishes = known.get(place := (pod.event.cluster, pod.event.namespace))
        if wishes is None:
            wishes = known[place] = self._read(pod)
        charges, census = [], self._census
        if wishes.of_pods or wishes.heeds_others:
            census.sync()
            for (matcher, key, cost), scope in wishes.of_pods:
                if (tally := census.selected_by(matcher, key, scope)).by_domain:
                    charges.append((tally, cost))
            charges += census.selecting(pod) if wishes.heeds_others else ()
        return Costs(wishes, charges)

    def cells(self, fit: Fit, costs: Costs) -> Cells:
        """Those of the fit's nodes."""
        key = (fit.eligibility, costs.wishes.of_nodes, costs.wishes.cell_keys)
        known = self._cells.pop(key, None)
        cells = self._cells[key] = known or Cells(self._fits, *key)
        if len(self._cells) > _MOST_CELLS:
            del self._cells[next(iter(self._cells))]
        return cells

    def _read(self, pod: Pod) -> _Wishes:
        shape, namespace = pod.profile.shape, pod.event.namespace
        of_nodes, broad, favourites = node_wishes(shape), [], dict[Node, int]()
        for each in of_nodes.terms:
            if (few := self._few_nodes(each.term)) is None:
                broad.append(each)
            for node in few or ():
                favourites[node] = favourites.get(node, 0) - each.weight * NODE_WEIGHT
        own = pod_terms(shape)
        of_pods: list[tuple[Term, Scope | None]] = [(t, None) for t in split_terms(own, namespace)]
        weights = self._spread_weights(pod, of_nodes.spread_keys)
        for rule in spread_rules(shape):
            if rule.selector:  # Kubernetes counts no pod for an empty one
                key = rule.topology_key
                term = Term(Matcher(rule.selector, (namespace,)), key, weights[key])
                of_pods.append((term, scope_of(shape, rule)))
        keys = {term.topology_key for term, _ in of_pods} | {r.topology_key for r in shape.spread}
        cell_keys = frozenset(key for key in keys if len(self._fits.domains(key)) <= _FEW_DOMAINS)
        of_nodes = of_nodes._replace(terms=tuple(broad))
        return _Wishes(of_nodes, favourites, of_pods, bool(own), cell_keys)

    def _spread_weights(self, pod: Pod, keys: frozenset[str]) -> dict[str, int]:
        eligibility = self._fits.of(pod).eligibility
        known = self._weights.setdefault(eligibility, {})
        if keys not in known:
            known[keys] = spread_weights(keys, eligibility.nodes)
        return known[keys]

    def _few_nodes(self, term: NodeTerm) -> list[Node] | None:
        """The nodes that the term matches, if it names few. Jobs that name others share cells."""
        fits, options = self._fits, list[Iterable[Node | None]]()
        for test in term.labels:
            if test.operator == "In":
                labelled = [fits.labelled(test.key, value) for value in test.values]
                if sum(map(len, labelled)) <= FEW_NODES:
                    options.append(node for nodes in labelled for node in nodes)
        for test in term.fields:
            if test.operator == "In" and len(test.values) <= FEW_NODES:
                ids = [object_id(at, name) for at, _ in fits.domains("") for name in test.values]
                options.append(map(fits.table.by_id.get, ids))
        if not options:
            return None
        return [n for n in set(options[0]) if n and n.event and term_selects(term, n.event)]
