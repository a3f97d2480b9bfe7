"""Reading the fields of a parsed object into a struct. Errors start with the field's path."""

from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from fairtide.formats.times import parse_time
from fairtide.model.conversion import convert
from fairtide.model.errors import InputError, quoted
from fairtide.model.quantity import parse_quantity

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# In these, Kubernetes reads a key without a value as empty text.
_TEXT_MAPS = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
_FEWEST_BARE_BYTES = 10_000_000  # too few to start a container, and more MiB than a node has
_T = TypeVar("_T")
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Fields(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """The fields that Fairtide reads of some part of a Kubernetes object."""


def near_name(written: str, known: Collection[str], likeness: float) -> str:
    """The known name that was probably meant, if any."""
    by_lower = {name.lower(): name for name in known}
    matches = get_close_matches(written[:100].lower(), by_lower, 1, likeness)
    return by_lower[matches[0]] if matches else ""


def read_fields(value: object, kind: type[_T], path: str = "") -> _T:
    """The value as `kind`. Null means absent, and a number or flag may stand for its text."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return convert(_tidied(value, _type_info(kind)), kind, path, strict=False)


def _tidied(value: Any, kind: inspect.Type, empty: str | None = None) -> Any:
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    if isinstance(kind, inspect.StructType) and isinstance(value, dict):
        return {
            name: _tidied(value[name], field.type, "" if name in _TEXT_MAPS else None)
            for field in kind.fields
            if value.get(name := field.encode_name) is not None
        }
    if isinstance(kind, inspect.DictType) and isinstance(value, dict):
        return {
            str(key): empty if item is None else _tidied(item, kind.value_type)
            for key, item in value.items()
            if item is not None or empty is not None
        }
    if isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        return [_tidied(item, kind.item_type) for item in value if item is not None]
    if isinstance(kind, inspect.StrType) and isinstance(value, int | float):
        return str(value).lower()
    if isinstance(kind, inspect.BoolType) and isinstance(value, str):
        return FLAGS.get(value.lower(), value)
    return value


def unknown_fields(value: object, kind: type, path: str) -> Iterator[str]:
    """The path of each field that is set in the value, but that `kind` doesn't have."""
    return _unknown_fields(value, _type_info(kind), path)


def set_but_unknown(value: Mapping[str, object], kind: type[Fields]) -> str:
    """The first of a mapping's own fields that isn't empty, and that `kind` doesn't have."""
    known = kind.__struct_encode_fields__
    return next((str(name) for name, item in value.items() if item and name not in known), "")


def _unknown_fields(value: object, kind: inspect.Type, path: str) -> Iterator[str]:
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    if isinstance(kind, inspect.StructType) and isinstance(value, dict):
        known = {field.encode_name: field.type for field in kind.fields}
        for name, item in value.items():
            if name in known:
                yield from _unknown_fields(item, known[name], f"{path}.{name}")
            elif item is not None:
                yield f"{path}.{name}"
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_fields(item, kind.item_type, f"{path}[{index}]")


def read_quantities(quantities: Mapping[str, str], path: str) -> dict[str, Fraction]:
    """The exact value of each quantity."""
    values = {}
    for name, text in quantities.items():
        try:
            values[name] = parse_quantity(text.strip())
        except InputError as error:
            raise InputError(f"{path}.{name}: {error}") from None
    return values


def checked_quantities(quantities: Mapping[str, str], path: str) -> dict[str, str]:
    """The quantities as they were written, once each is known to be well formed."""
    return {name: quantities[name].strip() for name in read_quantities(quantities, path)}


def check_byte_unit(quantity: str) -> None:
    """Refuse so few bytes that a unit must have been left out, as in `16` for `16Gi`."""
    if quantity[-1:] not in "kMGTPEi" and 0 < parse_quantity(quantity) < _FEWEST_BARE_BYTES:
        number = quantity.rstrip("mun")
        raise InputError(
            f"{quoted(quantity)} would be {float(parse_quantity(quantity)):,.10g} bytes; "
            f"give its unit, such as {number}Gi or {number}Mi"
        )


def read_time_ms(text: str | None, path: str) -> int:
    """A timestamp, or 0 for none."""
    try:
        return parse_time(text) if text else 0
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
