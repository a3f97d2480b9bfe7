"""Avro readers, compiled from this release's schemas, for records that are plainly well formed.

They build a record straight from its bytes, within the limits of its type, in about a quarter of
the time that fastavro and a conversion take. They judge nothing: at anything unusual they raise one
of `UNUSUAL`, and the caller leaves the verdict, and its words, to those two.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import count
from types import CodeType
from typing import Any

from msgspec import Struct, inspect
from msgspec.structs import replace

from fairtide.log.memo import MOST_REMEMBERED, RECURRING_FIELDS, Memo
from fairtide.log.schemas import HEADER_BYTES, definitions
from fairtide.model.errors import InputError
from fairtide.model.events import PodEvent
from fairtide.model.shape import Shape

QuickReader = Callable[[bytes], Any]
UNUSUAL = (LookupError, ValueError, TypeError, struct.error, InputError)

_SHORT_BYTES = 63  # a length up to this takes one byte
_MOST_TAIL_BYTES = 1_024
# From this field on, alike pods have the same bytes, which are read once for all of them.
_TAIL_STARTS = {PodEvent: "queue"}


def _long(data: bytes) -> int:
    number = 0
    for byte in reversed(data):
        number = number << 7 | byte & 0x7F
    if number >> 64:
        raise ValueError
    return number >> 1 ^ -(number & 1)


_varint: Any = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]").match
_longs = Memo(_long)


def _doubled_length(data: bytes, at: int, most: int) -> tuple[int, int]:
    """As Avro writes it, and where it ends."""
    written = _varint(data, at)[0]
    if not 0 < (length := _longs[written]) <= most:
        raise ValueError
    return 2 * length, at + len(written)


_SCOPE = {
    "small": tuple(_long(bytes([byte])) for byte in range(128)),
    "varint": _varint,
    "longs": _longs,
    "texts": Memo(bytes.decode),
    "doubled_length": _doubled_length,
    "double": struct.Struct("<d").unpack_from,
    "replace": replace,
    "no_entries": {},
}


def compile_reader(kind: type[Struct], age: int, read_shape: QuickReader) -> QuickReader:
    """For a type's own schema or, at a greater `age`, an older one. It skips the header."""
    code, helpers = _compiled(kind, age)
    scope = {**_SCOPE, **helpers, "read_shape": read_shape, "tails": {}}
    exec(code, scope)  # Only this release's own schemas get here, never one from a log.
    reader: QuickReader = scope["read"]
    return reader


@cache
def _compiled(kind: type[Struct], age: int) -> tuple[CodeType, dict[str, Any]]:
    compiler = _Compiler()
    source = compiler.function(definitions(kind)[age], inspect.type_info(kind))
    return compile(source, f"<reader of {kind.__name__}>", "exec"), compiler.helpers


