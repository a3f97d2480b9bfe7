"""Kubernetes' rules for labels, taints and ports."""

import re
from collections.abc import Iterable, Mapping

from fairtide.model.events import NodeEvent
from fairtide.model.shape import (
    HostPort,
    NodeAffinity,
    NodeTerm,
    Requirement,
    Shape,
    Taint,
    Toleration,
)

_CORDON = Taint("node.kubernetes.io/unschedulable")
_EVERY_ADDRESS = ("", "0.0.0.0")
_INTEGER = re.compile(r"[-+]?[0-9]+")


def _passes(test: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(test.key)
    match test.operator:
        case "In":
            return value in test.values
        case "NotIn":
            return value not in test.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" if value is not None and len(test.values) == 1:
            if _INTEGER.fullmatch(value) and _INTEGER.fullmatch(test.values[0]):
                above = int(value) - int(test.values[0])
                return above > 0 if test.operator == "Gt" else above < 0
    return False


def selects(selector: Iterable[Requirement] | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(_passes(test, labels) for test in selector)


def _term_matches(term: NodeTerm, node: NodeEvent) -> bool:
    return (
        bool(term.labels or term.fields)
        and selects(term.labels, node.labels)
        and selects(term.fields, {"metadata.name": node.name})
    )


def wants_node(shape: Shape, node: NodeEvent) -> bool:
    """Whether the node passes the node selector and every node affinity."""
    is_labelled = shape.node_selector.items() <= node.labels.items()
    return is_labelled and passes_affinities(shape.node_affinity, node)


def passes_affinities(affinities: Iterable[NodeAffinity], node: NodeEvent) -> bool:
    return all(any(_term_matches(term, node) for term in each.terms) for each in affinities)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("", "Equal"):
        return toleration.value == taint.value
    return toleration.operator == "Exists"


def untolerated(shape: Shape, taints: Iterable[Taint]) -> Taint | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(
            _tolerates(toleration, taint) for toleration in shape.tolerations
        ):
            return taint
    return None


def cordoned_against(shape: Shape, node: NodeEvent) -> bool:
    return node.cordoned and untolerated(shape, [_CORDON]) is not None


def ports_clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol or "TCP") == (other.port, other.protocol or "TCP") and (
        one.address == other.address
        or one.address in _EVERY_ADDRESS
        or other.address in _EVERY_ADDRESS
    )
