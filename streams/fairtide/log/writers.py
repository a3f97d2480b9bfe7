"""Avro writers, compiled from this release's schemas. They give the bytes that fastavro would.

fastavro needs a copy of each record as a dictionary, and walks the schema beside it. Writing from
the record's attributes, and remembering the numbers and maps that recur, takes a tenth of the time.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fairtide.log.memo import RECURRING_FIELDS, Memo

Writer = Callable[[Any], bytes]

_SMALL_MAP_ITEMS = 6
# Each primitive type as an expression, so that such a field costs no call.
_EXPRESSIONS = {
    "boolean": r"(b'\1' if {0} else b'\0')",
    "long": "longs[{0}]",
    "double": "double({0})",
    "bytes": "longs[len({0})] + {0}",
    "string": r"(longs[len(data := text.encode())] + data if (text := {0}) != '' else b'\0')",
}


def long_bytes(number: int) -> bytes:
    if not -(2**63) <= number < 2**63:
        raise OverflowError(f"{number} doesn't fit in 64 bits")
    rest, data = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        data.append(rest & 0x7F | 0x80)
        rest >>= 7
    data.append(rest)
    return bytes(data)


def _text(text: str) -> bytes:
    data = text.encode()
    return long_bytes(len(data)) + data


_longs = Memo(long_bytes)
_texts = Memo(_text)


class Successor(NamedTuple):
    """The writer of the records that a schema can't hold."""

    write: Writer
    fields: Sequence[str]  # those with any of these set,
    symbols: Sequence[tuple[str, str]]  # or with any of these fields at that symbol


def compile_writer(
    schema: Any, header: bytes, adapters: Mapping[str, Writer], successor: Successor | None = None
) -> Writer:
    """For a record. `adapters` turn the values of the `Record.field`s they name into bytes."""
    return _Compiler(adapters).record(schema, header, successor)


class _Compiler:
    def __init__(self, adapters: Mapping[str, Writer]) -> None:
        self._adapters = adapters
        self._named: dict[str, Any] = {}
        self._scope = {
            "longs": _longs,
            "texts": _texts,
            "double": struct.Struct("<d").pack,
            "join": b"".join,
        }

    def record(
        self, schema: Any, header: bytes = b"", successor: Successor | None = None
    ) -> Writer:
        parts = [repr(header)]
        for field in schema["fields"]:
            adapter = self._adapters.get(f"{schema['name']}.{field['name']}")
            value = f"value.{field['name']}"
            if field["type"] != "string":
                parts.append(self._expression(field["type"], value, adapter))
            elif field["name"] in RECURRING_FIELDS:
                parts.append(f"texts[{value}]")
            else:
                parts += [f"longs[len(data := {value}.encode())]", "data"]
        written = f"join(({', '.join(parts)}))"
        if successor:
            tests = [f"value.{name}" for name in successor.fields]
            tests += [f"value.{name} == {symbol!r}" for name, symbol in successor.symbols]
            written = f"{self._name(successor.write)}(value) if {' or '.join(tests)} else {written}"
        return self._function(written)

    def _expression(self, schema: Any, value: str, adapter: Writer | None = None) -> str:
        if isinstance(schema, dict) and "name" in schema:
            self._named[schema["name"]] = schema
        match self._named.get(schema, schema) if isinstance(schema, str) else schema:
            case ["null", some]:
                written = self._expression(some, value, adapter)
                return rf"(b'\0' if {value} is None else b'\2' + {written})"
            case "bytes" if adapter:
                return f"longs[len(data := {self._name(adapter)}({value}))] + data"
            case str(primitive):
                return _EXPRESSIONS[primitive].format(value)
            case {"type": "enum", "symbols": symbols}:
                indexes = {symbol: long_bytes(index) for index, symbol in enumerate(symbols)}
                return f"{self._name(indexes)}[{value}]"
            case {"type": "array", "items": items}:
                write = self._array(self._function(self._expression(items, "value")))
            case {"type": "map", "values": values}:
                return self._map(values, value)
            case record:
                return f"{self._name(self.record(record))}({value})"
        return rf"({self._name(write)}({value}) if {value} else b'\0')"

    def _array(self, write_item: Writer) -> Writer:
        return lambda items: _longs[len(items)] + b"".join(map(write_item, items)) + b"\0"

    def _map(self, values: Any, mapping: str) -> str:
        key, value = "texts[value[0]]", self._expression(values, "value[1]")
        write_entry = self._function(f"{key} + {value}")
        write = self._array(write_entry)
        if values not in ("string", "long"):
            return rf"({self._name(write)}(sorted({mapping}.items())) if {mapping} else b'\0')"
        entries = Memo(write_entry)

        def write_small(items: tuple[tuple[str, Any], ...]) -> bytes:
            return b"".join([_longs[len(items)], *map(entries.__getitem__, sorted(items)), b"\0"])

        small = f"{self._name(Memo(write_small))}[tuple({mapping}.items())]"
        large = f"{self._name(write)}(sorted({mapping}.items()))"
        written = f"{small} if len({mapping}) <= {_SMALL_MAP_ITEMS} else {large}"
        return rf"(({written}) if {mapping} else b'\0')"

    def _name(self, helper: Any) -> str:
        name = f"helper_{len(self._scope)}"
        self._scope[name] = helper
        return name

    def _function(self, expression: str) -> Writer:
        # Only this release's own schemas get here, never one from a log.
        function: Writer = eval(f"lambda value: {expression}", self._scope)
        return function
