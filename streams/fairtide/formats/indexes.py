"""Indexes that keep no key with nothing under it."""

from typing import Any, TypeVar

_KeyT = TypeVar("_KeyT")
_MemberT = TypeVar("_MemberT")


def unindex(
    index: dict[_KeyT, set[_MemberT]] | dict[_KeyT, dict[_MemberT, Any]],
    key: _KeyT,
    member: _MemberT,
) -> None:
    """Remove a member, which must be there, and its key if it was the last."""
    members = index[key]
    if isinstance(members, set):
        members.remove(member)
    else:
        del members[member]
    if not members:
        del index[key]
