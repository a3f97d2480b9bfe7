"""Which members a gang's minimum must include, beyond their number."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping

from fairtide.ledger.state.profiles import Profile


class Quorum:
    """So many members of each kind. Kinds are roles or, where no group gives any, shapes."""

    __slots__ = ("active", "by_role", "floors", "short", "unspared")

    def __init__(self, floors: Mapping[Hashable, int], *, by_role: bool) -> None:
        self.floors, self.by_role = floors, by_role
        self.active: Counter[Hashable] = Counter()
        self.short = sum(floors.values())  # how many more members would meet every floor
        self.unspared: set[Hashable] = set()  # the kinds with none to spare, as the round began

    @classmethod
    def of_roles(cls, minimums: Mapping[str, int]) -> "Quorum":
        """As a group gives them."""
        return cls({role: count for role, count in minimums.items() if count}, by_role=True)

    @classmethod
    def of_shapes(cls, members: Collection[Profile]) -> "Quorum | None":
        """For an elastic gang: every member that isn't of its most numerous shape, as a leader."""
        counts: Counter[Hashable] = Counter(profile.member_kind for profile in members)
        most = max(counts.values(), default=0)
        floors = {kind: count for kind, count in counts.items() if count < most}
        return cls(floors, by_role=False) if floors else None

    def kind_of(self, profile: Profile) -> Hashable:
        """The key of its floor."""
        return profile.shape.role if self.by_role else profile.member_kind

    def spare(self, kind: Hashable) -> int:
        """How many active members of a kind are above its floor. Negative if it lacks some."""
        return self.active[kind] - self.floors.get(kind, 0)

    def count(self, profile: Profile, sign: int) -> None:
        """A member becomes active, or stops being so."""
        kind = self.kind_of(profile)
        if self.spare(kind) < (sign < 0):
            self.short -= sign
        self.active[kind] += sign

    def lacks(self) -> Counter[Hashable]:
        """How many more of each kind it needs."""
        return +Counter({kind: -self.spare(kind) for kind in self.floors})
