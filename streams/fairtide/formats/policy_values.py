"""A policy's values, from the text that they were written as."""

import math
from collections.abc import Collection
from typing import Any

from msgspec import inspect

from fairtide.formats.fields import FLAGS, check_byte_unit, near_name
from fairtide.model.errors import InputError, quoted, shortened
from fairtide.model.quantity import is_bytes


def typed(value: Any, kind: inspect.Type, path: str) -> Any:
    """The value with its text read as the numbers and flags that its keys take."""
    is_quantity = False
    takes_null = isinstance(kind, inspect.UnionType) and kind.includes_none
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
        is_quantity = isinstance(kind, inspect.StrType)
    # A template's missing value, or a lost indentation, must not pass for a default.
    if value == "" or (value is None and not takes_null):
        raise InputError(f"{path}: it has no value; give it one, or remove the key")
    if value is None:
        return None
    if isinstance(kind, inspect.StructType | inspect.DictType):
        return _typed_mapping(value, kind, path)
    if isinstance(kind, inspect.VarTupleType):
        if not isinstance(value, list):
            raise InputError(f"{path}: expected a list, such as [a, b]")
        return value
    if not isinstance(value, str):
        raise InputError(f"{path}: expected a single value")
    try:
        if is_quantity and is_bytes(path.rpartition(".")[2]):
            check_byte_unit(value.strip())
        return _typed_scalar(value.strip(), kind)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _typed_mapping(value: Any, kind: inspect.StructType | inspect.DictType, path: str) -> Any:
    if not isinstance(value, dict):
        written = quoted(value) if isinstance(value, str) else "a list"
        raise InputError(f"{path or 'the policy'}: expected keys and values, not {written}")
    if isinstance(kind, inspect.DictType):
        kinds = dict.fromkeys(value, kind.value_type)
    else:
        kinds = {field.name: field.type for field in kind.fields}
    entries = {}
    for key, entry in value.items():
        place = f"{path}.{key}" if path else key
        if key not in kinds:
            raise InputError(f"{place}: unknown key; {suggestion(key, kinds)}")
        is_named = isinstance(kind, inspect.DictType) and isinstance(kinds[key], inspect.StructType)
        is_bare_name = is_named and entry in ("", None)  # of a queue or a class
        entries[key] = {} if is_bare_name else typed(entry, kinds[key], place)
    return entries


def suggestion(written: str, known: Collection[str]) -> str:
    """What to say after "unknown"."""
    near = near_name(written, known, 0.7)
    return f"did you mean {near}?" if near else f"expected one of {', '.join(known)}"


def _typed_scalar(text: str, kind: inspect.Type) -> object:
    if isinstance(kind, inspect.BoolType):
        if text.lower() not in FLAGS:
            raise InputError(f"{quoted(text)} is neither true nor false")
        return FLAGS[text.lower()]
    if isinstance(kind, inspect.LiteralType):
        choices = {str(choice).lower(): str(choice) for choice in kind.values}
        if text.lower() not in choices:
            raise InputError(f"{quoted(text)} is unknown; {suggestion(text, choices.values())}")
        return choices[text.lower()]
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        return _number(text, kind)
    return text


def _number(text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{quoted(text)} is not a plain number, such as 2 or 0.5")
    if kind.ge is not None and number < kind.ge:
        raise InputError(f"{shortened(text)} is below the least allowed, {kind.ge}")
    if kind.le is not None and number > kind.le:
        raise InputError(f"{shortened(text)} is above the most allowed, {kind.le:,.0f}")
    if isinstance(kind, inspect.FloatType):
        return number
    if not number.is_integer():
        raise InputError(f"{shortened(text)} is not a whole number")
    return int(number)
