"""Records to bytes and back, in Avro's single-object encoding.

    value = encode(record)                    # any record type; same value, same bytes
    log.append(Topic(topic_of(event)), [Message(encode(event))])

    codec = Codec(log)                        # reads writer schemas from the log, when needed
    codec.register(INPUT_TYPES)               # a writer does this once, before it writes
    codec.decode_event(topic, value)          # an input; `InputError` has the cause of a reject
    codec.decode(value, Reject)               # an output of that type or union, or `Unreadable`
    codec.decode_all(values, Change)          # a round's outputs, with fragments joined

A record is read with its writer's schema and resolved by field name: a field that the writer
lacks takes its default, and one that this release lacks is an error.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from io import BytesIO
from types import UnionType
from typing import Any, TypeVar, overload

from fastavro import schemaless_reader
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from fairtide.log.contract import MAX_RECORD_BYTES, Log, LogError, Message
from fairtide.log.readers import UNUSUAL, QuickReader, compile_reader
from fairtide.log.registry import MAX_SCHEMAS, Reader, Registry
from fairtide.log.schemas import (
    ADDITIONS,
    ALL_TYPES,
    HEADER_BYTES,
    MARKER,
    definitions,
    own_schemas,
)
from fairtide.log.topics import Topic
from fairtide.log.writers import Successor, Writer, compile_writer
from fairtide.model.conversion import convert
from fairtide.model.errors import InputError
from fairtide.model.events import Event, PodEvent, topic_of
from fairtide.model.limits import MAX_EVENT_BYTES, MAX_TERMS
from fairtide.model.reasons import Wait
from fairtide.model.rounds import Fragment, SchemaRecord
from fairtide.model.shape import Blocker, Shape
from fairtide.model.state import PodRecord

SLICE_BYTES = MAX_RECORD_BYTES - 10_000  # leaves room for framing, and for zlib's worst case
_CACHED_SHAPES = 16_384
_CACHED_SHAPE_BYTES = 4_096
# Unknown fields may nest records so that each byte takes 4 KiB of memory to read.
_MAX_UNKNOWN_SHAPE_BYTES = 16 * 1024
_EVER = 2**63
_NO_LABELS: dict[str, str] = {}
_JOBS, _PODS = Topic.JOBS, Topic.PODS

_T = TypeVar("_T")
_Find = Callable[[bytes], Reader | None]  # a schema by its header
_encoded_shapes: dict[str, bytes] = {}


class Unreadable(LogError):  # noqa: N818
    """An output is damaged, or was written by a release that knows more than this one."""


class _UnknownSchemaError(InputError):
    pass


def encode(record: Struct) -> bytes:
    """The record's canonical bytes, by the oldest schema that holds it. Limits aren't checked."""
    return _writers[type(record)](record)


class _Writers(dict[type[Struct], Writer]):
    def __missing__(self, kind: type[Struct]) -> Writer:
        return self.setdefault(kind, _writer(kind))


_writers = _Writers()


def _writer(kind: type[Struct]) -> Writer:
    adapters = {"PodEvent.shape": _encode_shape}
    (definition, schema), *older = zip(definitions(kind), own_schemas(kind), strict=True)
    write = compile_writer(definition, schema.header, adapters)
    fields: list[str] = []
    symbols: list[tuple[str, str]] = []
    for (definition, schema), added in zip(older, ADDITIONS.get(kind, ()), strict=True):
        fields, symbols = [*fields, *added.fields], [*symbols, *added.symbols]
        successor = Successor(write, fields, symbols)
        write = compile_writer(definition, schema.header, adapters, successor)
    return write


def encode_all(records: Iterable[Struct]) -> list[bytes]:
    """The values of the messages for some outputs: one each, or fragments for a huge one."""
    whole = [_writers[type(record)](record) for record in records]
    if max(map(len, whole), default=0) <= MAX_RECORD_BYTES:
        return whole
    values = []
    for value in whole:
        if len(value) <= MAX_RECORD_BYTES:
            values.append(value)
            continue
        for start in range(0, len(value), SLICE_BYTES):
            end = start + SLICE_BYTES
            values.append(encode(Fragment(data=value[start:end], last=end >= len(value))))
    return values


def _encode_shape(shape: Shape) -> bytes:
    value = _encoded_shapes.get(shape.key)
    if value is None:
        value = encode(shape)
        _remember(_encoded_shapes, shape.key, value, len(value))
    return value


def _remember(shapes: dict[Any, _T], key: object, shape: _T, size_bytes: int) -> None:
    if size_bytes <= _CACHED_SHAPE_BYTES:
        if len(shapes) >= _CACHED_SHAPES:
            shapes.clear()
        shapes[key] = shape


class _QuickReaders(dict[bytes, QuickReader]):
    """By header, for this release's own schemas, whose verdict depends on no registration."""

    def __init__(self) -> None:
        self._shapes: dict[bytes, Shape] = {}

    def __missing__(self, header: bytes) -> QuickReader:
        kind, age = _own_kinds()[header]
        return self.setdefault(header, compile_reader(kind, age, self._read_shape))

    def _read_shape(self, value: bytes) -> Shape:
        if (shape := self._shapes.get(value)) is None:
            header = value[:HEADER_BYTES]
            if _own_kinds()[header][0] is not Shape:
                raise TypeError
            shape = self[header](value)
            _remember(self._shapes, value, shape, len(value))
        return shape


