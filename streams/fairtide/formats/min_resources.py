"""How many of a gang's members it takes to ask for its group's `minResources`."""

from collections import Counter
from typing import NamedTuple

from fairtide.formats.groups import Group
from fairtide.model.quantity import Amounts


class Alike(NamedTuple):
    """Members of one role that ask for the same."""

    role: str
    requests: Amounts
    members: int


def cover(group: Group, asking: list[Alike], *, has_started: bool) -> tuple[int, Amounts]:
    """That number, and what all of them together lack.

    To start, any so many that make a minimum must do. Later, no newcomer may raise the number.
    """
    needed = [0] * len(asking) if has_started else _always_needed(group, asking)
    most, rest = 0, {}
    for name, least in group.resources.items():
        amounts = [(each.requests.get(name, 0), each.members) for each in asking]
        taken, lack, spare = sum(needed), least, []
        for (amount, members), sure in zip(amounts, needed, strict=True):
            lack -= amount * sure
            spare.append((amount, members - sure))
        for amount, members in sorted(spare, reverse=has_started):
            if lack > 0:
                more = min(members, -(-lack // amount)) if amount else members
                taken, lack = taken + more, lack - more * amount
        most = max(most, taken)
        if lack > 0:
            rest[name] = lack
    return most, rest


def _always_needed(group: Group, asking: list[Alike]) -> list[int]:
    """Of each, how many are in every minimum: by their role, or as they are unlike most."""
    if not group.roles:
        most = max((each.members for each in asking), default=0)
        return [each.members if each.members < most else 0 for each in asking]
    of_role: Counter[str] = Counter()
    for each in asking:
        of_role[each.role] += each.members
    spare = of_role - Counter(group.roles)
    return [max(0, each.members - spare[each.role]) for each in asking]
