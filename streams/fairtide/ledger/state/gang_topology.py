"""What a gang's members ask of the topology together, and why that can't be met as written."""

import math
from collections import Counter
from collections.abc import Collection

from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.model.reasons import Wait
from fairtide.model.shape import TopologyRule


def rules_of(members: Collection[Profile]) -> frozenset[TopologyRule]:
    """Of those that could run."""
    profiles = (each for each in set(members) if not each.names_unknown_level)
    return frozenset(rule for each in profiles for rule in each.topology)


def topology_problem(members: Collection[Profile], minimum: int, size: int) -> Blocked | None:
    """Slices are judged once all the members are there."""
    if unknown := [
        each.blocked for each in set(members) if each.names_unknown_level and each.blocked
    ]:
        return min(unknown)
    sliced = [each for each in members if each.slice_kind[-1]]
    # A placeholder stays a member until its pod is bound.
    if sliced and max(size, sum(not each.shape.placeholder for each in members)) > minimum:
        return Blocked(
            Wait.INVALID_TOPOLOGY, "a gang with slices needs all its members as its minimum"
        )
    counts = Counter((each.slice_kind, each.shape.role) for each in sliced)
    details = [
        f"slices of {math.lcm(*(size for _, size in slices))} don't divide its {count} member"
        + "s" * (count > 1)
        + (role and f" in the role {role}")
        for ((_, _, slices), role), count in counts.items()
        if len(members) == minimum and any(count % size for _, size in slices)
    ]
    return Blocked(Wait.INVALID_TOPOLOGY, min(details)) if details else None
