"""Kueue's ResourceFlavors as flavors, and its quotas by flavor as the policy's amounts.

A flavor without node labels is met by any node, so its quota is one of the plain resource.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations

from fairtide.formats.imports.draft import Draft
from fairtide.formats.imports.kueue_objects import FlavorSpec
from fairtide.formats.objects import Found
from fairtide.model.quantity import Amounts, add_amounts, is_device

ANY_NODE = ""
# It matches every node, so it must stay last when a tool sorts the keys.
_OTHER_NODES = "zz-other"

Key = tuple[str, str]  # a resource and a flavor


class FlavorTable:
    """Call `settle` once every quota's key is known."""

    def __init__(self, draft: Draft, objects: Iterable[Found]) -> None:
        self._draft = draft
        self._names: dict[str, str] = {}  # by Kueue's
        self._labels: dict[str, dict[str, str]] = {}
        self._keys: dict[Key, str] = {}  # with Kueue's first name for the flavor
        self._flavors: list[str] = []
        for found in objects:
            name, labels = found.metadata("name"), draft.spec(found, FlavorSpec).node_labels
            twin = next((each for each, its in self._labels.items() if its == labels), "")
            if twin:
                draft.note(found, f"it has the node labels of {twin}, so their quotas are added up")
            elif labels:
                twin = re.sub(r"[^\w-]", "-", name, flags=re.ASCII)[:60]
                twin += f"-{len(self._labels)}" if twin in self._labels else ""
                self._labels[twin] = labels
            self._names[name] = twin

    def key(self, user: Found, resource: str, flavor: str) -> Key:
        """Raises `InputError` for a flavor that isn't in the files."""
        if flavor not in self._names:
            raise user.error(f"its ResourceFlavor {flavor} is in none of the files; add it")
        first = self._keys.setdefault(key := (resource, self._names[flavor]), flavor)
        if first != flavor and key[1] == ANY_NODE:
            text = f"like {first}, it has no node labels, so their quotas are added up"
            self._draft.note(f"ResourceFlavor {flavor}", text)
        return key

    def settle(self) -> None:
        """List those with a quota: first those of devices, then the most particular."""
        used = {flavor for _, flavor in self._keys}
        of_devices = {flavor for resource, flavor in self._keys if is_device(resource)}
        self._flavors = sorted(
            used - {ANY_NODE}, key=lambda f: (f not in of_devices, -len(self._labels[f]), f)
        )
        for flavor in sorted(self._labels.keys() - used):
            self._draft.note(f"ResourceFlavor {flavor}", "it has no quota, and is left out")
        for flavor in self._flavors:
            values = {label: [value] for label, value in self._labels[flavor].items()}
            self._draft.section("flavors")[flavor] = {"node_labels": values}
        for first, second in combinations(self._flavors, 2):
            if self._overlap(first, second):
                text = f"a node that has the labels of {first} too counts only as {first}"
                self._draft.note(f"ResourceFlavor {second}", text)
        if self._flavors:
            self._draft.section("flavors")[_OTHER_NODES] = {}

    def _overlap(self, first: str, second: str) -> bool:
        others = self._labels[second]
        return all(
            others.get(label, value) == value for label, value in self._labels[first].items()
        )

    @property
    def resources(self) -> set[str]:
        """Those that some queue has a quota of."""
        return {resource for resource, _ in self._keys}

    def reservation(self, quotas: Mapping[Key, int]) -> Amounts:
        """That of a flavor is one of the plain resource too, so the latter is seldom named."""
        reserved: Amounts = {}
        for (resource, flavor), amount in quotas.items():
            if flavor != ANY_NODE:
                reserved[f"{resource}@{flavor}"] = amount
            if quotas.get((resource, ANY_NODE)):
                add_amounts(reserved, {resource: amount})
        return reserved

    def limit(self, path: str, most: Mapping[Key, int], *, closes_others: bool) -> Amounts:
        """With `closes_others`, flavors that have no quota here get a limit too."""
        limit: Amounts = {}
        for (resource, _), amount in most.items():
            limit[resource] = limit.get(resource, 0) + amount
        for resource, total in list(limit.items()):
            for flavor in (*self._flavors, _OTHER_NODES) if self._flavors else ():
                amount = most.get((resource, flavor), 0) + most.get((resource, ANY_NODE), 0)
                is_own = (resource, flavor) in most
                if amount >= total or not (is_own or closes_others):
                    continue
                if is_own or not self._may_serve(flavor, resource, most):
                    limit[f"{resource}@{flavor}"] = amount
                else:
                    text = f"it may use any node of {flavor}, even without its own flavors' labels"
                    self._draft.note(f"queue {path}", text)
        return limit

    def _may_serve(self, flavor: str, resource: str, most: Mapping[Key, int]) -> bool:
        """Whether it is a flavor of other resources, whose nodes may have one of these too."""
        if flavor == _OTHER_NODES or (resource, flavor) in self._keys:
            return False
        own = (each for name, each in most if name == resource and each != ANY_NODE)
        return any(self._overlap(flavor, each) for each in own)
