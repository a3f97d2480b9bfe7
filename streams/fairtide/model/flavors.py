"""Flavors: which a node has, and what is counted by flavor there."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

from fairtide.model.accelerators import Accelerators
from fairtide.model.policy import Policy
from fairtide.model.quantity import BATCH_RESOURCES, PODS, unflavored

NO_FLAVOR = ""
_KEYS_THAT_DIVIDE = ("reservation", "resource_weights", "scarcity")

_T = TypeVar("_T")

accelerators_of = lru_cache(maxsize=8)(Accelerators)


class Flavors:
    """A policy's. Accelerators are counted by flavor, and other resources where it names them."""

    def __init__(self, policy: Policy) -> None:
        self.names = tuple(policy.flavors)
        self._labels = {name: each.node_labels for name, each in policy.flavors.items()}
        self._accelerators = accelerators_of(policy.nodes.accelerators)
        named = list(policy.flavored_resources()) if self.names else []
        self._named = {name for section, _, name in named if section != "nodes."}
        # Only of these does an entitlement decide anything, so a flavor alone moves no share.
        self.divided = frozenset(
            name
            for _, key, name in named
            if key in _KEYS_THAT_DIVIDE and unflavored(name) not in (PODS, *BATCH_RESOURCES)
        )

    @property
    def substance(self) -> object:
        """Equal where pods are charged alike, and the same resources are divided."""
        return self.names, self._labels, self._named, self.divided

    def of(self, labels: Mapping[str, str]) -> str:
        """The first that a node with these labels matches."""
        return next((name for name in self.names if self.matches(name, labels)), NO_FLAVOR)

    def matches(self, flavor: str, labels: Mapping[str, str]) -> bool:
        """Whether a node with these labels does, even if an earlier flavor has it."""
        return all(labels.get(label) in values for label, values in self._labels[flavor].items())

    def counted(self, amounts: Mapping[str, _T], flavor: str) -> dict[str, _T]:
        """What these amounts are too, on a node of the flavor."""
        return {
            flavored: amount
            for name, amount in (amounts.items() if flavor else ())
            if (flavored := f"{name}@{flavor}") in self._named or self._accelerators[name]
        }
