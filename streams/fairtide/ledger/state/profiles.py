"""A profile: a shape as the policy reads it, worked out once for all the pods that share it."""

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

from fairtide.model.accelerators import Accelerators
from fairtide.model.flavors import Flavors, accelerators_of
from fairtide.model.matching import unknown_constraints
from fairtide.model.policy import ClassPolicy, Policy
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    CPU,
    MEMORY,
    PODS,
    Amounts,
    format_amounts,
    parse_amounts,
)
from fairtide.model.reasons import PRODUCER_REASONS, Wait
from fairtide.model.shape import Shape

# Subtracted from a revocable pod's priority, it ranks the pod below every ordinary one.
_REVOCABLE_HANDICAP = 2**33
_UNLISTED_CLASS = ClassPolicy()
_NO_FLAVORS: "Mapping[str, Profile]" = {}


class Blocked(NamedTuple):
    """Why pods wait."""

    reason: Wait
    detail: str = ""


def is_revocable_rank(rank: int) -> bool:
    """Whether a rank is that of revocable pods."""
    return rank < -(2**32)


def _blocked(shape: Shape) -> Blocked | None:
    for blocker in shape.blockers:
        if blocker.reason in PRODUCER_REASONS:
            return Blocked(Wait(blocker.reason), blocker.detail)
        return Blocked(Wait.UNSUPPORTED, f"{blocker.reason} {blocker.detail}".strip())
    unknown = next(unknown_constraints(shape), None)
    return None if unknown is None else Blocked(Wait.UNSUPPORTED, unknown)


class Profile:
    """Immutable, and compared by identity: the ledger keeps one for each distinct shape."""

    __slots__ = (
        "__weakref__",
        "accelerators",
        "blocked",
        "class_key",
        "class_policy",
        "flavored",
        "has_terms",
        "items",
        "member_kind",
        "negated_items",
        "priority",
        "quantities",
        "rank",
        "request",
        "revocable",
        "shape",
        "size",
    )

    def __init__(self, shape: Shape, policy: Policy, flavors: Flavors) -> None:
        self.shape = shape
        accelerators = accelerators_of(policy.nodes.accelerators)
        named = parse_amounts(shape.requests)
        named.pop(PODS, None)
        self.quantities = format_amounts(named)
        self.request: Amounts = {name: amount for name, amount in named.items() if amount}
        self.request[PODS] = 1
        self.items = tuple(self.request.items())
        self.negated_items = tuple((name, -amount) for name, amount in self.items)
        self.size = packing_size(self.request, accelerators)
        self.revocable = any(name in named for name in BATCH_RESOURCES)
        self.class_policy = policy.priority_classes.get(shape.priority_class, _UNLISTED_CLASS)
        listed_priority = self.class_policy.priority
        self.priority = shape.priority if listed_priority is None else listed_priority
        self.rank = self.priority - _REVOCABLE_HANDICAP * self.revocable
        self.accelerators = tuple(r for r in self.request if accelerators[r])
        self.class_key = (self.priority, shape.priority_class, self.accelerators)
        self.has_terms = bool(shape.pod_affinity or shape.pod_anti_affinity or shape.spread)
        self.blocked = _blocked(shape)
        # Unlike its shape, this stays the same behind a gate or with a volume of its own.
        self.member_kind = (
            tuple(sorted(self.items)),
            shape.role,
            tuple(sorted(shape.node_selector.items())),
        )
        self.flavored: Mapping[str, Profile] = _NO_FLAVORS  # where it is charged more
        if flavors.names:
            counted = {name: flavors.counted(self.request, name) for name in flavors.names}
            self.flavored = {name: self._with(more) for name, more in counted.items() if more}

    def on(self, flavor: str) -> "Profile":
        """As its queue is charged for it on a node of the flavor."""
        return self.flavored.get(flavor, self)

    def _with(self, flavored: Amounts) -> "Profile":
        charge = copy(self)
        charge.request = self.request | flavored
        charge.items = tuple(charge.request.items())
        charge.negated_items = tuple((name, -amount) for name, amount in charge.items)
        # As with an accelerator, what a queue borrows elsewhere voids no claim to a flavor.
        charge.accelerators = (*self.accelerators, *flavored)
        charge.class_key = (*self.class_key[:2], charge.accelerators)
        return charge


def packing_size(amounts: Amounts, accelerators: Accelerators) -> tuple[int, int, int]:
    """Accelerators, CPU and memory, none below zero: the order in which tightness is judged."""
    devices = 0
    for name in amounts:
        if accelerators[name] and (count := amounts[name]) > 0:
            devices += count
    cpu, memory = amounts.get(CPU, 0), amounts.get(MEMORY, 0)
    return devices, max(0, cpu), max(0, memory)
