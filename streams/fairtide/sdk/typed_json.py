"""JSON as people and their libraries write it, made what they meant or refused with the cause."""

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, inspect

from fairtide.formats.policy_values import suggestion
from fairtide.model.errors import InputError, shortened

MAX_MESSAGE_BYTES = 64 * 1024

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|-")
_EXAMPLE = '{"kind": "job", ...}'


def parse_object(value: bytes) -> dict[str, Any]:
    """A message's keys and values, or `InputError`."""
    if len(value) > MAX_MESSAGE_BYTES:
        raise InputError(f"its {len(value):,} bytes are over the limit of {MAX_MESSAGE_BYTES:,}")
    try:
        text = value.decode(json.detect_encoding(value)).strip()
    except UnicodeDecodeError:
        raise InputError("it is not JSON in UTF-8") from None
    if not text:
        raise InputError(f"it is empty; send a JSON object, such as {_EXAMPLE}")
    try:
        data = msgspec.json.decode(text)
        _check_for_repeats(text)  # of which msgspec would keep the last
    except RecursionError:
        raise InputError("it nests deeper than any message does") from None
    except msgspec.DecodeError as error:
        is_part = not (text.startswith("{") and text.endswith("}"))
        hint = "; kcat sends each line of its input as a message, but a named file whole" * is_part
        raise InputError(f"it is not one whole JSON object ({error}){hint}") from None
    if not isinstance(data, dict):
        raise InputError(f"it is not a JSON object, such as {_EXAMPLE}")
    return _by_field_name(data)


def fields_as_meant(data: dict[str, Any], kind: type[Struct], path: str = "") -> dict[str, Any]:
    """A shape's parts ignore unknown keys, and a misspelt constraint must not pass for none."""
    known, meant = _fields_of(kind), {}
    for key, entry in data.items():
        if key not in known:
            others = [name for name in known if name not in data] or known
            owner = kind.__name__ if path else kind.__struct_config__.tag
            raise InputError(
                f"{path}{shortened(key)}: a team's {owner} has no such key; "
                f"{suggestion(key, others)}"
            )
        meant[key] = _as_meant(entry, known[key], f"{path}{key}")
    return meant


def _as_meant(value: object, kind: inspect.Type, path: str) -> object:
    if isinstance(kind, inspect.UnionType):
        if not isinstance(value, dict | list):
            return value
        kind = kind.types[0]
    match value, kind:
        case int(), inspect.StrType():  # a flag too, but no fraction: 1.10 has become 1.1
            return json.dumps(value)
        case str(text), inspect.LiteralType():
            return text.strip().lower()
        case list(items), inspect.VarTupleType(item_type=item):
            return [_as_meant(each, item, f"{path}[{at}]") for at, each in enumerate(items)]
        case dict(data), inspect.DictType(value_type=entry):
            return {k: _as_meant(v, entry, path) for k, v in data.items() if v is not None}
        case dict(data), inspect.StructType(cls=record):
            return fields_as_meant(_by_field_name(data), record, f"{path}.")
    return value


def _by_field_name(data: dict[str, Any]) -> dict[str, Any]:
    """`TimeLimit` and `timeLimit` are `time_limit`. A null is as if its key were left out."""
    return _once_each(
        (key if key.isidentifier() and key.islower() else _WORD_BREAK.sub("_", key).lower(), entry)
        for key, entry in data.items()
        if entry is not None
    )


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, entry in pairs:
        if key in found:
            raise InputError(f"{shortened(key)}: it is given twice")
        found[key] = entry
    return found


_check_for_repeats = json.JSONDecoder(object_pairs_hook=_once_each).decode


@cache
def _fields_of(kind: type) -> dict[str, inspect.Type]:
    record = inspect.type_info(kind)
    assert isinstance(record, inspect.StructType)
    return {field.name: field.type for field in record.fields}
