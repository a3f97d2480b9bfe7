"""A profile: a shape as the policy reads it, worked out once for all the pods that share it."""

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

from fairtide.ledger.state.needs import need_of
from fairtide.model.accelerators import Accelerators
from fairtide.model.flavors import NO_FLAVOR, Flavors, accelerators_of
from fairtide.model.matching import unknown_constraints
from fairtide.model.policy import ClassPolicy, NodePolicy, Policy
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    CPU,
    MEMORY,
    PODS,
    WHOLE_DEVICE,
    Amounts,
    format_amounts,
    in_whole_devices,
    is_device,
    parse_amounts,
)
from fairtide.model.queue_aliases import KUEUE_CLASS_PREFIX
from fairtide.model.reasons import PRODUCER_REASONS, Wait
from fairtide.model.shape import Shape, TopologyRule

# Subtracted from a revocable pod's priority, it ranks the pod below every ordinary one.
_REVOCABLE_HANDICAP = 2**33
_MOST_DETAIL_CHARACTERS = 1_000
_UNLISTED_CLASS = ClassPolicy()
_NO_FLAVORS: "Mapping[str, Profile]" = {}


class Blocked(NamedTuple):
    """Why pods wait."""

    reason: Wait
    detail: str = ""


def is_revocable_rank(rank: int) -> bool:
    """Whether a rank is that of revocable pods."""
    return rank < -(2**32)


def _topology(shape: Shape, policy: Policy) -> tuple[TopologyRule, ...]:
    """A preference that was written for Kueue holds no pod back in a pool without levels."""
    if policy.topology.levels or not shape.topology:
        return shape.topology
    return tuple(rule for rule in shape.topology if not (rule.preferred and rule.members))


def _blocked(shape: Shape, policy: Policy) -> Blocked | None:
    for blocker in shape.blockers:
        if blocker.reason in PRODUCER_REASONS:
            return Blocked(Wait(blocker.reason), blocker.detail)
        return Blocked(Wait.UNSUPPORTED, f"{blocker.reason} {blocker.detail}".strip())
    for rule in _topology(shape, policy):
        if rule.level not in policy.topology.levels:
            listed = ", ".join(policy.topology.levels) or "none"
            detail = f"the policy's topology.levels don't include {rule.level}; they are: {listed}"
            return Blocked(Wait.INVALID_TOPOLOGY, detail[:_MOST_DETAIL_CHARACTERS])
    if len({rule.members for rule in shape.topology} - {""}) > 1:
        return Blocked(Wait.UNSUPPORTED, "topology rules for more than one set of members")
    unknown = next(unknown_constraints(shape), None)
    return None if unknown is None else Blocked(Wait.UNSUPPORTED, unknown)


def _add_claimed(amounts: Amounts, shape: Shape, policy: NodePolicy) -> Amounts:
    """Add the least that claims take. Returns the totals for which the queue is charged more."""
    most = dict(amounts)
    for each in shape.claimed:
        name = policy.resource_of(each.device_class, each.extended_resource)
        amounts[name] = amounts.get(name, 0) + each.least
        most[name] = most.get(name, 0) + each.most
    return {name: amount for name, amount in most.items() if amount > amounts[name]}


