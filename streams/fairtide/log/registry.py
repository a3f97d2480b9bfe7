"""The schemas that writers registered in a log, held in bounded memory.

Anyone may write to `schemas`, so only so many are held, and an event of another is rejected.
Which ones depends on the topic alone. Nothing registered there can shut out Fairtide itself:

| a schema of | is |
| --- | --- |
| this release, with the older ones that it writes | built in |
| an input of an earlier release | known by its digest, and needs no slot |
| an output, or an event that a round accepted | looked up in the topic if it isn't held |
| any other input that can be read | given one of `MAX_SCHEMAS` slots |
| anything else | given none; the first few are remembered, to say what is wrong with them |
"""

import json
from collections.abc import Callable
from contextlib import closing
from functools import cache, lru_cache
from typing import Any, NamedTuple

from fastavro import parse_schema
from msgspec.structs import fields

from fairtide.log.contract import Log
from fairtide.log.released import RELEASED_INPUTS, digest_of_schema
from fairtide.log.schemas import (
    ALL_TYPES,
    INPUT_TYPES,
    MAX_SCHEMA_BYTES,
    TYPE_OF_NAME,
    canonical_form,
    field_paths,
    header_of,
    own_schema,
    own_schemas,
)
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.shape import Shape

MAX_SCHEMAS = 4_096
_MOST_WITHOUT_SLOT = 1_024
_MOST_LOOKED_UP = 256
_MOST_PARSED = 256  # a parsed schema can take twenty times the memory of its text


class Reader(NamedTuple):
    """How to read what one writer schema wrote."""

    offset: int  # of its registration
    kind: Any = None
    parsed: Callable[[], Any] = dict
    unknown_fields: str = ""
    problem: str = ""

    @property
    def reads_inputs(self) -> bool:
        return self.kind in INPUT_TYPES and (self.kind is Shape or not self.unknown_fields)


@cache
def own_readers() -> dict[bytes, Reader]:
    return {
        each.header: _own_reader(kind, each.parsed)
        for kind in ALL_TYPES
        for each in own_schemas(kind)
    }


def _own_reader(kind: Any, parsed: Any) -> Reader:
    return Reader(-1, kind, lambda: parsed)


@cache
def _own_headers() -> dict[str, bytes]:
    """Spares every reader the fingerprinting of this release's schemas, which is slow."""
    return {each.text: each.header for kind in ALL_TYPES for each in own_schemas(kind)}


@lru_cache(maxsize=_MOST_PARSED)
def _parsed(text: bytes) -> Any:
    return parse_schema(json.loads(canonical_form(text.decode())))


def _foreign_reader(offset: int, text: bytes, canonical: str) -> Reader:
    schema = json.loads(canonical)
    kind = TYPE_OF_NAME.get(schema.get("name", "")) if isinstance(schema, dict) else None
    if kind is None or schema["type"] != "record":
        return Reader(offset, problem="its schema names no record type that this release knows")
    try:
        paths = field_paths(canonical)
    except InputError as error:
        return Reader(offset, problem=str(error))
    if missing := _required_fields(kind) - paths:
        problem = f"its schema lacks fields that have no default: {', '.join(sorted(missing))}"
        return Reader(offset, problem=problem)
    parse_schema(schema)
    unknown = ", ".join(sorted(paths - _known_fields(kind)))[:200]
    return Reader(offset, kind, lambda: _parsed(text), unknown)


@cache
def _known_fields(kind: Any) -> frozenset[str]:
    return field_paths(own_schema(kind).text)


@cache
def _required_fields(kind: Any) -> frozenset[str]:
    return frozenset(field.name for field in fields(kind) if field.required)


class Registry:
    """`text_of` gives the schema in a message of the `schemas` topic, or raises."""

    def __init__(self, log: Log | None, text_of: Callable[[bytes], str]) -> None:
        self.end = 0  # how far the topic has been read
        self.readers = dict(own_readers())  # by header
        self.first_left_out: int | None = None  # the offset of the first schema that isn't held
        self._log = log
        self._text_of = text_of
        self._own_registered: set[bytes] = set()
        self._slots_taken = 0
        self._without_slot = 0
        self._looked_up: dict[bytes, Reader | None] = {}

    def __contains__(self, header: bytes) -> bool:
        """Whether the topic, as far as it has been read, registers the schema."""
        if header in own_readers():
            return header in self._own_registered
        return self.look_up(header) is not None

    def refresh(self) -> None:
        if self._log and self._log.ends([Topic.SCHEMAS])[Topic.SCHEMAS] > self.end:
            span = self._log.span(Topic.SCHEMAS)
            for record in self._log.read(Topic.SCHEMAS, max(span.start, self.end), span.end):
                self._learn(record.offset, record.value)
            self.end = span.end
            self._looked_up = {key: found for key, found in self._looked_up.items() if found}

    def look_up(self, header: bytes) -> Reader | None:
        """A schema whether it is held or not. This may read the topic, so it is for no verdict."""
        if header in self.readers or self.first_left_out is None:
            return self.readers.get(header)
        if header not in self._looked_up:
            if len(self._looked_up) >= _MOST_LOOKED_UP:
                self._looked_up.clear()
            self._looked_up[header] = self._search(header)
        return self._looked_up[header]

    def _search(self, header: bytes) -> Reader | None:
        assert self._log
        with closing(self._log.read(Topic.SCHEMAS, self.first_left_out, self.end)) as records:
            for record in records:
                found = self._open(record.offset, record.value)
                if found and found[0] == header:
                    return found[1]
        return None

    def _learn(self, offset: int, value: bytes) -> None:
        """The first schema with a fingerprint wins."""
        if (found := self._open(offset, value)) is None:
            return
        header, reader = found
        if header in own_readers():
            self._own_registered.add(header)
        elif header not in self.readers:
            if header in RELEASED_INPUTS or self._take_room(reader):
                self.readers[header] = reader
            elif self.first_left_out is None:
                self.first_left_out = offset

    def _take_room(self, reader: Reader) -> bool:
        if reader.reads_inputs:
            self._slots_taken += 1
            return self._slots_taken <= MAX_SCHEMAS
        self._without_slot += 1
        return self._without_slot <= _MOST_WITHOUT_SLOT

    def _open(self, offset: int, value: bytes) -> tuple[bytes, Reader] | None:
        """A registration's header and reader. What isn't a schema registers nothing."""
        if len(value) > MAX_SCHEMA_BYTES:
            return None
        try:
            text = self._text_of(value)
            if header := _own_headers().get(text):
                return header, own_readers()[header]
            canonical = canonical_form(text)
            header = header_of(canonical)
            # A fingerprint is easy to forge, and a digest isn't.
            if RELEASED_INPUTS.get(header) not in (None, digest_of_schema(canonical)):
                return None
            return header, _foreign_reader(offset, text.encode(), canonical)
        except Exception:  # noqa: BLE001 (fastavro's errors for a malformed schema are of any type)
            return None