def _arguments(variables: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={variable}" for name, variable in variables.items())


class _Compiler:
    """Its statements read `data` from `at` on, and each value goes to a variable of its own."""

    def __init__(self) -> None:
        self.helpers: dict[str, Any] = {}
        self._lines = ["def read(data):", f" at = {HEADER_BYTES}"]
        self._depth = 1
        self._named: dict[str, Any] = {}
        self._numbers = count()

    def function(self, schema: Any, kind: Any) -> str:
        tail_start, types = _TAIL_STARTS.get(kind.cls), {f.name: f.type for f in kind.fields}
        variables: dict[str, str] = {}
        for field in schema["fields"]:
            if (name := field["name"]) == tail_start:
                with self._block("if (alike := tails.get(tail := data[at:])) is not None"):
                    self._add(f"return replace(alike, {_arguments(variables)})")
            variables[name] = self._value(field["type"], types[name], name)
        self._require("at == len(data)")  # a slice past the end was cut short
        self._add(f"record = {self._helper(kind.cls)}({_arguments(variables)})")
        if tail_start:
            self._add(f"if len(tails) >= {MOST_REMEMBERED}: tails.clear()")
            self._add(f"if len(tail) <= {_MOST_TAIL_BYTES}: tails[tail] = record")
        self._add("return record")
        return "\n".join(self._lines)

    def _value(self, schema: Any, kind: Any, field: str = "") -> str:
        into = f"value_{next(self._numbers)}"
        if isinstance(schema, dict) and "name" in schema:
            self._named[schema["name"]] = schema
        match self._named.get(schema, schema) if isinstance(schema, str) else schema, kind:
            case ["null", some], inspect.UnionType(types=(present, inspect.NoneType())):
                self._add("size = data[at]; at += 1")
                with self._block("if size"):
                    self._require("size == 2")
                    self._add(f"{into} = {self._value(some, present)}")
                self._add(f"else: {into} = None")
            case "boolean", inspect.BoolType():
                self._add(f"{into} = (False, True)[data[at]]; at += 1")
            case "long", inspect.IntType():
                self._integer(into, kind)
            case "double", inspect.FloatType(gt=None, ge=None, lt=None, le=None):
                self._add(f"{into}, = double(data, at); at += 8")
            case "string", inspect.StrType(pattern=None):
                decoded = "texts[{}]" if field in RECURRING_FIELDS else "{}.decode()"
                self._sized(into, kind, decoded, "''")
            case "bytes", inspect.BytesType():
                self._sized(into, kind, "{}", "b''")
            case "bytes", inspect.StructType(cls=cls) if cls is Shape:
                self._sized(into, inspect.BytesType(min_length=1), "read_shape({})", "")
            case {"type": "enum", "symbols": symbols}, inspect.EnumType():
                members = {2 * index: kind.cls(symbol) for index, symbol in enumerate(symbols)}
                self._add(f"{into} = {self._helper(members)}[data[at]]; at += 1")
            case {"type": "array" | "map"} as collection, _:
                self._collection(into, collection, kind, is_shared=field in RECURRING_FIELDS)
            case {"type": "record", "fields": fields}, inspect.StructType():
                types = {each.name: each.type for each in kind.fields}
                read = {
                    f["name"]: self._value(f["type"], types[f["name"]], f["name"]) for f in fields
                }
                self._add(f"{into} = {self._helper(kind.cls)}({_arguments(read)})")
            case _:
                raise NotImplementedError(f"no reader of {schema} as {kind}")
        return into

    def _integer(self, into: str, kind: Any) -> None:
        self._add(f"if (size := data[at]) < 128: {into} = small[size]; at += 1")
        self._add(f"else: {into} = longs[written := varint(data, at)[0]]; at += len(written)")
        for test, bound in ((">=", kind.ge), (">", kind.gt), ("<=", kind.le), ("<", kind.lt)):
            if bound is not None:
                self._require(f"{into} {test} {bound}")

    def _sized(self, into: str, kind: Any, converted: str, empty: str) -> None:
        """Text has no more characters than bytes, so bounding those is enough."""
        with self._if_sized(into, kind, empty):
            self._add(f"{into} = {converted.format('data[at:(at := at + (size >> 1))]')}")

    def _collection(self, into: str, schema: Any, kind: Any, *, is_shared: bool) -> None:
        """Of one block, as every writer of Fairtide's makes it."""
        is_map = schema["type"] == "map"
        assert isinstance(kind, inspect.DictType if is_map else inspect.VarTupleType)
        empty = ("no_entries" if is_shared else "{}") if is_map else "()"
        with self._if_sized(into, kind, empty):
            self._add(f"{into} = {'{}' if is_map else '[]'}")
            with self._block("for _ in range(size >> 1)"):
                if isinstance(kind, inspect.DictType):
                    key = self._value("string", kind.key_type)
                    self._add(f"{into}[{key}] = {self._value(schema['values'], kind.value_type)}")
                else:
                    self._add(f"{into}.append({self._value(schema['items'], kind.item_type)})")
            self._require("not data[at]")
            self._add("at += 1" if is_map else f"at += 1; {into} = tuple({into})")

    @contextmanager
    def _if_sized(self, into: str, kind: Any, empty: str) -> Iterator[None]:
        """Within it, `size` is twice a length that is above 0, and within the type's limit."""
        most = kind.max_length or 2**31
        assert most >= _SHORT_BYTES
        assert kind.min_length in (None, 1)
        self._add("size = data[at]; at += 1")
        with self._block("if size"):
            self._add(f"if size & 0x81: size, at = doubled_length(data, at - 1, {most})")
            yield
        self._add("else: raise ValueError" if kind.min_length else f"else: {into} = {empty}")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._add(f"{head}:")
        self._depth += 1
        yield
        self._depth -= 1

    def _require(self, condition: str) -> None:
        self._add(f"if not ({condition}): raise ValueError")

    def _add(self, statement: str) -> None:
        self._lines.append(" " * self._depth + statement)

    def _helper(self, helper: Any) -> str:
        name = f"helper_{len(self.helpers)}"
        self.helpers[name] = helper
        return name
