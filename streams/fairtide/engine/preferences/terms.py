"""What a shape's preferences cost on a node. The least is best.

A cost is one integer. Each unit is larger than all that the smaller ones can add up to, so soft
taints decide first, then node affinity, then pod affinity, then spread.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from fairtide.ledger.state.objects import Node, domain_of
from fairtide.model.events import NodeEvent
from fairtide.model.matching import (
    SOFT_EFFECT,
    count_untolerated,
    is_known_node_term,
    is_known_selector,
    matches_all,
    soft_taints,
    term_selects,
    tolerates,
)
from fairtide.model.node_labels import FEATURE_LABEL_PREFIX
from fairtide.model.shape import (
    NodeAffinity,
    PreferredNodes,
    PreferredPods,
    Shape,
    Spread,
    Toleration,
)

TAINT = 1 << 120
NODE_WEIGHT = 1 << 104
POD_WEIGHT = 1 << 60
NO_DOMAIN = 1 << 56  # the node lacks a label that the pod is spread over
_REQUIRED_WEIGHT = 1  # kube-scheduler's default `hardPodAffinityWeight`
_LOG_PRECISION = 1_024


def node_terms(shape: Shape) -> tuple[PreferredNodes, ...]:
    """Those that can be evaluated. Here as below, any other is left out."""
    return tuple(each for each in shape.preferred_nodes if is_known_node_term(each.term))


def pod_terms(shape: Shape) -> list[PreferredPods]:
    """For the pod's own placement."""
    return _known(shape.preferred_pods)


def terms_toward_others(shape: Shape) -> list[PreferredPods]:
    """Those by which a pod on a node draws or repels the pods that they select."""
    required = (PreferredPods(_REQUIRED_WEIGHT, term) for term in shape.pod_affinity)
    return _known((*shape.preferred_pods, *required))


def _known(terms: Iterable[PreferredPods]) -> list[PreferredPods]:
    return [
        each
        for each in terms
        if each.weight
        and is_known_selector(each.term.selector)
        and is_known_selector(each.term.namespace_selector)
    ]


def spread_rules(shape: Shape) -> list[Spread]:
    """Its `ScheduleAnyway` constraints."""
    return [rule for rule in shape.preferred_spread if is_known_selector(rule.selector)]


class NodeWishes(NamedTuple):
    """The preferences that depend on nothing but a node's event."""

    tolerations: tuple[Toleration, ...]
    terms: tuple[PreferredNodes, ...]
    spread_keys: frozenset[str]

    def cost(self, node: NodeEvent) -> int:
        """Of the node's taints and labels."""
        cost = 0 if self.spread_keys <= node.labels.keys() else NO_DOMAIN
        if node.taints:
            cost += TAINT * count_untolerated(self.tolerations, soft_taints(node))
        for each in self.terms:
            if term_selects(each.term, node):
                cost -= each.weight * NODE_WEIGHT
        return cost


def node_wishes(shape: Shape) -> NodeWishes:
    """The shape's."""
    keys = frozenset(rule.topology_key for rule in spread_rules(shape))
    return NodeWishes(shape.tolerations, node_terms(shape), keys)


class Scope(NamedTuple):
    """The nodes whose pods count for a spread constraint."""

    keys: frozenset[str]
    labels: frozenset[tuple[str, str]]
    affinity: tuple[NodeAffinity, ...]
    tolerations: tuple[Toleration, ...] | None  # None if taints don't matter

    def has(self, node: NodeEvent) -> bool:
        """Whether the node is one of them."""
        if not (self.keys <= node.labels.keys() and self.labels <= node.labels.items()):
            return False
        for taint in node.taints if self.tolerations is not None else ():
            if taint.effect != SOFT_EFFECT and not tolerates(self.tolerations or (), taint):
                return False
        return not self.affinity or matches_all(self.affinity, node)


def scope_of(shape: Shape, rule: Spread) -> Scope:
    """By the rule's node inclusion policies."""
    selector = shape.node_selector.items() if rule.honor_node_affinity else ()
    return Scope(
        frozenset(each.topology_key for each in spread_rules(shape)),
        frozenset(label for label in selector if not label[0].startswith(FEATURE_LABEL_PREFIX)),
        shape.node_affinity if rule.honor_node_affinity else (),
        shape.tolerations if rule.honor_taints else None,
    )


def spread_weights(keys: frozenset[str], eligible: Iterable[Node]) -> dict[str, int]:
    """What a pod costs in a domain of each key: as in kube-scheduler, log(domains + 2)."""
    if len(keys) < 2:
        return dict.fromkeys(keys, 1)
    nodes = [node for node in eligible if node.event and keys <= node.event.labels.keys()]
    return {key: _log(len({domain_of(node, key) for node in nodes}) + 2) for key in keys}


@lru_cache(maxsize=256)
def _log(number: int) -> int:
    return int.bit_length(number**_LOG_PRECISION)