@cache
def _own_kinds() -> dict[bytes, tuple[type[Struct], int]]:
    return {
        schema.header: (kind, age)
        for kind in ALL_TYPES
        for age, schema in enumerate(own_schemas(kind))
    }


class Codec:
    """Decodes one log's records. Without a log, it knows only this release's schemas."""

    def __init__(self, log: Log | None = None) -> None:
        self._log = log
        self._registered = Registry(log, self._schema_in)
        self._held = self._registered.readers.get
        self._for_events: _Find = self._held
        self._shapes: dict[bytes, Shape] = {}
        self._quick = _QuickReaders()

    @property
    def schemas_end(self) -> int:
        """How far the `schemas` topic has been read."""
        return self._registered.end

    def refresh(self, reaching: int = 0) -> int:
        """Learn the schemas registered since the last call. Returns `schemas_end`.

        `reaching` is a position that a round has read up to, so that a stale end is doubted.
        """
        if self._log and reaching > self.schemas_end:
            self._log.end_reaching(Topic.SCHEMAS, reaching)
        self._registered.refresh()
        return self.schemas_end

    def register(self, kinds: Iterable[type[Struct]] = ALL_TYPES) -> None:
        """Put this release's schemas for these types in the log, unless they are there."""
        assert self._log
        self.refresh()
        schemas = [each for kind in kinds for each in own_schemas(kind)]
        missing = [each for each in schemas if each.header not in self._registered]
        if missing:
            messages = [Message(encode(SchemaRecord(schema.text))) for schema in missing]
            self._log.append(Topic.SCHEMAS, messages)
            self.refresh()

    def decode_event(self, topic: Topic, value: bytes, schemas_end: int | None = None) -> Event:
        """An input, or `InputError` with the cause. Does no I/O, so `refresh` first.

        Pass a round's `schemas_end` to reach its verdict, whatever has been registered since.
        """
        if len(value) > MAX_EVENT_BYTES:
            raise InputError(f"its {len(value):,} bytes are over the limit of {MAX_EVENT_BYTES:,}")
        event: Event
        try:
            event = self._quick[value[:HEADER_BYTES]](value)
            if type(event) is PodEvent and topic is (_PODS if event.cluster else _JOBS):
                return event
            is_read = isinstance(event, Event)
        except UNUSUAL:
            is_read = False
        if not is_read:
            end = _EVER if schemas_end is None else schemas_end
            event = self._decode(value, Event, end, self._for_events)
        if (proper := topic_of(event)) != topic:
            raise InputError(f"this {type(event).__name__} belongs in topic {proper}, not {topic}")
        return event

    @contextmanager
    def trusting(self, accepted: Iterable[bytes]) -> Iterator[None]:
        """Within this, `decode_event` reads the events that a recorded round accepted.

        Another release may have held a schema that this one has no slot for. Entering may do I/O.
        """
        found: dict[bytes, Reader | None] = {}

        def look_up(header: bytes) -> Reader | None:
            return found.setdefault(header, self._registered.look_up(header))

        for value in accepted if self._registered.first_left_out is not None else ():
            with suppress(InputError):
                self._decode(value, Event, _EVER, look_up)
        self._for_events = found.get if found else self._held
        try:
            yield
        finally:
            self._for_events = self._held

    @overload
    def decode(self, value: bytes, expected: type[_T]) -> _T: ...
    @overload
    def decode(self, value: bytes, expected: UnionType | None = None) -> Any: ...
    def decode(self, value: bytes, expected: Any = None) -> Any:
        """Any record, or only one of a type or union. Raises `Unreadable` with the cause."""
        try:
            record = self._quick[value[:HEADER_BYTES]](value)
            if expected is None or isinstance(record, expected):
                return record
        except UNUSUAL:
            pass
        try:
            try:
                return self._decode(value, expected or Struct, _EVER, self._held)
            except _UnknownSchemaError:
                self.refresh()
                return self._decode(value, expected or Struct, _EVER, self._registered.look_up)
        except InputError as error:
            raise Unreadable(f"a record can't be read: {error}") from None

    def decode_all(self, values: Iterable[bytes], expected: Any) -> list[Any]:
        """The inverse of `encode_all`, for records of a type or union."""
        records, slices = [], []
        either = expected | Fragment
        for value in values:
            record = self.decode(value, either)
            if type(record) is not Fragment:
                records.append(record)
                continue
            slices.append(record.data)
            if record.last:
                records.append(self.decode(b"".join(slices), expected))
                slices = []
        return records

    def _schema_in(self, value: bytes) -> str:
        record: SchemaRecord = self._decode(value, SchemaRecord, 0, self._held)
        return record.schema

    def _reader(self, value: bytes, expected: Any, schemas_end: int, find: _Find) -> Reader:
        reader = find(value[:HEADER_BYTES])
        if reader is None or reader.offset >= schemas_end:
            if len(value) < HEADER_BYTES or not value.startswith(MARKER):
                raise InputError("it is not in Avro's single-object encoding, which starts C3 01")
            name = value[len(MARKER) : HEADER_BYTES].hex()
            cause = f"its schema, {name}, is not in the schemas topic"
            left_out = self._registered.first_left_out
            if left_out is not None and left_out < schemas_end:
                cause += f", or can't be used, or came after the first {MAX_SCHEMAS:,} that can"
            raise _UnknownSchemaError(cause)
        if reader.problem:
            raise InputError(reader.problem)
        if not issubclass(reader.kind, expected):
            raise InputError(f"a {reader.kind.__name__} doesn't belong here")
        return reader

    def _decode(self, value: bytes, expected: Any, schemas_end: int, find: _Find) -> Any:
        reader = self._reader(value, expected, schemas_end, find)
        if reader.unknown_fields:
            raise InputError(
                f"this {reader.kind.__name__} has fields that this release doesn't know: "
                f"{reader.unknown_fields}"
            )
        fields = _read(value, reader)
        if reader.kind is PodEvent or reader.kind is PodRecord:
            pod = fields.get("event", fields)
            if isinstance(pod, dict) and isinstance(pod.get("shape"), bytes):
                pod["shape"] = self._decode_shape(pod["shape"], schemas_end, find)
                record = _convert(fields, reader)
                _share_parts(record if reader.kind is PodEvent else record.event)
                return record
        return _convert(fields, reader)

    def _decode_shape(self, value: bytes, schemas_end: int, find: _Find) -> Shape:
        try:
            reader = self._reader(value, Shape, schemas_end, find)  # first, for the verdict
            if shape := self._shapes.get(value):
                return shape
            if reader.unknown_fields and len(value) > _MAX_UNKNOWN_SHAPE_BYTES:
                raise InputError(
                    f"with unknown fields, its {len(value):,} bytes are over the limit of "
                    f"{_MAX_UNKNOWN_SHAPE_BYTES:,}"
                )
            decoded: Shape = _convert(_read(value, reader), reader)
        except InputError as error:
            raise type(error)(f"shape: {error}") from None
        if reader.unknown_fields:
            blocker = Blocker(Wait.UNSUPPORTED.value, f"unknown fields: {reader.unknown_fields}")
            decoded = replace(decoded, blockers=(*decoded.blockers[: MAX_TERMS - 1], blocker))
        _remember(self._shapes, value, decoded, len(value))
        return decoded


@lru_cache(maxsize=_CACHED_SHAPES)
def _first_seen(*texts: str) -> tuple[str, ...]:
    return texts


def _share_parts(event: PodEvent) -> None:
    """A ledger keeps each pod's event, so what many have in common is kept once."""
    source, namespace, queue = _first_seen(event.source, event.namespace, event.queue)
    force_setattr(event, "source", source)
    force_setattr(event, "namespace", namespace)
    force_setattr(event, "queue", queue)
    if not event.labels:
        force_setattr(event, "labels", _NO_LABELS)


def _read(value: bytes, reader: Reader) -> Any:
    buffer = BytesIO(value)
    buffer.seek(HEADER_BYTES)
    try:
        fields = schemaless_reader(buffer, reader.parsed())
    except (EOFError, IndexError, OverflowError, ValueError):
        # The library's own words would make a reject's bytes depend on its version.
        raise InputError(f"this {reader.kind.__name__} is cut short or malformed") from None
    if left := len(value) - buffer.tell():
        raise InputError(f"{left:,} bytes follow this {reader.kind.__name__}")
    return fields


def _convert(fields: Any, reader: Reader) -> Any:
    return convert(fields, reader.kind, reader.kind.__name__)
