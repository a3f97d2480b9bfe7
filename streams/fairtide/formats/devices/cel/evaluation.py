"""One evaluation of a checked tree: variables, operators that short-circuit, and comprehensions."""

from collections.abc import Callable, Iterator
from typing import Any

from fairtide.formats.devices.cel import functions
from fairtide.formats.devices.cel.cost import MOST_STEPS, TOO_COSTLY, Meter, TooCostlyError
from fairtide.formats.devices.cel.device import Device
from fairtide.formats.devices.cel.facts import DeviceFacts
from fairtide.formats.devices.cel.tree import (
    Call,
    Comprehension,
    Constant,
    Identifier,
    ListLiteral,
    MapLiteral,
    Node,
    Select,
)
from fairtide.formats.devices.cel.values import (
    ABSENT,
    NUMBER_NAMES,
    TYPE_NAMES,
    EvaluationError,
    LiteralMap,
    Map,
    Optional,
    Type,
    Value,
    no_overload,
    no_such_key,
    type_name,
)
from fairtide.formats.devices.cel.verdicts import Reading, Verdict
from fairtide.model.errors import quoted

_Scope = dict[str, Value]  # a variable may hold an error, which is raised only if it is used

_ERROR_STEPS = 10
_TYPES = {name: Type(name) for name in TYPE_NAMES.values()}


def evaluate(tree: Node, facts: DeviceFacts) -> tuple[Verdict, list[Reading], int]:
    """The verdict, the readings that it follows from, and the steps that it took."""
    meter = Meter()
    device = Device(facts, meter)
    verdict: Verdict
    try:
        value = _value(meter, tree, {"device": device})
        verdict = value if type(value) is bool else f"gives {type_name(value)}, not bool"
    except EvaluationError as error:
        verdict = str(error)
    except TooCostlyError:
        verdict = TOO_COSTLY
    return verdict, device.readings(), min(meter.steps, MOST_STEPS)


def is_supported(function: str) -> bool:
    return function in _OPERATORS or functions.is_supported(function)


def _value(meter: Meter, node: Node, scope: _Scope) -> Value:
    meter.charge(1)
    return node.value if type(node) is Constant else _VISITS[type(node)](meter, node, scope)


def _value_or_error(meter: Meter, node: Node, scope: _Scope) -> Value:
    try:
        return _value(meter, node, scope)
    except EvaluationError as error:
        meter.charge(_ERROR_STEPS)
        return error.with_traceback(None)


def _identifier(_: Meter, node: Identifier, scope: _Scope) -> Value:
    if node.name in scope:
        if type(value := scope[node.name]) is EvaluationError:
            raise value
        return value
    if node.name in _TYPES:
        return _TYPES[node.name]
    raise EvaluationError(f"{quoted(node.name)} is not supported")


def _select(meter: Meter, node: Select, scope: _Scope) -> Value:
    operand = _value(meter, node.operand, scope)
    if not node.is_presence_test:
        return _look_up(meter, operand, node.field, is_optional=False)
    meter.charge(4)
    if type(operand) is Optional:
        operand = operand.value
    return isinstance(operand, Map) and operand.has(node.field)


def _look_up(meter: Meter, container: Value, key: Value, *, is_optional: bool) -> Value:
    meter.charge(3)
    if type(container) is Optional:
        if not container.present:
            return ABSENT
        container, is_optional = container.value, True
    if isinstance(container, Map):
        found = container.find(key)
    elif type(container) is tuple:
        if type_name(key) not in NUMBER_NAMES or key % 1:
            raise no_overload("[]", container, key)
        found = Optional(True, container[int(key)]) if 0 <= key < len(container) else ABSENT
    else:
        found = ABSENT
    if is_optional:
        return found
    if found.present:
        return found.value
    raise EvaluationError("index out of range") if type(container) is tuple else no_such_key(key)


