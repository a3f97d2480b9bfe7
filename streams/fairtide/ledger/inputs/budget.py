"""A bound on the ledger's size, so that a flood of valid events can't exhaust memory.

Sizes are estimates that every machine agrees on. Jobs have a budget of their own, so those who
submit them can't crowd out what clusters report.
"""

import msgspec

from fairtide.ledger.inputs.team_budgets import TeamBudgets, team_of
from fairtide.model.errors import InputError
from fairtide.model.events import NO_CLUSTER, NamedEvent, PodEvent
from fairtide.model.policy import Policy
from fairtide.model.shape import Shape
from fairtide.model.teams import RESERVED

_OBJECT_BYTES = 1_000
_LABEL_BYTES = 150
_GRANT_BYTES = 400
_SHAPE_BYTES = 4_000  # with its profile, line and caches
_BYTES_PER_JSON_BYTE = 6


def _own_bytes(event: PodEvent | NamedEvent) -> int:
    if not isinstance(event, PodEvent):
        return _OBJECT_BYTES + _BYTES_PER_JSON_BYTE * len(msgspec.json.encode(event))
    size = _OBJECT_BYTES + len(event.uid) + len(event.name) + _GRANT_BYTES * len(event.devices)
    for key, value in event.labels.items() if event.labels else ():
        size += _LABEL_BYTES + len(key) + len(value)
    return size


def _shape_bytes(shape: Shape) -> int:
    return _SHAPE_BYTES + _BYTES_PER_JSON_BYTE * len(msgspec.json.encode(shape))


class Budget:
    """Keyed by whether the events are of jobs."""

    def __init__(self, policy: Policy) -> None:
        self._used_bytes = [0, 0]
        self._shape_users: list[dict[str, int]] = [{}, {}]
        self.teams = TeamBudgets(policy)
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        """Take a policy's bound."""
        self._limit_mib = policy.events.max_ledger_mib
        self.teams.rules = policy.teams

    def check(self, event: PodEvent | NamedEvent, known: PodEvent | NamedEvent | None) -> None:
        """Refuse a new or larger object once the budget is spent."""
        of_jobs = event.cluster == NO_CLUSTER
        if self._used_bytes[of_jobs] >= self._limit_mib << 20 and (
            known is None
            or _own_bytes(event) > _own_bytes(known) + _OBJECT_BYTES
            or getattr(event, "shape", None) != getattr(known, "shape", None)
        ):
            raise InputError(
                f"the pool already holds {self._limit_mib:,} MiB of "
                f"{'jobs' if of_jobs else 'cluster objects'} (policy key events.max_ledger_mib)"
            )
        if team := team_of(event):
            self._check_team(team, event, _own_bytes(event) - (_own_bytes(known) if known else 0))

    def check_array(self, array: PodEvent) -> None:
        """Refuse one whose jobs would together pass the budget."""
        if self._used_bytes[True] + array.array_size * _own_bytes(array) > self._limit_mib << 20:
            raise InputError(
                f"with its {array.array_size:,} jobs, the pool would hold over "
                f"{self._limit_mib:,} MiB of them (policy key events.max_ledger_mib)"
            )
        if team := team_of(array):
            self._check_team(team, array, array.array_size * _own_bytes(array))

    def take_alike(self, event: PodEvent) -> bool:
        """`check` and `count` a new pod, if it is within the budget and its shape is in use."""
        assert event.shape is not None
        of_jobs, key = event.cluster == NO_CLUSTER, event.shape.key
        users = self._shape_users[of_jobs]
        if key not in users or self._used_bytes[of_jobs] >= self._limit_mib << 20:
            return False
        if event.uid.startswith(RESERVED):  # a team's has a budget of its own too
            return False
        users[key] += 1
        self._used_bytes[of_jobs] += _own_bytes(event)
        return True

    def count(self, event: PodEvent | NamedEvent, sign: int) -> None:
        """An event is stored or, with sign -1, dropped."""
        of_jobs, size = event.cluster == NO_CLUSTER, _own_bytes(event)
        if team := team_of(event):
            self._count_team(team, event, size, sign)
        if isinstance(event, PodEvent) and event.shape is not None:
            users_by_shape, key = self._shape_users[of_jobs], event.shape.key
            users = users_by_shape[key] = users_by_shape.get(key, 0) + sign
            if users == (sign > 0):  # the first to come, or the last to go
                size += _shape_bytes(event.shape)
            if not users:
                del users_by_shape[key]
        self._used_bytes[of_jobs] += size * sign

    def _check_team(self, team: str, event: PodEvent | NamedEvent, more_bytes: int) -> None:
        shape = getattr(event, "shape", None)
        if shape is not None and not self.teams.has_shape(team, shape.key):
            more_bytes += _shape_bytes(shape)
        self.teams.check(team, more_bytes)

    def _count_team(self, team: str, event: PodEvent | NamedEvent, size: int, sign: int) -> None:
        shape = getattr(event, "shape", None)
        if shape is not None and self.teams.count_shape(team, shape.key, sign):
            size += _shape_bytes(shape)
        self.teams.count(team, size * sign)
