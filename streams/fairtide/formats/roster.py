"""What follows from a gang's pods together: its group, its placeholders, and its runs."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.claim_users import placeholders_uid
from fairtide.formats.gang_tally import GangTally
from fairtide.formats.groups import Group
from fairtide.formats.metadata import Origin
from fairtide.formats.min_resources import cover
from fairtide.formats.placeholders import REST, in_pieces, placeholder_for
from fairtide.formats.pods import Reading
from fairtide.formats.references import References
from fairtide.formats.workloads.workload import Role
from fairtide.model.events import GroupEvent, PodEvent
from fairtide.model.limits import MAX_GANG_SIZE
from fairtide.model.shape import digest_of

_Key = tuple[str, str]  # a gang's namespace and name
_MOST_MODELS = 8  # of one role: the pieces of `minResources` differ by rounding


class Regrouped(NamedTuple):
    """A pod whose event is to be sent again, with another `gang_run`."""

    uid: str
    run: str


class _Gang:
    """A gang's name, and what has been said for it."""

    def __init__(self) -> None:
        self.tally = GangTally()
        self.is_split = False  # into a gang for each owner
        self.group: GroupEvent | None = None
        self.placeholders: dict[tuple[str, str], list[PodEvent]] = {}  # by run and role; unnamed
        self.models: dict[str, list[tuple[Role, PodEvent]]] = {}  # a cache, by the role's name
        self.modelled_on: Reading | None = None

    def model_on(self, member: Reading) -> None:
        """A like member keeps the last one's models, or each that went would renew them all."""
        before, self.modelled_on = self.modelled_on, member
        if before is None or before is member:
            return
        if before.event.uid == member.event.uid or _terms(before.event) != _terms(member.event):
            self.models = {}


def _terms(event: PodEvent) -> tuple[object, ...]:
    """What a placeholder must share with its gang's members."""
    shape = event.shape
    assert shape is not None
    limit = shape.time_limit_seconds
    queue = event.queue, event.queue_alias
    return queue, event.gang, event.gang_run, shape.priority, shape.priority_class, limit