def _call(meter: Meter, node: Call, scope: _Scope) -> Value:
    if operator := _OPERATORS.get(node.function):
        return operator(meter, node, scope)
    arguments = tuple([_value(meter, argument, scope) for argument in node.arguments])
    return functions.call(meter, node.function, node.is_method, arguments)


def _index(meter: Meter, node: Call, scope: _Scope) -> Value:
    container = _value(meter, node.arguments[0], scope)
    key = _value(meter, node.arguments[1], scope)
    return _look_up(meter, container, key, is_optional="?" in node.function)


def _logical(meter: Meter, node: Call, scope: _Scope) -> bool:
    """Either side can decide, even if the other is an error."""
    deciding = node.function == "_||_"
    error = None
    for argument in node.arguments:
        value = _value_or_error(meter, argument, scope)
        if value is deciding:
            return bool(value)
        if error is None and type(value) is not bool:
            error = value if type(value) is EvaluationError else no_overload(node.function, value)
    if error is not None:
        raise error
    return not deciding


def _conditional(meter: Meter, node: Call, scope: _Scope) -> Value:
    if type(condition := _value(meter, node.arguments[0], scope)) is not bool:
        raise no_overload("?:", condition)
    return _value(meter, node.arguments[1 if condition else 2], scope)


def _is_not_false(meter: Meter, node: Call, scope: _Scope) -> bool:
    return _value_or_error(meter, node.arguments[0], scope) is not False


def _fallback(meter: Meter, node: Call, scope: _Scope) -> Value:
    if type(optional := _value(meter, node.arguments[0], scope)) is not Optional:
        raise no_overload(node.function, optional)
    if not optional.present:
        return _value(meter, node.arguments[1], scope)
    return optional if node.function == "or" else optional.value


def _present(meter: Meter, node: ListLiteral, scope: _Scope) -> Iterator[tuple[int, Value]]:
    """The elements with their indices, without the optional ones that are absent."""
    meter.charge(2)
    for index, element in enumerate(node.elements):
        value = _value(meter, element, scope)
        if index not in node.optional_indices:
            yield index, value
        elif type(value) is not Optional:
            raise no_overload("?", value)
        elif value.present:
            yield index, value.value


def _list(meter: Meter, node: ListLiteral, scope: _Scope) -> Value:
    return tuple([value for _, value in _present(meter, node, scope)])


def _map(meter: Meter, node: MapLiteral, scope: _Scope) -> Value:
    meter.charge(4 + len(node.keys))
    keys = [_value(meter, key, scope) for key in node.keys]
    return LiteralMap((keys[index], value) for index, value in _present(meter, node.values, scope))


def _comprehension(meter: Meter, node: Comprehension, scope: _Scope) -> Value:
    source = _value(meter, node.source, scope)
    elements = source.names() if isinstance(source, Map) else source
    if type(elements) is not tuple:
        raise EvaluationError(f"can't iterate over {type_name(source)}")
    meter.charge(2)
    inner = {**scope, node.accumulator: _value_or_error(meter, node.initial, scope)}
    for element in elements:
        inner[node.variable] = element
        if _value(meter, node.condition, inner) is False:
            break
        inner[node.accumulator] = _value_or_error(meter, node.step, inner)
    return _value(meter, node.result, inner)


_VISITS: dict[type, Callable[[Meter, Any, _Scope], Value]] = {
    Identifier: _identifier,
    Select: _select,
    Call: _call,
    ListLiteral: _list,
    MapLiteral: _map,
    Comprehension: _comprehension,
}
_OPERATORS: dict[str, Callable[[Meter, Call, _Scope], Value]] = {
    "_&&_": _logical,
    "_||_": _logical,
    "_?_:_": _conditional,
    "_[_]": _index,
    "_[?_]": _index,
    "_?._": _index,
    "@not_strictly_false": _is_not_false,
    "or": _fallback,
    "orValue": _fallback,
}
