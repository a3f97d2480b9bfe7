"""The reference mode: what a node costs a pod, worked out from all pods each time."""

from collections import Counter
from collections.abc import Callable

from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.preferences.terms import (
    POD_WEIGHT,
    node_wishes,
    pod_terms,
    scope_of,
    spread_rules,
    spread_weights,
    terms_toward_others,
)
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import STAYING, Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Matcher, term_matcher


def scanned_costs(ledger: Ledger, fits: FitIndex, pod: Pod) -> Callable[[Node], int]:
    """Equal to `CostIndex.costs(pod).of`."""
    shape, matches = pod.profile.shape, ledger.pods.selectors.matches
    wishes, own = node_wishes(shape), pod_terms(shape)
    weights = spread_weights(wishes.spread_keys, fits.of(pod).eligibility.nodes)
    costs: Counter[tuple[str, Domain | None]] = Counter()
    for other in ledger.pods.by_id.values():
        if (node := other.node) is None or node.event is None:
            continue
        theirs = terms_toward_others(other.profile.shape) if own else []
        for owner, terms, selected in ((pod, own, other), (other, theirs, pod)):
            for each in terms:
                if matches(term_matcher(each.term, owner.event.namespace), selected):
                    key = each.term.topology_key
                    costs[key, domain_of(node, key)] -= each.weight * POD_WEIGHT
        for rule in spread_rules(shape) if other.presence is STAYING else ():
            matcher, key = Matcher(rule.selector, (pod.event.namespace,)), rule.topology_key
            if rule.selector and matches(matcher, other) and scope_of(shape, rule).has(node.event):
                costs[key, domain_of(node, key)] += weights[key]

    def cost_of(node: Node) -> int:
        assert node.event is not None
        near = (cost for (key, at), cost in costs.items() if at and at == domain_of(node, key))
        return wishes.cost(node.event) + sum(near)

    return cost_of
