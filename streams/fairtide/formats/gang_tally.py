"""Running counts of the pods that share a gang's name. Each change costs the same, however many."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fairtide.formats.groups import Group
from fairtide.formats.min_resources import Alike
from fairtide.formats.pods import Reading
from fairtide.formats.workloads.workload import Role
from fairtide.model.events import GangSpec, Phase
from fairtide.model.quantity import Quantities, parse_amounts

_ANY_ROLE = "*"
_Requests = tuple[str, tuple[tuple[str, str], ...]]  # with the role


class _Member(NamedTuple):
    spec: GangSpec | None
    run: str
    role: str
    owner: str
    owner_width: int  # 0 if it is unknown
    is_held_back: bool  # it waits for its owner to be seen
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
        membership.owner_width,
        is_held_back,
        membership.is_marked,
        is_live,
        is_live or has_succeeded,
        bool(event.node),
        event.shape.requests,
    )


class _Owner:
    """The present members of one controller."""

    def __init__(self) -> None:
        self.present: Counter[str] = Counter()  # by role
        self.live: dict[str, _Member] = {}
        self._width = 0  # as last known: its pods outlast it

    def count(self, uid: str, member: _Member, sign: int) -> None:
        self.present[member.role] += sign
        if sign < 0:
            self.live.pop(uid, None)
        elif member.is_live:
            self.live[uid] = member
            self._width = member.owner_width or self._width

    def is_whole(self, group: Group | None, *, has_rivals: bool) -> bool:
        """By its spec or, beside other owners, by its pods. No placeholder makes up for any."""
        member = next(iter(self.live.values()))
        assert member.spec is not None
        if member.is_held_back:
            return member.is_marked  # it is no reason to regroup the others
        seen = self.present if has_rivals else Counter()
        runs = Counter({member.role: self._width}) if self._width else seen
        # An elastic gang's owners may each have its minimum, and yet be parts of it.
        size = member.spec.size or member.spec.minimum or (group.minimum if group else 0)
        # Markers that need one member leave nothing to keep apart.
        if not (member.is_marked and 1 < size <= runs.total()):
            return False
        if group and group.resources and not has_rivals:
            return False  # its pods are judged one by one
        asked = parse_amounts(member.requests)
        return group is None or (
            runs >= Counter(group.roles)
            and all(size * asked.get(name, 0) >= least for name, least in group.resources.items())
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
        self._owners: dict[str, _Owner] = {}  # of present members
        self._live_owners = 0
        self._asking: Counter[_Requests] = Counter()  # present members
        self._unjudged: set[str] = set()  # owners, under `_judged_by`
        self._judged_by: tuple[Group | None, bool] | None = None
        self._partial: set[str] = set()  # those that make no whole gang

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
            if known:
                self._count(uid, known, -1)
            self._members[uid] = member
            self._count(uid, member, 1)
            self._prune(known)
        if not member.is_live:
            self._live.pop(uid, None)
            return
        self._live[uid] = reading
        if reading.lineage.unseen and not membership.is_marked:
            return  # it may be left from a workload that had the same name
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
        member = self._members.pop(uid)
        self._count(uid, member, -1)
        self._prune(member)
        self._live.pop(uid, None)
        if not self._members:
            self.group, self.roles = None, ()

    def _count(self, uid: str, member: _Member, sign: int) -> None:
        if not member.is_present:
            return
        for key in ((member.run, member.role), (member.run, _ANY_ROLE)):
            self._present[key] += sign
            self._bound[key] += sign * member.is_bound
        requests = (member.role, tuple(sorted(member.requests.items())))
        self._asking[requests] += sign
        if not self._asking[requests]:
            del self._asking[requests]
        owner = self._owners.get(member.owner) or self._owners.setdefault(member.owner, _Owner())
        self._live_owners -= bool(owner.live)
        owner.count(uid, member, sign)
        self._live_owners += bool(owner.live)
        self._unjudged.add(member.owner)

    def _prune(self, former: _Member | None) -> None:
        if former and (owner := self._owners.get(former.owner)) and not owner.present.total():
            del self._owners[former.owner]

    def present(self, run: str, role: str = _ANY_ROLE) -> int:
        """How many members are live, or have succeeded."""
        return self._present[run, role]

    def bound(self, run: str, role: str = _ANY_ROLE) -> int:
        """How many of those have been bound."""
        return self._bound[run, role]

    @property
    def asking(self) -> list[Alike]:
        """The present members."""
        alike = self._asking.items()
        return [Alike(role, parse_amounts(dict(asked)), count) for (role, asked), count in alike]

    def is_whole_for_each_owner(self, group: Group | None) -> bool:
        """Whether each owner makes a whole gang. One alone counts only if its spec says so."""
        has_several = self._live_owners > 1
        if self._judged_by != (group, has_several):
            self._judged_by = (group, has_several)
            self._unjudged.update(self._owners)
        while self._unjudged:
            owner = self._owners.get(uid := self._unjudged.pop())
            if owner and owner.live and not (uid and owner.is_whole(group, has_rivals=has_several)):
                self._partial.add(uid)
            else:
                self._partial.discard(uid)
        return self._live_owners > 0 and not self._partial

    def marked_owners(self) -> Iterator[tuple[str, str]]:
        """The uid and owner of each live member whose markers name the gang."""
        return (
            (uid, each.owner)
            for uid, each in self._members.items()
            if each.is_marked and each.is_live
        )
