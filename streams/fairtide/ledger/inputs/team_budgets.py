"""Each team's part of the jobs' budget, so that one team's flood leaves room for the others."""

from collections import Counter
from typing import TypeVar

from fairtide.model.errors import InputError
from fairtide.model.events import NO_CLUSTER, NamedEvent, PodEvent
from fairtide.model.policy import Policy, TeamPolicy
from fairtide.model.teams import RESERVED, unscoped

_UNLISTED = TeamPolicy()
_Key = TypeVar("_Key")


def team_of(event: PodEvent | NamedEvent) -> str:
    """Whose job, group or budget it is, if any team's."""
    name = event.uid if isinstance(event, PodEvent) else event.name
    return unscoped(name)[0] if name.startswith(RESERVED) and event.cluster == NO_CLUSTER else ""


class TeamBudgets:
    def __init__(self, policy: Policy) -> None:
        self.rules = policy.teams
        self._used_bytes = Counter[str]()
        self._shape_users = Counter[tuple[str, str]]()

    def check(self, team: str, more_bytes: int) -> None:
        """Refuse what would take the team past its part."""
        limit_mib = self.rules.get(team, _UNLISTED).max_ledger_mib
        if more_bytes > 0 and self._used_bytes[team] + more_bytes > limit_mib << 20:
            raise InputError(
                f"team {team} would hold over {limit_mib:,} MiB of jobs "
                f"(policy key teams.{team}.max_ledger_mib)"
            )

    def check_ended(self, team: str, buried_bytes: int) -> None:
        """What the pool remembers of the team's ended jobs may take as much again."""
        limit_mib = self.rules.get(team, _UNLISTED).max_ledger_mib
        if buried_bytes >= limit_mib << 20:
            raise InputError(
                f"the pool remembers {limit_mib:,} MiB of team {team}'s ended jobs, each for "
                f"events.tombstone_minutes (policy key teams.{team}.max_ledger_mib)"
            )

    def has_shape(self, team: str, key: str) -> bool:
        return (team, key) in self._shape_users

    def count_shape(self, team: str, key: str, sign: int) -> bool:
        """True for the first of the team's jobs to come with the shape, or the last to go."""
        return _add(self._shape_users, (team, key), sign) == (sign > 0)

    def count(self, team: str, size_bytes: int) -> None:
        _add(self._used_bytes, team, size_bytes)


def _add(counts: Counter[_Key], key: _Key, amount: int) -> int:
    total = counts[key] = counts[key] + amount
    if not total:
        del counts[key]
    return total
