"""A pod's preferences. A malformed, unknown or oversized one is left out, and stops nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from fairtide.formats.constraints import (
    INCLUSION_POLICIES,
    Constraints,
    NodeTermFields,
    PodTermFields,
    SpreadFields,
)
from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_TERMS
from fairtide.model.shape import Part, PreferredNodes, PreferredPods, Spread

_MOST_BYTES = 32 * 1024  # of each kind, so that they never make an event too large

_Weight = Annotated[int, Meta(ge=1, le=100)]
_F = TypeVar("_F", bound=Fields)
_P = TypeVar("_P", bound=Part)
_T = TypeVar("_T")


class _WeightedNodes(Fields):
    weight: _Weight
    preference: NodeTermFields


class _WeightedPods(Fields):
    weight: _Weight
    pod_affinity_term: PodTermFields


def preferred_nodes(constraints: Constraints) -> tuple[PreferredNodes, ...]:
    """Its preferred node affinity."""
    terms = _understood(constraints.affinity.node_affinity.preferred, _WeightedNodes)
    return _within_limits(terms, lambda each: PreferredNodes(each.weight, each.preference.term()))


def preferred_pods(constraints: Constraints, *, foreign: bool) -> tuple[PreferredPods, ...]:
    """Another scheduler's pod keeps no required affinity, which draws others at a weight of 1."""
    near, apart = constraints.affinity.pod_affinity, constraints.affinity.pod_anti_affinity
    terms = [
        (sign * each.weight, each.pod_affinity_term)
        for sign, affinity in ((1, near), (-1, apart))
        for each in _understood(affinity.preferred, _WeightedPods)
    ]
    terms += [(1, term) for term in near.required if foreign]
    return _within_limits(terms, lambda each: PreferredPods(each[0], constraints.pod_term(each[1])))


def preferred_spread(constraints: Constraints) -> tuple[Spread, ...]:
    """Its `ScheduleAnyway` constraints."""
    rules = (
        rule
        for rule in _understood(constraints.raw_preferred_spread(), SpreadFields)
        if rule.topology_key
        and rule.node_affinity_policy in INCLUSION_POLICIES
        and rule.node_taints_policy in INCLUSION_POLICIES
    )
    return _within_limits(rules, constraints.spread_rule)


def _understood(raws: object, kind: type[_F]) -> Iterator[_F]:
    """Read without its unknown field, a term could select far more than was meant."""
    for raw in raws if isinstance(raws, list | tuple) else ():
        if not any(unknown_fields(raw, kind, "")):
            with suppress(InputError):
                yield read_fields(raw, kind)


def _within_limits(terms: Iterable[_T], part_of: Callable[[_T], _P]) -> tuple[_P, ...]:
    kept, room = [], _MOST_BYTES
    for part in map(part_of, terms):
        if len(encoded := msgspec.json.encode(part)) <= room:
            with suppress(msgspec.ValidationError):
                kept.append(msgspec.json.decode(encoded, type=type(part)))
                room -= len(encoded)
    return tuple(kept[:MAX_TERMS])
