"""CEL's values where Python has no type for them, and their equality. A list is a tuple."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fairtide.formats.devices.cel.cost import Meter
from fairtide.model.errors import quoted, shortened

Value = Any

NUMBER_NAMES = ("int", "uint", "double")


class EvaluationError(Exception):
    """CEL's error value, which `||` and `&&` absorb if their other side decides."""


class Uint(int):
    """An unsigned integer."""


@dataclass(frozen=True, slots=True)
class Type:
    name: str


@dataclass(frozen=True, slots=True)
class Optional:
    present: bool
    value: Value = None


ABSENT = Optional(False)


@dataclass(frozen=True, slots=True, order=True)
class Quantity:
    nanos: int
    # Kubernetes keeps an int64 times ten to this power, or else (None) a big decimal. That shows:
    # neither `1000m` nor `1.5Gi` is an integer.
    scale: int | None = field(compare=False)


@dataclass(frozen=True, slots=True, order=True)
class Semver:
    """Ordered by precedence."""

    major: int
    minor: int
    patch: int
    is_release: bool
    prerelease: tuple[tuple[bool, int | str], ...]  # whether each identifier is a word, and itself


class Map(ABC):
    @abstractmethod
    def names(self) -> tuple[Value, ...]:
        """The keys, in an order that depends on nothing else."""

    @abstractmethod
    def find(self, key: Value) -> Optional: ...

    def contains(self, key: Value) -> bool:
        """The operator `in`."""
        return self.find(key).present

    def has(self, key: str) -> bool:
        """The macro `has`."""
        return self.contains(key)


class LiteralMap(Map):
    def __init__(self, entries: Iterable[tuple[Value, Value]]) -> None:
        # Python takes `true` for 1.
        self._entries: dict[tuple[bool, Value], Value] = {}
        for key, value in entries:
            if not isinstance(key, int | str):
                raise EvaluationError(f"a map's key can't be of type {type_name(key)}")
            self._entries[type(key) is bool, key] = value
        self._names = tuple(key for _, key in self._entries)

    def names(self) -> tuple[Value, ...]:
        return self._names

    def find(self, key: Value) -> Optional:
        if isinstance(key, int | float | str) and (type(key) is bool, key) in self._entries:
            return Optional(True, self._entries[type(key) is bool, key])
        return ABSENT


TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    tuple: "list",
    Map: "map",
    Type: "type",
    Optional: "optional_type",
    Quantity: "quantity",
    Semver: "semver",
}


def type_name(value: Value) -> str:
    return TYPE_NAMES.get(type(value), "map")


def no_overload(function: str, *arguments: Value) -> EvaluationError:
    types = " and ".join(map(type_name, arguments))
    return EvaluationError(f"{function.strip('_@')} doesn't apply to {types}")


def no_such_key(key: Value) -> EvaluationError:
    if not isinstance(key, str):
        return EvaluationError(f"no such key of type {type_name(key)}")
    plain = key.isascii() and key.isidentifier()
    return EvaluationError(f"no such key: {shortened(key) if plain else quoted(key)}")


def comparable(meter: Meter, left: Value, right: Value) -> tuple[Value, Value] | None:
    """Two scalars as Python should compare them, or None if their types don't compare."""
    kind = type(left)
    if kind is type(right):
        if kind is str or kind is bytes:
            meter.charge(len(left) // 256)
        elif kind is Semver:
            meter.charge(len(left.prerelease))
        return left, right
    if type_name(left) not in NUMBER_NAMES or type_name(right) not in NUMBER_NAMES:
        return None
    return (float(left), float(right)) if float in (kind, type(right)) else (left, right)


def equal(meter: Meter, left: Value, right: Value) -> bool | None:
    """None if a quantity or version meets another type, which only `==` takes for an error."""
    meter.charge(2)
    if type(left) is tuple and type(right) is tuple:
        return len(left) == len(right) and all(
            equal(meter, *pair) is not False for pair in zip(left, right, strict=True)
        )
    if type(left) is Optional and type(right) is Optional:
        return left.present == right.present and equal(meter, left.value, right.value)
    if pair := None if isinstance(left, Map) else comparable(meter, left, right):
        return bool(pair[0] == pair[1])
    if isinstance(left, Map) and isinstance(right, Map):
        meter.charge(4 + 4 * len(left.names()))
        return len(left.names()) == len(right.names()) and all(
            equal(meter, left.find(key), right.find(key)) is not False for key in left.names()
        )
    return None if isinstance(left, Quantity | Semver) and right is not None else False
