"""An expression's syntax tree, read from the protocol buffer `cel.expr.ParsedExpr`.

The library shows its tree in no other form. Macros are already expanded into comprehensions.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtide.formats.devices.cel.values import Uint, Value
from fairtide.model.errors import InputError

TOO_DEEP = "is nested too deeply"
_MOST_DEPTH = 100
_NAMESPACES = ("optional", "sets", "strings")


class Constant(NamedTuple):
    value: Value


class Identifier(NamedTuple):
    name: str


class Select(NamedTuple):
    operand: "Node"
    field: str
    is_presence_test: bool


class Call(NamedTuple):
    function: str
    arguments: tuple["Node", ...]  # a method's receiver is the first
    is_method: bool


class ListLiteral(NamedTuple):
    elements: tuple["Node", ...]
    optional_indices: frozenset[int]


class MapLiteral(NamedTuple):
    keys: tuple["Node", ...]
    values: ListLiteral


class Comprehension(NamedTuple):
    variable: str
    accumulator: str
    source: "Node"
    initial: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Constant | Identifier | Select | Call | ListLiteral | MapLiteral | Comprehension
_Fields = defaultdict[int, list[Any]]


def read_tree(serialized: bytes) -> Node:
    """The tree of a parsed expression that is wrapped in a `google.protobuf.Any`."""
    parsed = _fields(_fields(serialized)[2][0])
    return _node(parsed[2][0], 0)


def walk(root: Node) -> Iterator[Node]:
    """Every node, parents first and left to right."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        match node:
            case Select():
                stack.append(node.operand)
            case Call():
                stack += reversed(node.arguments)
            case ListLiteral():
                stack += reversed(node.elements)
            case MapLiteral():
                stack += (node.values, *reversed(node.keys))
            case Comprehension():
                stack += (node.result, node.step, node.condition, node.initial, node.source)


def _node(message: bytes, depth: int) -> Node:
    if depth > _MOST_DEPTH:
        raise InputError(TOO_DEEP)
    expression = _fields(message)
    kind = max(expression)
    fields = _fields(expression[kind][0])

    def nodes(*numbers: int, of: _Fields = fields) -> tuple[Node, ...]:
        return tuple([_node(child, depth + 1) for number in numbers for child in of[number]])

    match kind:
        case 3:
            return Constant(_constant(fields))
        case 4:
            return Identifier(fields[1][0].decode())
        case 5:
            return Select(nodes(1)[0], b"".join(fields[2]).decode(), bool(fields[3]))
        case 6:
            return _call(fields[2][0].decode(), nodes(1, 3), bool(fields[1]))
        case 7:
            return _list(nodes(1), frozenset(_packed(b"".join(fields[2]))))
        case 8 if not fields[1]:
            entries = [_fields(entry) for entry in fields[2]]
            optional = frozenset(index for index, entry in enumerate(entries) if entry[5])
            values = ListLiteral(tuple(nodes(4, of=entry)[0] for entry in entries), optional)
            return MapLiteral(tuple(nodes(3, of=entry)[0] for entry in entries), values)
        case 9:
            return Comprehension(
                fields[1][0].decode(), fields[3][0].decode(), *nodes(2, 4, 5, 6, 7)
            )
    raise InputError("builds a message, which is not supported")


def _call(function: str, arguments: tuple[Node, ...], is_method: bool) -> Call:
    # The parser takes `sets.contains(a, b)` for a method of `sets`.
    if is_method and isinstance(first := arguments[0], Identifier) and first.name in _NAMESPACES:
        return Call(f"{first.name}.{function}", arguments[1:], False)
    return Call(function, arguments, is_method)


def _list(elements: tuple[Node, ...], optional_indices: frozenset[int]) -> Node:
    values = tuple(element.value for element in elements if isinstance(element, Constant))
    if len(values) == len(elements) and not optional_indices and tuple not in map(type, values):
        return Constant(values)
    return ListLiteral(elements, optional_indices)


def _constant(fields: _Fields) -> Value:
    [(kind, [raw])] = fields.items()
    match kind:
        case 1:
            return None
        case 2:
            return bool(raw)
        case 3:
            return raw - 2**64 if raw >= 2**63 else raw
        case 4:
            return Uint(raw)
        case 5:
            return struct.unpack("<d", raw)[0]
    return raw.decode() if kind == 6 else raw


def _fields(message: bytes) -> _Fields:
    """A message's fields by number: integers for varints, and bytes for the rest."""
    fields: _Fields = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        wire_type = tag & 7
        number, position = (8, position) if wire_type == 1 else _varint(message, position)
        if wire_type == 0:
            fields[tag >> 3].append(number)
        else:
            fields[tag >> 3].append(message[position : position + number])
            position += number
    return fields


def _packed(data: bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        number, position = _varint(data, position)
        yield number


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[position]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        position += 1
    return number | byte << shift, position + 1
