"""Running counts of the pods that share a gang's name. Each change costs the same, however many."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fairtide.formats.groups import Group
from fairtide.formats.pods import Reading
from fairtide.formats.workloads.workload import Role
from fairtide.model.events import GangSpec, Phase
from fairtide.model.quantity import Amounts, Quantities, add_amounts, parse_amounts

_ANY_ROLE = "*"


class _Member(NamedTuple):
    spec: GangSpec | None
    run: str
    role: str
    owner: str
    owner_width: int  # 0 if it is unknown
    is_marked: bool
    is_live: bool
    is_present: bool  # live, or it has succeeded
    is_bound: bool
    requests: Quantities


def _member(reading: Reading) -> _Member:
    event, membership = reading.event, reading.membership
    assert event.shape is not None
    is_live = not (event.ended or event.terminating_ms)
    has_succeeded = event.phase is Phase.SUCCEEDED and not event.terminating_ms
    is_held_back = bool(reading.lineage.unseen and event.shape.blockers)
    return _Member(
        event.gang,
        event.gang_run,
        membership.role,
        event.owner,
        # A pod that waits for its owner to be seen is no reason to regroup the others.
        2**31 if is_held_back else membership.owner_width,
        membership.is_marked,
        is_live,
        is_live or has_succeeded,
        bool(event.node),
        event.shape.requests,
    )


class GangTally:
    """It is true while it has any pod."""

    def __init__(self) -> None:
        self.group: Group | None = None  # that its pods describe
        self.roles: tuple[Role, ...] = ()
        self._members: dict[str, _Member] = {}  # by uid, from the first seen
        self._live: dict[str, Reading] = {}
        self._present: Counter[tuple[str, str]] = Counter()  # by run and role
        self._bound: Counter[tuple[str, str]] = Counter()
        self._of_owner: Counter[str] = Counter()  # present members
        self._live_of_owner: dict[str, dict[str, _Member]] = {}
        self._covering: dict[str, None] = {}  # the first members, as far as `cover` needed them
        self._spare: dict[str, None] = {}  # the other present ones
        self._covered: Amounts = {}

    def __bool__(self) -> bool:
        return bool(self._members)

    @property
    def model(self) -> Reading | None:
        """The first live member, on which placeholders are modelled."""
        return next(iter(self._live.values()), None)

    def put(self, reading: Reading) -> None:
        """A member as it now is."""
        uid, member, membership = reading.event.uid, _member(reading), reading.membership
        if (known := self._members.get(uid)) != member:
            was_covering = uid in self._covering
            if known:
                self._count(uid, known, -1)
            self._members[uid] = member
            self._count(uid, member, 1)
            if was_covering and member.is_present:
                self._take_into_cover(uid)
        if not member.is_live:
            self._live.pop(uid, None)
            return
        self._live[uid] = reading
        # With markers, only some of its pods may describe it.
        if membership.group or not membership.is_marked:
            self.group = membership.group
        if (
            membership.roles
            or (reading.lineage.sizer and not self.group)
            or not membership.is_marked
        ):
            self.roles = membership.roles

    def drop(self, uid: str) -> None:
        """A member is gone."""
        self._count(uid, self._members.pop(uid), -1)
        self._live.pop(uid, None)
        if not self._members:
            self.group, self.roles = None, ()

    def _count(self, uid: str, member: _Member, sign: int) -> None:
        if not member.is_present:
            return
        for key in ((member.run, member.role), (member.run, _ANY_ROLE)):
            self._present[key] += sign
            self._bound[key] += sign * member.is_bound
        self._of_owner[member.owner] += sign
        if not self._of_owner[member.owner]:
            del self._of_owner[member.owner]
        if sign > 0:
            self._spare[uid] = None
            if member.is_live:
                self._live_of_owner.setdefault(member.owner, {})[uid] = member
            return
        self._spare.pop(uid, None)
        if uid in self._covering:
            del self._covering[uid]
            add_amounts(self._covered, parse_amounts(member.requests), -1)
        if member.is_live:
            del self._live_of_owner[member.owner][uid]
            if not self._live_of_owner[member.owner]:
                del self._live_of_owner[member.owner]

    def present(self, run: str, role: str = _ANY_ROLE) -> int:
        """How many members are live, or have succeeded."""
        return self._present[run, role]

    def bound(self, run: str, role: str = _ANY_ROLE) -> int:
        """How many of those have been bound."""
        return self._bound[run, role]

    def cover(self, resources: Amounts) -> tuple[int, Amounts]:
        """How many of the first members ask for these resources, and what all of them lack."""
        while rest := {
            name: lack
            for name, amount in resources.items()
            if (lack := amount - self._covered.get(name, 0)) > 0
        }:
            if not self._spare:
                break
            self._take_into_cover(next(iter(self._spare)))
        return len(self._covering), rest

    def _take_into_cover(self, uid: str) -> None:
        del self._spare[uid]
        self._covering[uid] = None
        add_amounts(self._covered, parse_amounts(self._members[uid].requests))

    def is_whole_for_each_owner(self, group: Group | None) -> bool:
        """Whether each owner makes a whole gang. One alone counts only if its spec says so."""
        owners = self._live_of_owner
        for owner, members in owners.items():
            member = next(iter(members.values()))
            assert member.spec is not None
            size = member.spec.size or member.spec.minimum or (group.minimum if group else 0)
            width = member.owner_width or self._of_owner[owner] * (len(owners) > 1)
            # Markers that need one member leave nothing to keep apart.
            if not (owner and member.is_marked and 1 < size <= width):
                return False
        return bool(owners)

    def marked_owners(self) -> Iterator[tuple[str, str]]:
        """The uid and owner of each live member whose markers name the gang."""
        return (
            (uid, each.owner)
            for uid, each in self._members.items()
            if each.is_marked and each.is_live
        )
