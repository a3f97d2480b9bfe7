"""The functions whose arguments are all evaluated first, and what each costs."""

import operator
import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from fairtide.formats.devices.cel import library, quantities, strings, versions
from fairtide.formats.devices.cel.cost import Meter, pattern_size
from fairtide.formats.devices.cel.values import (
    ABSENT,
    NUMBER_NAMES,
    EvaluationError,
    Map,
    Optional,
    Quantity,
    Semver,
    Type,
    Value,
    comparable,
    equal,
    no_overload,
    type_name,
)

_Function = Callable[..., Value]  # takes a meter, then the arguments

_LIBRARY_CALL_STEPS = 20
_ORDERED_TYPES = (*NUMBER_NAMES, "bool", "string", "bytes")
_CONVERSIONS = ("bool", "bytes", "double", "int", "string", "uint")
_NUMERALS = {
    "int": re.compile(r"[-+]?[0-9]+"),
    "uint": re.compile(r"[0-9]+"),
    "double": re.compile(r"[-+]?[0-9.]{1,200}(?:[eE][-+]?[0-9]{1,2})?"),
}
_STANDARD = frozenset(
    (
        *("_+_", "_-_", "_*_", "_/_", "_%_", "-_", "size", *_CONVERSIONS),
        *("contains", "startsWith", "endsWith", "matches", "charAt"),
        *("lowerAscii", "upperAscii", "replace", "join", "trim", "strings.quote"),
    )
)


def is_supported(function: str) -> bool:
    return function in _STANDARD or function in _GENERIC or function in _OVERLOADED


def call(meter: Meter, function: str, is_method: bool, arguments: tuple[Value, ...]) -> Value:
    if generic := _GENERIC.get(function):
        return generic(meter, *arguments)
    meter.charge(4)
    if overload := _OVERLOADS.get((function, *map(type_name, arguments))):
        return overload(meter, *arguments)
    if function in ("indexOf", "lastIndexOf") and type(arguments[0]) is tuple:
        return _index_of(meter, function, arguments)
    if function not in _STANDARD:
        raise no_overload(function, *arguments)
    meter.charge(_LIBRARY_CALL_STEPS + _standard_steps(meter, function, arguments))
    _refuse_unlike_kubernetes(function, arguments)
    return library.call(function, is_method, arguments)


def _standard_steps(meter: Meter, function: str, arguments: tuple[Value, ...]) -> int:
    """Covers the worst case of a search, and the size of the result."""
    lengths = [len(each) if isinstance(each, str | bytes) else 0 for each in arguments]
    if type(first := arguments[0]) is tuple:
        meter.charge(len(first))
        if function != "join" or any(type(element) is not str for element in first):
            raise no_overload(function, *arguments)
        return (sum(map(len, first)) + len(first) * sum(lengths)) // 4
    if tuple in map(type, arguments):
        raise no_overload(function, *arguments)
    if function == "matches" and type(pattern := arguments[1]) is str:
        meter.charge(len(pattern))
        size = pattern_size(pattern) + 8
        # Compiling takes quadratic time on a run of optional atoms.
        return size + size * size // 256 + size * lengths[0] // 64
    return _search_steps(lengths) + (lengths[0] if function == "replace" else 0)


def _search_steps(lengths: list[int]) -> int:
    return sum(lengths) // 4 + lengths[0] * sum(lengths[1:]) // 32


def _refuse_unlike_kubernetes(function: str, arguments: tuple[Value, ...]) -> None:
    """Raises where the library's result would differ."""
    first = arguments[0]
    for each in (*first, *arguments[1:]) if type(first) is tuple else arguments:
        if (type(each) is str and "\0" in each) or (type(each) is bytes and 0 in each):
            raise EvaluationError(f"{function.strip('_')} of a null character is not supported")
    if function == "string" and type(first) is float:
        raise EvaluationError("string of a double is not supported")
    numeral = _NUMERALS.get(function) if type(first) is str else None
    if numeral and not numeral.fullmatch(first):
        raise EvaluationError(f"invalid argument to {function}")


