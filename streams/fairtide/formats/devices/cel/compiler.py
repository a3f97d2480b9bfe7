"""From an expression to a tree that can be evaluated, or to the reason why not."""

from fairtide.formats.devices.cel import evaluation, functions, library
from fairtide.formats.devices.cel.cost import TOO_COSTLY, Meter, TooCostlyError
from fairtide.formats.devices.cel.device import FIELDS
from fairtide.formats.devices.cel.tree import (
    Call,
    Comprehension,
    Constant,
    Identifier,
    ListLiteral,
    MapLiteral,
    Node,
    Select,
    walk,
)
from fairtide.formats.devices.cel.values import EvaluationError
from fairtide.model.errors import InputError, quoted

_MOST_BYTES = 10 * 1024  # as in Kubernetes
_MOST_NODES = 2_500
# The checker has no limits of its own. Each wrapper can deepen a type, and each map with a computed
# key can double it. Empty literals, whose types it must infer, take quadratic time.
_MOST_WRAPPERS = 32
_MOST_COMPUTED_MAPS = 1
_MOST_EMPTY_LITERALS = 256
_MACROS = ("all", "exists", "exists_one", "existsOne")


def compile_selector(expression: str) -> Node:
    try:
        size = len(expression.encode())
    except UnicodeEncodeError:
        raise InputError("is not valid Unicode") from None
    if size > _MOST_BYTES:
        raise InputError(f"is longer than {_MOST_BYTES} bytes")
    tree = library.parse(expression)
    nodes = list(walk(tree))
    _check_size(nodes)
    _check_functions(nodes)
    if not any(map(_hides_device, nodes)):
        _check_fields(nodes)
    # With the fields declared, the checker would take `has(device.driver)` for a string.
    library.check(expression, with_fields=not any(map(_tests_field, nodes)))
    _check_patterns(nodes)
    return tree


def _check_size(nodes: list[Node]) -> None:
    computed_maps = sum(type(node) is MapLiteral and _is_computed(node.keys) for node in nodes)
    if (
        len(nodes) > _MOST_NODES
        or sum(map(_is_wrapper, nodes)) > _MOST_WRAPPERS
        or sum(map(_is_empty_literal, nodes)) > _MOST_EMPTY_LITERALS
        or computed_maps > _MOST_COMPUTED_MAPS
    ):
        raise InputError("is too complex")


def _is_wrapper(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function in ("optional.of", "type") and _is_computed(node.arguments)
    return isinstance(node, ListLiteral) and _is_computed(node.elements)


def _is_empty_literal(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function == "optional.none"
    return (type(node) is Constant and node.value == ()) or (
        type(node) is MapLiteral and not node.keys
    )


def _is_computed(nodes: tuple[Node, ...]) -> bool:
    return any(type(node) is not Constant for node in nodes)


def _check_functions(nodes: list[Node]) -> None:
    # Innermost first, since a method of an unsupported type is not the cause.
    for node in reversed(nodes):
        if isinstance(node, Call) and not evaluation.is_supported(node.function):
            form = " in this form" if node.function in _MACROS else ""
            raise InputError(f"calls {quoted(node.function)}, which is not supported{form}")


def _hides_device(node: Node) -> bool:
    return isinstance(node, Comprehension) and "device" in (node.variable, node.accumulator)


def _tests_field(node: Node) -> bool:
    return (
        isinstance(node, Select)
        and node.is_presence_test
        and type(node.operand) is Identifier
        and node.operand.name == "device"
    )


def _check_fields(nodes: list[Node]) -> None:
    for node in nodes:
        match node:
            case Select(Identifier("device"), field) if field not in FIELDS:
                raise InputError(f"a device has no field {quoted(field)}")


def _check_patterns(nodes: list[Node]) -> None:
    meter = Meter()
    try:
        for node in nodes:
            match node:
                case Call("matches", (_, Constant(pattern))):
                    functions.call(meter, "matches", True, ("", pattern))
    except EvaluationError:
        raise InputError("has an invalid regular expression") from None
    except TooCostlyError:
        raise InputError(TOO_COSTLY) from None
