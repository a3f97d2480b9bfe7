"""How many pods each preference counts in each domain.

It is the engine's cache, not the ledger's selector index: a pod that only preferences count minds
no neighbours, and so keeps its line, its backlog and its right to be a guest.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fairtide.engine.preferences.terms import POD_WEIGHT, Scope, terms_toward_others
from fairtide.ledger import Ledger
from fairtide.ledger.containers.journal import Journal
from fairtide.ledger.index.selectors import SelectorIndex
from fairtide.ledger.state.objects import STAYING, Node, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.ledger.state.selections import Domain, Matcher, term_matcher
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.shape import PreferredPods, Requirement

_FEWEST_KEPT = 1_024  # tallies, before those that nobody asks for are dropped
_FEWEST_MOVES_KEPT = 64

_Label = tuple[str, str]


class Term(NamedTuple):
    """Each pod that it counts adds the cost to the nodes of that pod's domain."""

    matcher: Matcher
    topology_key: str
    cost: int


def split_terms(terms: Iterable[PreferredPods], namespace: str) -> list[Term]:
    """`job NotIn [own]` becomes all jobs less the own, so that all jobs share the large part."""
    split = []
    for each in terms:
        matcher, last = term_matcher(each.term, namespace).without_exemption()
        key, cost = each.term.topology_key, -each.weight * POD_WEIGHT
        if last is not None:
            exempt = (*(matcher.selector or ()), Requirement(last.key, "In", last.values))
            split.append(Term(matcher._replace(selector=exempt), key, -cost))
        if matcher.selector is not None:
            split.append(Term(matcher, key, cost))
    return split


class Tally:
    """Some pods, counted by domain. With a scope, only those that stay on its nodes."""

    __slots__ = ("anchor", "by_domain", "is_asked", "matcher", "moves", "scope", "topology_key")

    def __init__(self, matcher: Matcher, topology_key: str, scope: Scope | None = None) -> None:
        self.matcher, self.topology_key, self.scope = matcher, topology_key, scope
        self.by_domain: dict[Domain, int] = {}  # no count is zero
        self.moves: Journal[Domain] | None = None  # once a cache wants to know
        self.anchor: set[_Label | None] = set()  # whom it matches has one of these labels
        self.is_asked = True  # since the last sweep

    def add(self, domain: Domain, change: int) -> None:
        """Count pods in or out."""
        if count := self.by_domain.get(domain, 0) + change:
            self.by_domain[domain] = count
        else:
            del self.by_domain[domain]
        if self.moves is not None:
            self.moves.note(domain)
            self.moves.trim(_FEWEST_MOVES_KEPT + len(self.by_domain))


class _Anchors:
    """Tallies by the rarest label that their matchers ask for, or by None."""

    def __init__(self, selectors: SelectorIndex) -> None:
        self._selectors = selectors
        self._by_label: dict[_Label | None, list[Tally]] = {}

    def add(self, tally: Tally) -> set[_Label] | None:
        tests = (test for test in tally.matcher.selector or () if test.operator == "In")
        options = [{(test.key, value) for value in test.values} for test in tests]
        anchor = min(options, key=self._commonness, default=None)
        tally.anchor = {None} if anchor is None else {*anchor}
        for label in tally.anchor:
            self._by_label.setdefault(label, []).append(tally)
        return anchor

    def _commonness(self, labels: set[_Label]) -> int:
        labelled = self._selectors.labelled
        return sum(len(labelled(*at)) + len(self._by_label.get(at, ())) for at in labels)

    def remove(self, tally: Tally) -> None:
        for label in tally.anchor:
            self._by_label[label].remove(tally)
            if not self._by_label[label]:
                del self._by_label[label]

    def matching(self, pod: Pod) -> list[Tally]:
        by_label, matches = self._by_label, self._selectors.matches
        return [
            tally
            for label in (None, *pod.event.labels.items())
            for tally in by_label.get(label, ())
            if matches(tally.matcher, pod)
        ]


class _Resident(NamedTuple):
    """A pod as it was counted."""

    event: PodEvent
    stays: bool
    counted: dict[Tally, Domain]