def _equals(meter: Meter, left: Value, right: Value) -> bool:
    if (verdict := equal(meter, left, right)) is None:
        raise no_overload("==", left, right)
    return verdict


def _compare(symbol: str, holds: _Function, meter: Meter, left: Value, right: Value) -> Value:
    meter.charge(2)
    if type_name(left) not in _ORDERED_TYPES or not (pair := comparable(meter, left, right)):
        raise no_overload(symbol, left, right)
    if pair[0] != pair[0] or pair[1] != pair[1]:
        raise EvaluationError("NaN has no order")
    return holds(*pair)


_less = partial(_compare, "<", operator.lt)


def _is_in(meter: Meter, element: Value, container: Value) -> bool:
    if isinstance(container, Map):
        meter.charge(4)
        return container.contains(element)
    if type(container) is not tuple:
        raise no_overload("in", element, container)
    if type(element) is str:  # cheap, for long lists of UUIDs
        meter.charge(1 + len(container) * (256 + len(element)) // 2048)
        return element in container
    meter.charge(1)
    return any(equal(meter, element, each) for each in container)


def _index_of(meter: Meter, function: str, arguments: tuple[Value, ...]) -> int:
    if len(arguments) != 2:
        raise no_overload(function, *arguments)
    elements, wanted = arguments
    found = [index for index, each in enumerate(elements) if equal(meter, each, wanted)] or [-1]
    return found[0 if function == "indexOf" else -1]


def _includes(meter: Meter, whole: tuple[Value, ...], part: tuple[Value, ...]) -> bool:
    return all(_is_in(meter, each, whole) for each in part)


def _concatenate(meter: Meter, left: Value, right: Value) -> Value:
    meter.charge((len(left) + len(right)) // 8)
    return left + right


def _extreme(function: str, meter: Meter, elements: tuple[Value, ...]) -> Value:
    if not elements:
        raise EvaluationError(f"{function} of an empty list")
    best = elements[0]
    for each in elements:
        if _less(meter, each, best) if function == "min" else _less(meter, best, each):
            best = each
    return best


def _is_sorted(meter: Meter, elements: tuple[Value, ...]) -> bool:
    return not any(_less(meter, later, earlier) for earlier, later in pairwise(elements))


def _sum(meter: Meter, elements: tuple[Value, ...]) -> Value:
    total = elements[0] if elements else 0
    if type_name(total) not in NUMBER_NAMES:
        raise no_overload("sum", total)
    for index in range(1, len(elements)):
        total = call(meter, "_+_", False, (total, elements[index]))
    return total


def _value(_: Meter, optional: Optional) -> Value:
    if not optional.present:
        raise EvaluationError("the optional has no value")
    return optional.value


def _quantity(meter: Meter, text: str) -> Quantity:
    meter.charge(12 + len(text) // 4)
    return quantities.parse(text)


def _semver(meter: Meter, text: str, normalize: bool = False) -> Semver:
    meter.charge(16 + len(text))
    return versions.parse(text, normalize)


def _parses(parse: _Function, meter: Meter, *arguments: Value) -> bool:
    try:
        parse(meter, *arguments)
    except EvaluationError:
        return False
    return True


def _costing(steps: int, function: _Function) -> _Function:
    def metered(meter: Meter, *arguments: Value) -> Value:
        meter.charge(steps)
        return function(*arguments)

    return metered


def _searching(function: _Function) -> _Function:
    def metered(meter: Meter, *arguments: Value) -> Value:
        meter.charge(2 + _search_steps([len(each) for each in arguments if type(each) is str]))
        return function(*arguments)

    return metered


def _ranking(result: Callable[[int], Value]) -> _Function:
    def rank(meter: Meter, left: Value, right: Value) -> Value:
        meter.charge(2 + (len(left.prerelease) if type(left) is Semver else 0))
        return result((left > right) - (left < right))

    return rank


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _not(_: Meter, value: Value) -> bool:
    if type(value) is not bool:
        raise no_overload("!", value)
    return not value


_GENERIC: dict[str, _Function] = {
    "!_": _not,
    "_==_": _equals,
    "_!=_": lambda meter, left, right: not equal(meter, left, right),
    "_<_": _less,
    "_<=_": partial(_compare, "<=", operator.le),
    "_>_": partial(_compare, ">", operator.gt),
    "_>=_": partial(_compare, ">=", operator.ge),
    "@in": _is_in,
    "dyn": lambda _, value: value,
    "type": _costing(2, lambda value: Type(type_name(value))),
    "optional.of": _costing(2, partial(Optional, True)),
    "optional.none": lambda _: ABSENT,
}

# By name, then the type of each argument.
_OVERLOADS: dict[tuple[str, ...], _Function] = {
    ("_+_", "list", "list"): _concatenate,
    ("_+_", "string", "string"): _concatenate,
    ("size", "list"): lambda _, elements: len(elements),
    ("size", "map"): lambda _, entries: len(entries.names()),
    ("substring", "string", "int"): _searching(strings.substring),
    ("substring", "string", "int", "int"): _searching(strings.substring),
    ("indexOf", "string", "string"): _searching(strings.index_of),
    ("indexOf", "string", "string", "int"): _searching(strings.index_of),
    ("lastIndexOf", "string", "string"): _searching(strings.last_index_of),
    ("lastIndexOf", "string", "string", "int"): _searching(strings.last_index_of),
    ("split", "string", "string"): _searching(strings.split),
    ("split", "string", "string", "int"): _searching(strings.split),
    ("hasValue", "optional_type"): lambda _, optional: optional.present,
    ("value", "optional_type"): _value,
    ("min", "list"): partial(_extreme, "min"),
    ("max", "list"): partial(_extreme, "max"),
    ("sum", "list"): _sum,
    ("isSorted", "list"): _is_sorted,
    ("sets.contains", "list", "list"): _includes,
    ("sets.equivalent", "list", "list"): lambda m, a, b: _includes(m, a, b) and _includes(m, b, a),
    ("sets.intersects", "list", "list"): lambda m, a, b: any(_is_in(m, each, b) for each in a),
    ("quantity", "string"): _quantity,
    ("isQuantity", "string"): partial(_parses, _quantity),
    ("sign", "quantity"): lambda _, quantity: (quantity.nanos > 0) - (quantity.nanos < 0),
    ("isInteger", "quantity"): _costing(2, quantities.is_integer),
    ("asInteger", "quantity"): _costing(2, quantities.as_integer),
    ("asApproximateFloat", "quantity"): _costing(16, quantities.as_float),
    ("add", "quantity", "quantity"): _costing(16, quantities.add),
    ("add", "quantity", "int"): _costing(16, quantities.add),
    ("sub", "quantity", "quantity"): _costing(16, partial(quantities.add, sign=-1)),
    ("sub", "quantity", "int"): _costing(16, partial(quantities.add, sign=-1)),
    ("compareTo", "quantity", "quantity"): _ranking(int),
    ("isGreaterThan", "quantity", "quantity"): _ranking(lambda order: order > 0),
    ("isLessThan", "quantity", "quantity"): _ranking(lambda order: order < 0),
    ("semver", "string"): _semver,
    ("semver", "string", "bool"): _semver,
    ("isSemver", "string"): partial(_parses, _semver),
    ("isSemver", "string", "bool"): partial(_parses, _semver),
    ("major", "semver"): lambda _, version: _signed(version.major),
    ("minor", "semver"): lambda _, version: _signed(version.minor),
    ("patch", "semver"): lambda _, version: _signed(version.patch),
    ("compareTo", "semver", "semver"): _ranking(int),
    ("isGreaterThan", "semver", "semver"): _ranking(lambda order: order > 0),
    ("isLessThan", "semver", "semver"): _ranking(lambda order: order < 0),
}
_OVERLOADED = frozenset(signature[0] for signature in _OVERLOADS)
