"""Records, and the differences between them, in words."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec

from fairtide.model.changes import Decision, Ready
from fairtide.model.rounds import Reject
from fairtide.model.state import PodRecord

_LONGEST_VALUE = 120
_NAMING_FIELDS = ("pod", "name", "uid", "node", "id", "pod_id")


def describe(record: Any) -> str:
    match record:
        case Decision():
            return f"decision {record.id} ({record.pod} {record.kind} on {record.node})"
        case Ready():
            return f"the Ready record of decision {record.decision}"
        case Reject():
            return f"the reject of {record.topic} offset {record.offset} ({record.cause})"
        case PodRecord():
            return f"the state of pod {record.event.namespace}/{record.event.name}"
    name = next(filter(None, (getattr(record, field, "") for field in _NAMING_FIELDS)), "")
    return f"the {type(record).__name__}" + (f" of {name}" if name else "")


def _spell(value: object) -> str:
    if value is None:
        return "absent"
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def _first_field(recorded: Any, replayed: Any, path: str) -> str:
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        parts = [(key, recorded.get(key), replayed.get(key)) for key in recorded | replayed]
    elif isinstance(recorded, tuple) and isinstance(replayed, tuple):
        parts = [(at, *pair) for at, pair in enumerate(zip_longest(recorded, replayed))]
    else:
        parts = []
    for key, ours, theirs in parts:
        if ours != theirs:
            return _first_field(ours, theirs, f"{path}.{key}".lstrip("."))
    if isinstance(recorded, str) and isinstance(replayed, str):
        pairs = enumerate(zip_longest(recorded, replayed))
        skipped = next(at for at, (one, other) in pairs if one != other) - _LONGEST_VALUE // 2
        if skipped > 0:
            recorded, replayed = "..." + recorded[skipped:], "..." + replayed[skipped:]
    return f"{path} is {_spell(recorded)} in the log, and {_spell(replayed)} on replay"


def field_difference(recorded: Any, replayed: Any) -> str:
    """The first field in which two unequal records of one type differ."""
    return _first_field(msgspec.to_builtins(recorded), msgspec.to_builtins(replayed), "")


def first_difference(place: str, recorded: Sequence[Any], replayed: Sequence[Any]) -> str:
    """Empty if the records are equal."""
    for at, (ours, theirs) in enumerate(zip_longest(recorded, replayed)):
        if ours == theirs:
            continue
        if theirs is None or theirs in recorded[at:]:
            return f"{place} holds {describe(ours)} where replay gives no such record"
        if ours is None or ours in replayed[at:] or _is_another(ours, theirs):
            return f"{place} lacks {describe(theirs)}, which replay gives"
        return f"in {place}, {describe(ours)} differs: {field_difference(ours, theirs)}"
    return ""


def _is_another(ours: Any, theirs: Any) -> bool:
    same_round = getattr(ours, "round", None) == getattr(theirs, "round", None)
    return type(ours) is not type(theirs) or not same_round
