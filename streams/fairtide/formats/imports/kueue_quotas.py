"""The most that each of Kueue's ClusterQueues and Cohorts could use, by its rules for borrowing."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from fairtide.formats.imports.draft import Draft
from fairtide.formats.imports.kueue_flavors import FlavorTable, Key
from fairtide.formats.imports.kueue_objects import QuotaSpec
from fairtide.formats.objects import Found


class Holder:
    """A ClusterQueue or a Cohort. Read its figures only once the whole tree is linked."""

    def __init__(self, parent: "Holder | None") -> None:
        self.parent = parent
        self.children: list[Holder] = []
        self.nominal: Counter[Key] = Counter()
        self.borrowing_limits: Counter[Key] = Counter()  # absent where there is none
        self.lending_limits: Counter[Key] = Counter()
        if parent is not None:
            parent.children.append(self)

    def read(self, draft: Draft, found: Found, spec: QuotaSpec, flavors: FlavorTable) -> None:
        """Take in its `resourceGroups`."""
        for flavor in (each for group in spec.resource_groups for each in group.flavors):
            for quota in flavor.resources:
                nominal, borrows, lends = (
                    None if text is None else draft.amount(found, quota.name, text)
                    for text in (quota.nominal_quota, quota.borrowing_limit, quota.lending_limit)
                )
                if nominal is not None:
                    self._add(flavors.key(found, quota.name, flavor.name), nominal, borrows, lends)

    def _add(self, key: Key, nominal: int, borrows: int | None, lends: int | None) -> None:
        """Flavors of the same nodes share a key, and only some of them may have limits."""
        if borrows is None:
            self.borrowing_limits.pop(key, None)
        elif key in self.borrowing_limits or key not in self.nominal:
            self.borrowing_limits[key] += borrows
        if lends is not None or key in self.lending_limits:
            before = self.lending_limits.get(key, self.nominal[key])
            self.lending_limits[key] = before + (nominal if lends is None else lends)
        self.nominal[key] += nominal

    def subtree(self) -> Iterator["Holder"]:
        """Itself first."""
        yield self
        for child in self.children:
            yield from child.subtree()

    @cached_property
    def total(self) -> Counter[Key]:
        """The nominal quotas of its subtree."""
        total: Counter[Key] = Counter()
        for each in self.subtree():
            total.update(each.nominal)
        return total

    @cached_property
    def _shared(self) -> dict[Key, int]:
        """Its own quota, and what its children lend."""
        return {
            key: self.nominal[key] + sum(c._shared.get(key, 0) - c.kept(key) for c in self.children)
            for key in self.total
        }

    def kept(self, key: Key) -> int:
        """What it lends to nobody."""
        shared = self._shared.get(key, 0)
        return max(0, shared - self.lending_limits.get(key, shared))

    def _available(self, key: Key) -> int:
        shared = self._shared.get(key, 0)
        if self.parent is None:
            return shared
        most = self.kept(key) + self.parent._available(key)
        return min(most, shared + self.borrowing_limits.get(key, most))

    def most(self) -> dict[Key, int]:
        """While all others are idle."""
        return {k: self._available(k) + total - self._shared[k] for k, total in self.total.items()}

    def keeps_from_several(self) -> bool:
        """Whether it withholds quota from two or more queues, which limits can do only for each."""
        root = self
        while root.parent is not None:
            root = root.parent
        others = sum(not each.children for each in root.subtree())
        others -= sum(not each.children for each in self.subtree())
        return others > 1 and any(map(self.kept, self.lending_limits))