class Roster:
    """Tell it of a pod or `PodGroup`, then `settle`, and send what that gives before the pod."""

    def __init__(self, origin: Origin, references: References) -> None:
        self._origin = origin
        self._references = references
        self._gangs: dict[_Key, _Gang] = {}
        self._key_of: dict[str, _Key] = {}  # by pod uid
        self._changed: dict[_Key, None] = {}

    def put(self, reading: Reading) -> None:
        """A pod as it now is."""
        event = reading.event
        key = (event.namespace, event.gang.name) if event.gang else None
        if self._key_of.get(event.uid) != key:
            self.drop(event.uid)
        if key is not None:
            self._key_of[event.uid] = key
            self._touch(key).tally.put(reading)

    def drop(self, uid: str) -> None:
        """A pod is gone."""
        if key := self._key_of.pop(uid, None):
            self._touch(key).tally.drop(uid)

    def note_group(self, namespace: str, name: str) -> None:
        """The `PodGroup` of that name, among the references, has changed."""
        self._touch((namespace, name))

    def remodel(self, namespace: str, name: str) -> None:
        """A claim that the gang's placeholders name has changed."""
        if (namespace, name) in self._gangs:
            self._touch((namespace, name)).models = {}

    def _touch(self, key: _Key) -> _Gang:
        self._changed[key] = None
        return self._gangs.get(key) or self._gangs.setdefault(key, _Gang())

    def with_run(self, event: PodEvent) -> PodEvent:
        """The event of a pod that has been put, once settled."""
        key = self._key_of.get(event.uid)
        is_split = key is not None and self._gangs[key].is_split
        return replace(event, gang_run=event.owner) if is_split and not event.gang_run else event

    def settle(self) -> Iterator[GroupEvent | PodEvent | Regrouped]:
        """What has changed. A group or placeholder that is no more comes as `deleted`."""
        changed, self._changed = self._changed, {}
        for key in changed:
            gang = self._gangs[key]
            group = gang.tally.group or self._references.groups.get(key)
            if group and group.unsupported:  # it counts as absent, so that its pods wait
                group = None
            yield from self._split(gang, group)
            wanted: dict[tuple[str, str], list[PodEvent]] = {}
            if (member := gang.tally.model) and self._has_placeholders and not gang.is_split:
                gang.model_on(member)
                wanted = self._for_roles(gang, member, group)
                if group and group.resources and not wanted:
                    group, wanted = self._for_resources(gang, member, group)
            yield from self._say_group(key, gang, group)
            yield from self._say_placeholders(gang, wanted)
            if not gang.tally:
                self._references.users.expect_none(placeholders_uid(*key))
            if not gang.tally and gang.group is None:
                del self._gangs[key]

    @property
    def _has_placeholders(self) -> bool:
        return not (self._origin.jobs or self._origin.for_first_release)

    def _split(self, gang: _Gang, group: Group | None) -> Iterator[Regrouped]:
        is_split = not self._origin.for_first_release and gang.tally.is_whole_for_each_owner(group)
        if is_split != gang.is_split:
            gang.is_split = is_split
            for uid, owner in gang.tally.marked_owners():
                yield Regrouped(uid, owner if is_split else "")

    def _for_roles(
        self, gang: _Gang, member: Reading, group: Group | None
    ) -> dict[tuple[str, str], list[PodEvent]]:
        """A placeholder stays until its pod is bound, so that the ledger can hand its room over."""
        tally, spec, run = gang.tally, member.event.gang, member.event.gang_run
        assert spec is not None
        minimum = spec.minimum or spec.size or (group.minimum if group else 0)
        has_started, has_floors = tally.bound(run) > 0, bool(group and group.roles)
        lacking = MAX_GANG_SIZE if has_floors else minimum - tally.present(run)
        wanted = {}
        for role in filter(lambda role: role.is_staged, tally.roles):
            kept = len(gang.placeholders.get((run, role.name), ()))
            present = tally.present(run, role.name)
            if not (has_started or kept or present == role.at_once):
                continue  # its pods are being created as it is
            to_come = max(0, min(lacking, role.minimum - present))
            lacking -= to_come
            unbound = present - tally.bound(run, role.name) if has_started else 0
            if count := max(to_come, min(kept, to_come + unbound)):
                wanted[run, role.name] = [self._model(gang, role, member)] * count
        return wanted

    def _for_resources(
        self, gang: _Gang, member: Reading, group: Group
    ) -> tuple[Group, dict[tuple[str, str], list[PodEvent]]]:
        """Its minimum is enough members to ask for `minResources`, and room for the rest."""
        event = member.event
        has_started = gang.tally.bound(event.gang_run) > 0
        members, rest = cover(group, gang.tally.asking, has_started=has_started)
        if gang.tally.present(event.gang_run) < group.minimum:
            return group, {}
        pieces = in_pieces(rest, member)
        minimum = min(max(group.minimum, members) + len(pieces), MAX_GANG_SIZE)
        roles = group.roles | ({REST: len(pieces)} if pieces else {})
        models = [self._model(gang, piece, member) for piece in pieces]
        return replace(group, minimum=minimum, roles=roles), {(event.gang_run, REST): models}

    def _model(self, gang: _Gang, role: Role, member: Reading) -> PodEvent:
        models = gang.models.setdefault(role.name, [])
        for known, model in models:
            if known is role or known == role:
                return model
        del models[:-_MOST_MODELS]
        models.append((role, placeholder_for(role, member, self._references)))
        return models[-1][1]

    def _say_group(self, key: _Key, gang: _Gang, group: Group | None) -> Iterator[GroupEvent]:
        origin, before, gang.group = self._origin, gang.group, None
        if group is not None:
            gang.group = GroupEvent(
                source=origin.source,
                time_ms=0,
                cluster=origin.cluster,
                epoch=origin.epoch,
                namespace=key[0],
                name=key[1],
                minimum=group.minimum,
                roles={} if origin.for_first_release else group.roles,
                succeeded=0 if origin.for_first_release else group.succeeded,
            )
            if gang.group != before:
                yield gang.group
        elif before is not None:
            yield replace(before, deleted=True)

    def _say_placeholders(
        self, gang: _Gang, wanted: dict[tuple[str, str], list[PodEvent]]
    ) -> Iterator[PodEvent]:
        before, gang.placeholders = gang.placeholders, wanted
        for key in before | wanted:
            olds, news = before.get(key, []), wanted.get(key, [])
            is_same_model = key[1] != REST and olds and news and olds[0] is news[0]
            same = min(len(olds), len(news)) if is_same_model else 0
            for index, (old, new) in enumerate(zip_longest(olds[same:], news[same:]), same):
                if new is None:
                    yield replace(_named(old, index), deleted=True)
                elif old is not new and (old is None or _named(old, index) != _named(new, index)):
                    yield _named(new, index)


def _named(model: PodEvent, index: int) -> PodEvent:
    """Of two, the later in the order of names is the younger."""
    assert model.gang is not None
    assert model.shape is not None
    role = model.shape.role.strip("()").replace("/", "-")
    uid = digest_of((model.namespace, model.gang.name, model.gang_run, model.shape.role))
    stem = model.gang.name.split("/")[:2][-1]
    name = "-".join(filter(None, (stem[:200], role[:80], "placeholder", f"{index:05}")))
    return replace(model, uid=f"{uid}-{index}", name=name, version=0)