class Census:
    """It reads the journal of changed nodes, and only when a pod with preferences is placed."""

    def __init__(self, ledger: Ledger) -> None:
        self._table, self._selectors = ledger.nodes, ledger.pods.selectors
        self._position, self._relabels = -1, self._selectors.relabels
        self._seen: dict[Node, tuple[NodeEvent, dict[Pod, _Resident]]] = {}
        # Of the pods that a term selects.
        self._selected: dict[tuple[Matcher, str, Scope | None], Tally] = {}
        self._selecting = _Anchors(self._selectors)
        self._most_selected = _FEWEST_KEPT
        # Of the pods that have a term.
        self._owners: dict[Term, Tally] = {}
        self._term_of: dict[Tally, Term] = {}
        self._owning = _Anchors(self._selectors)
        self._terms: WeakKeyDictionary[Profile, dict[str, list[Term]]] = WeakKeyDictionary()

    def sync(self) -> None:
        """Call it before the others."""
        if self._relabels != self._selectors.relabels:
            self._relabels = self._selectors.relabels
            self._drop([t for t in self._selected.values() if t.matcher.namespace_selector])
        if len(self._selected) > self._most_selected:
            self._sweep()
        journal = self._table.changed
        if self._position != journal.end:
            changed, self._position = journal.since(self._position), journal.end
            everywhere = () if changed is not None else (*self._seen, *self._table.by_id.values())
            for node in dict.fromkeys(changed or everywhere):
                self._recount(node)

    def selected_by(self, matcher: Matcher, topology_key: str, scope: Scope | None) -> Tally:
        """The pods on nodes that the matcher chooses."""
        tally = self._selected.get(key := (matcher, topology_key, scope))
        if tally is None:
            tally = self._selected[key] = Tally(*key)
            self._start(tally)
        tally.is_asked = True
        return tally

    def selecting(self, pod: Pod) -> Iterator[tuple[Tally, int]]:
        """For each term that selects the pod, the pods on nodes that have it, and its cost."""
        return ((tally, self._term_of[tally].cost) for tally in self._owning.matching(pod))

    def _start(self, tally: Tally) -> None:
        anchor, candidates = self._selecting.add(tally), list[Pod]()
        for label in anchor or ():
            candidates += self._selectors.labelled(*label)
        for _, residents in self._seen.values() if anchor is None else ():
            candidates += residents
        for pod in candidates:
            if pod.node in self._seen and pod.node and self._selectors.matches(tally.matcher, pod):
                event, residents = self._seen[pod.node]
                _count(tally, residents[pod], pod.node, event)

    def _sweep(self) -> None:
        self._drop([tally for tally in self._selected.values() if not tally.is_asked])
        for tally in self._selected.values():
            tally.is_asked = False
        self._most_selected = _FEWEST_KEPT + 3 * len(self._selected) // 2

    def _drop(self, tallies: list[Tally]) -> None:
        for tally in tallies:
            del self._selected[tally.matcher, tally.topology_key, tally.scope]
            self._selecting.remove(tally)
        dropped = set(tallies)
        for _, residents in self._seen.values() if dropped else ():
            for resident in residents.values():
                for tally in dropped.intersection(resident.counted):
                    del resident.counted[tally]

    def _recount(self, node: Node) -> None:
        seen_as, residents = self._seen.pop(node, None) or (None, {})
        event, gone = node.event, []
        for pod, (pod_event, stays, _) in residents.items():
            is_same = pod.node is node and pod.event is pod_event and event is seen_as
            if not is_same or stays is not (pod.presence is STAYING):
                gone.append(pod)
        for pod in gone:
            self._count_out(residents.pop(pod))
        if event is not None and node.pods:
            self._seen[node] = (event, residents)
            for pod in node.pods.difference(residents):
                residents[pod] = self._count_in(pod, node, event)

    def _count_in(self, pod: Pod, node: Node, event: NodeEvent) -> _Resident:
        resident = _Resident(pod.event, pod.presence is STAYING, {})
        for tally in self._selecting.matching(pod):
            _count(tally, resident, node, event)
        shape = pod.profile.shape
        for term in self._terms_of(pod) if shape.preferred_pods or shape.pod_affinity else ():
            if term.topology_key in event.labels:
                _count(self._owners.get(term) or self._start_owners(term), resident, node, event)
        return resident

    def _count_out(self, resident: _Resident) -> None:
        for tally, domain in resident.counted.items():
            tally.add(domain, -1)
            if not tally.by_domain and tally in self._term_of:
                del self._owners[self._term_of.pop(tally)]
                self._owning.remove(tally)

    def _start_owners(self, term: Term) -> Tally:
        tally = self._owners[term] = Tally(term.matcher, term.topology_key)
        self._term_of[tally] = term
        self._owning.add(tally)
        return tally

    def _terms_of(self, pod: Pod) -> list[Term]:
        """Those with the same matcher and key are summed, so that a pod is in a tally once."""
        by_namespace, namespace = self._terms.setdefault(pod.profile, {}), pod.event.namespace
        if namespace not in by_namespace:
            costs: dict[tuple[Matcher, str], int] = {}
            for term in split_terms(terms_toward_others(pod.profile.shape), namespace):
                costs[term[:2]] = costs.get(term[:2], 0) + term.cost
            by_namespace[namespace] = [Term(*key, cost) for key, cost in costs.items() if cost]
        return by_namespace[namespace]


def _count(tally: Tally, resident: _Resident, node: Node, event: NodeEvent) -> None:
    value, scope = event.labels.get(tally.topology_key), tally.scope
    if value is not None and (scope is None or (resident.stays and scope.has(event))):
        resident.counted[tally] = domain = (node.cluster, value)
        tally.add(domain, 1)