class Profile:
    """Immutable, and compared by identity: the ledger keeps one for each distinct shape."""

    __slots__ = (
        "__weakref__",
        "accelerators",
        "blocked",
        "class_key",
        "class_name",
        "class_policy",
        "flavored",
        "fraction",
        "has_part",
        "has_terms",
        "is_particular",
        "items",
        "member_kind",
        "mix_key",
        "names_unknown_level",
        "need",
        "numbered",
        "prefers",
        "priority",
        "quantities",
        "rank",
        "request",
        "revocable",
        "shape",
        "size",
        "slice_kind",
        "topology",
        "topology_scope",
    )

    def __init__(self, shape: Shape, policy: Policy, flavors: Flavors) -> None:
        self.shape = shape
        accelerators = accelerators_of(policy.nodes.accelerators)
        named = parse_amounts(shape.requests)
        named.pop(PODS, None)
        # Only of its first accelerator can it take a part, or be told which.
        first = next((r for r in named if accelerators[r] and named[r] and is_device(r)), "")
        self.numbered = first
        self.fraction = named[first] if first and named[first] < WHOLE_DEVICE else 0
        named = in_whole_devices(named) | ({first: self.fraction} if self.fraction else {})
        plain = tuple([(r, amount) for r, amount in named.items() if amount and is_device(r)])
        self.need = need_of(shape.claims, plain)
        surcharge = _add_claimed(named, shape, policy.nodes) if shape.claimed else {}
        # Where such a pod is, amounts don't tell how many devices are wholly free.
        self.has_part = bool(self.fraction) or any(c.least % WHOLE_DEVICE for c in shape.claimed)
        self.quantities = format_amounts(named | surcharge)
        self.request: Amounts = {name: amount for name, amount in named.items() if amount}
        if not (shape.foreign and shape.placeholder):
            self.request[PODS] = 1
        self.items = tuple(self.request.items())
        self.size = packing_size(self.request, accelerators)
        self.revocable = any(name in named for name in BATCH_RESOURCES)
        self.class_policy = policy.priority_classes.get(shape.priority_class, _UNLISTED_CLASS)
        listed_priority = self.class_policy.priority
        self.priority = shape.priority if listed_priority is None else listed_priority
        self.rank = self.priority - _REVOCABLE_HANDICAP * self.revocable
        self.accelerators = tuple(r for r in self.request if accelerators[r])
        name, listed = shape.priority_class, policy.priority_classes
        is_kueues_alone = name.startswith(KUEUE_CLASS_PREFIX) and name not in listed
        self.class_name = "" if is_kueues_alone else name  # as queues admit it
        self.class_key = (self.priority, shape.priority_class, self.accelerators)
        self.has_terms = bool(shape.pod_affinity or shape.pod_anti_affinity or shape.spread)
        self.prefers = bool(shape.preferred_nodes or shape.preferred_pods or shape.preferred_spread)
        # Room doesn't tell whether it can start: it has rivals, or may be charged more.
        self.is_particular = bool(
            shape.host_ports
            or shape.attachments
            or shape.exclusive_volumes
            or self.need.has_shared_claims
            or surcharge
        )
        self.mix_key = ""  # the mix fills it in
        self.blocked = _blocked(shape, policy)
        # Unlike its shape, this stays the same behind a gate or with a volume of its own.
        self.member_kind = (
            tuple(sorted(self.items)),
            shape.role,
            tuple(sorted(shape.node_selector.items())),
        )
        self.topology = _topology(shape, policy)
        self.names_unknown_level = any(r.level not in policy.topology.levels for r in self.topology)
        self.topology_scope = min((r.members for r in self.topology if r.members), default="")
        slices = frozenset((r.level, r.slice_size) for r in shape.topology if r.slice_size > 1)
        # A role is sliced as one, though a pod may ask for more than its placeholder did.
        sliced_with = shape.role if slices and shape.role else self.member_kind
        self.slice_kind = (sliced_with, self.topology_scope, slices)
        self.flavored: Mapping[str, Profile] = _NO_FLAVORS  # where it is charged more
        if flavors.names or surcharge:
            most = self.request | surcharge
            counted = {name: flavors.counted(most, name) for name in (*flavors.names, NO_FLAVOR)}
            self.flavored = {
                name: self._with(surcharge, more, accelerators)
                for name, more in counted.items()
                if more or surcharge
            }

    def on(self, flavor: str) -> "Profile":
        """As its queue is charged for it on a node of the flavor."""
        return self.flavored.get(flavor, self)

    def _with(self, surcharge: Amounts, flavored: Amounts, accelerators: Accelerators) -> "Profile":
        charge = copy(self)
        charge.request = self.request | surcharge | flavored
        charge.items = tuple(charge.request.items())
        # As with an accelerator, what a queue borrows elsewhere voids no claim to a flavor.
        charge.accelerators = (*(r for r in charge.request if accelerators[r]), *flavored)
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
