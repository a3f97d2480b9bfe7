"""The names of a team's things in a pool. They are `fairtide:TEAM:NAME`, so no two teams' meet."""

import re

from fairtide.model.errors import InputError, quoted

RESERVED = "fairtide:"
TEAM_LABEL = f"{RESERVED}team"  # on each of a team's jobs, and in each of its selectors
MAX_TEAMS = 1_000

# What Kafka allows in a topic's name. With no colon, a scoped name splits one way only.
_TEAM = re.compile(r"(?=.{1,100}\Z)[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")


def check_team(team: str) -> str:
    """A team is named as its queue is, and that name ends the name of its topic."""
    if not _TEAM.fullmatch(team):
        raise InputError(
            f"team {quoted(team)} must be a queue's path of up to 100 letters, digits, ., - and _"
        )
    return team


def scoped(team: str, name: str) -> str:
    """The pool's name for a team's uid, gang, budget, owner or workload."""
    return f"{RESERVED}{team}:{name}"


def unscoped(name: str) -> tuple[str, str]:
    """The team and its own name for the thing; or no team, and the name as it is."""
    if name.startswith(RESERVED):
        team, colon, own = name[len(RESERVED) :].partition(":")
        if team and colon:
            return team, own
    return "", name


def is_within(queue: str, branch: str) -> bool:
    """Whether the queue is that one, or lies below it."""
    return queue == branch or queue.startswith(f"{branch}.")
