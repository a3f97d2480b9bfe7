"""Plain data as typed records, and in Fairtide's own words why some data is none.

A reject's cause is hashed into its round. If it held msgspec's message, or named whichever fault
msgspec meets first, upgrading that library would make an honest log fail its replay. So msgspec
only converts; when it refuses, the data is walked here, field by field, to find the cause.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from fairtide.model.errors import InputError, quoted, shortened

_T = TypeVar("_T")
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)

# For each kind of field: the types of value that it takes, and what messages call it.
_FORMS: dict[type, tuple[tuple[type, ...], str]] = {
    inspect.NoneType: ((type(None),), "nothing"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((float, int), "a number"),
    inspect.StrType: ((str,), "text"),
    inspect.EnumType: ((str,), "text"),
    inspect.LiteralType: ((str,), "text"),
    inspect.BytesType: ((bytes,), "bytes"),
    inspect.ListType: ((list, tuple), "a list"),
    inspect.VarTupleType: ((list, tuple), "a list"),
    inspect.DictType: ((dict,), "a mapping"),
    inspect.StructType: ((dict,), "a mapping"),
}
_READ_FROM_TEXT = (inspect.BoolType, inspect.IntType, inspect.FloatType)


def convert(data: object, kind: type[_T], path: str = "", *, strict: bool = True) -> _T:
    """The data as `kind`, or `InputError` that starts with the path of the field at fault.

    Unless `strict`, text may stand for a number or a flag.
    """
    try:
        return msgspec.convert(data, kind, strict=strict, builtin_types=(bytes,))
    except msgspec.ValidationError:
        _Walk(strict).value(data, _type_info(kind), path)
        raise _fault(path, "it is malformed") from None


def _fault(path: str, cause: str) -> InputError:
    return InputError(f"{path}: {cause}" if path else cause)


def _within(path: str, key: object) -> str:
    return f"{path}.{shortened(str(key))}" if path else shortened(str(key))


class _Walk:
    """Builds the records too, since each checks its own fields against one another."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict

    def value(self, value: Any, kind: inspect.Type, path: str) -> Any:
        branches = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        for branch in branches:
            if type(branch) not in _FORMS:
                return value
            if isinstance(branch, inspect.StructType) and isinstance(value, branch.cls):
                return value
            types = _FORMS[type(branch)][0]
            if not self._strict and isinstance(branch, _READ_FROM_TEXT):
                with suppress(msgspec.ValidationError):
                    value = msgspec.convert(value, types[0], strict=False)
            if isinstance(value, types) and isinstance(value, bool) == (bool in types):
                return self._checked(value, branch, path)
        names = [_FORMS[type(each)][1] for each in branches if type(each) is not inspect.NoneType]
        raise _fault(path, f"expected {' or '.join(names)}, not {_described(value)}")

    def _checked(self, value: Any, kind: inspect.Type, path: str) -> Any:
        match kind:
            case inspect.StructType():
                return self._record(value, kind, path)
            case inspect.DictType():
                _check_length(value, kind, "entries", path)
                for key in value:
                    self.value(key, kind.key_type, f"{path}: a key" if path else "a key")
                return {k: self.value(value[k], kind.value_type, _within(path, k)) for k in value}
            case inspect.ListType() | inspect.VarTupleType():
                _check_length(value, kind, "items", path)
                items = [self.value(v, kind.item_type, f"{path}[{i}]") for i, v in enumerate(value)]
                return items if isinstance(kind, inspect.ListType) else tuple(items)
            case inspect.StrType():
                _check_length(value, kind, "characters", path)
            case inspect.IntType() | inspect.FloatType():
                _check_range(value, kind, path)
            case inspect.EnumType():
                _check_choice(value, [each.value for each in kind.cls], path)
                return kind.cls(value)
            case inspect.LiteralType():
                _check_choice(value, sorted(map(str, kind.values)), path)
        return value

    def _record(self, data: dict[Any, Any], kind: inspect.StructType, path: str) -> Any:
        known = {field.encode_name for field in kind.fields}
        for key in data if kind.forbid_unknown_fields else ():
            if key not in known:
                raise _fault(path, f"unknown key `{shortened(str(key))}`")
        values = {}
        for field in kind.fields:
            name = field.encode_name
            if name in data:
                values[field.name] = self.value(data[name], field.type, _within(path, name))
            elif field.required:
                raise _fault(path, f"missing field `{name}`")
        try:
            return kind.cls(**values)
        except InputError as error:
            raise _fault(path, str(error)) from None
        except (TypeError, ValueError):  # in Python's words
            raise _fault(path, "it is malformed") from None


def _described(value: object) -> str:
    if isinstance(value, str):
        return quoted(value)
    return next((name for types, name in _FORMS.values() if isinstance(value, types)), "an object")


def _check_length(value: Any, kind: Any, unit: str, path: str) -> None:
    if kind.max_length is not None and len(value) > kind.max_length:
        raise _fault(path, f"its {len(value):,} {unit} are over the limit of {kind.max_length:,}")
    if kind.min_length and not value:
        raise _fault(path, "it is empty")


def _check_range(value: float, kind: inspect.IntType | inspect.FloatType, path: str) -> None:
    most = kind.le if kind.lt is None else kind.lt - 1  # only whole numbers have an open end
    # Negated, so that NaN is out of every range.
    if kind.ge is not None and not value >= kind.ge:
        raise _fault(path, f"it must be at least {kind.ge:,.15g}")
    if most is not None and not value <= most:
        raise _fault(path, f"it must be at most {most:,.15g}")


def _check_choice(value: str, choices: list[str], path: str) -> None:
    if value not in choices:
        raise _fault(path, f"{quoted(value)} is unknown; expected one of {', '.join(choices)}")
