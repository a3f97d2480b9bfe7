"""Label selectors, node affinity and tolerations, as Kubernetes defines them."""

import re
from collections.abc import Iterable, Iterator, Mapping

from fairtide.model.errors import quoted
from fairtide.model.events import NodeEvent
from fairtide.model.shape import NodeAffinity, NodeTerm, Requirement, Shape, Taint, Toleration

SOFT_EFFECT = "PreferNoSchedule"
CORDON = Taint("node.kubernetes.io/unschedulable")

_SET_OPERATORS = frozenset({"In", "NotIn", "Exists", "DoesNotExist"})
_NODE_OPERATORS = _SET_OPERATORS | {"Gt", "Lt"}
_NAME_FIELD = "metadata.name"
HOSTNAME = "kubernetes.io/hostname"
_INTEGER = re.compile(r"[-+]?\d{1,19}", re.ASCII)


def _compares(value: str | None, requirement: Requirement) -> bool:
    texts = (value or "", *requirement.values)
    if len(texts) != 2 or not all(map(_INTEGER.fullmatch, texts)):
        return False
    left, right = map(int, texts)
    return left > right if requirement.operator == "Gt" else left < right


def _passes(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt":
            return _compares(value, requirement)
    # Only a running pod's anti-affinity gets here, and keeping away is the safe reading.
    return True


def selects(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    """Whether the labels pass every requirement."""
    return all(_passes(requirement, labels) for requirement in selector)


def term_selects(term: NodeTerm, node: NodeEvent) -> bool:
    """Whether the node matches the term."""
    return (
        bool(term.labels or term.fields)
        and selects(term.labels, node.labels)
        and selects(term.fields, {_NAME_FIELD: node.name})
    )


def wants_node(shape: Shape, node: NodeEvent) -> bool:
    """Whether the node passes the shape's node selector and node affinity."""
    is_labelled = shape.node_selector.items() <= node.labels.items()
    return is_labelled and matches_all(shape.node_affinity, node)


def matches_all(affinities: Iterable[NodeAffinity], node: NodeEvent) -> bool:
    """Whether the node matches a term of each."""
    return all(any(term_selects(term, node) for term in each.terms) for each in affinities)


def without_node_names(shape: Shape) -> Shape:
    """The shape as if it weren't pinned to nodes, or kept off them, by name."""
    affinities = []
    for affinity in shape.node_affinity:
        terms = [term for term in affinity.terms if term.labels or term.fields]
        tests = [tuple(test for test in term.labels if test.key != HOSTNAME) for term in terms]
        if all(tests):  # otherwise a term is left that any node passes
            affinities.append(NodeAffinity(tuple(map(NodeTerm, tests))))
    selector = {key: value for key, value in shape.node_selector.items() if key != HOSTNAME}
    return Shape(
        node_selector=selector, node_affinity=tuple(affinities), tolerations=shape.tolerations
    )


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    """Whether any toleration covers the taint."""
    return any(
        toleration.effect in {"", taint.effect}
        and toleration.key in {"", taint.key}
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in tolerations
    )


def soft_taints(node: NodeEvent) -> tuple[Taint, ...]:
    """In order, those that only make pods prefer other nodes."""
    return tuple(sorted(taint for taint in node.taints if taint.effect == SOFT_EFFECT))


def count_untolerated(tolerations: Iterable[Toleration], taints: Iterable[Taint]) -> int:
    """How many of the taints no toleration covers."""
    return sum(not tolerates(tolerations, taint) for taint in taints)


def repelling_taint(shape: Shape, node: NodeEvent) -> Taint | None:
    """The first taint that keeps the shape off the node."""
    for taint in node.taints:
        if taint.effect != SOFT_EFFECT and not tolerates(shape.tolerations, taint):
            return taint
    return None


def is_known_selector(selector: Iterable[Requirement] | None) -> bool:
    """Whether these rules can evaluate it on pods or namespaces."""
    return all(each.operator in _SET_OPERATORS for each in selector or ())


def is_known_node_term(term: NodeTerm) -> bool:
    """Whether these rules can evaluate it."""
    operators = {each.operator for each in (*term.labels, *term.fields)}
    return operators <= _NODE_OPERATORS and all(each.key == _NAME_FIELD for each in term.fields)


def _pod_requirements(shape: Shape) -> Iterator[Requirement]:
    for term in (*shape.pod_affinity, *shape.pod_anti_affinity):
        yield from term.selector or ()
        yield from term.namespace_selector or ()
    for spread in shape.spread:
        yield from spread.selector or ()


def unknown_constraints(shape: Shape) -> Iterator[str]:
    """What the shape asks for that these rules can't evaluate."""
    options = (o for claim in shape.claims for each in claim.requests for o in each.options)
    for affinity in (*shape.node_affinity, *(each for o in options for each in o.nodes)):
        for term in affinity.terms:
            for requirement in (*term.labels, *term.fields):
                if requirement.operator not in _NODE_OPERATORS:
                    yield f"node affinity operator {quoted(requirement.operator)}"
            yield from (f"node field {quoted(f.key)}" for f in term.fields if f.key != _NAME_FIELD)
    for requirement in _pod_requirements(shape):
        if requirement.operator not in _SET_OPERATORS:
            yield f"label selector operator {quoted(requirement.operator)}"
    for toleration in shape.tolerations:
        if toleration.operator not in {"", "Equal", "Exists"}:
            yield f"toleration operator {quoted(toleration.operator)}"
