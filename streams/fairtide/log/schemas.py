"""This release's Avro schemas, and the vetting of schemas that others wrote with.

Once released, a field is never removed or renamed, and a new one needs a default. A new field
changes what is accepted or written, so it also needs a new `ENGINE_REVISION`.

A release refuses a schema with a field that it doesn't know, even one at its default. So what
passes between programs of different releases is written with the oldest schema that holds it.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple, get_args

from fastavro.schema import fingerprint, parse_schema, to_parsing_canonical_form
from msgspec import Struct

from fairtide.model.changes import Change, Decision, Hold
from fairtide.model.errors import InputError
from fairtide.model.events import Event, GroupEvent, NodeEvent, ObjectKind, PodEvent, SyncEvent
from fairtide.model.rounds import (
    Fragment,
    Reject,
    RoundEnvelope,
    RoundRecord,
    SchemaRecord,
    SnapshotChunk,
)
from fairtide.model.rows import Row
from fairtide.model.shape import Shape
from fairtide.model.state import StateRecord

MARKER = b"\xc3\x01"  # of Avro's single-object encoding; the schema's fingerprint follows
HEADER_BYTES = 10
MAX_SCHEMA_BYTES = 64 * 1024
_MAX_DEPTH = 24
_MAX_JSON_DEPTH = 200
_MAX_TYPES = 2_000
_PRIMITIVES = {"boolean", "int", "long", "float", "double", "bytes", "string"}

INPUT_TYPES: tuple[type[Struct], ...] = (*get_args(Event), Shape)
ALL_TYPES: tuple[type[Struct], ...] = (
    *get_args(Event | Change | Row | StateRecord),
    *(Shape, RoundRecord, RoundEnvelope, Reject, SnapshotChunk, Fragment, SchemaRecord),
)
TYPE_OF_NAME = {f"fairtide.{kind.__name__}": kind for kind in ALL_TYPES}


class Additions(NamedTuple):
    """What one release added to a record. Each field's default is empty, zero or false."""

    fields: tuple[str, ...] = ()
    symbols: tuple[tuple[str, str], ...] = ()  # a field, and a symbol of its enum


# For inputs, `decisions` and `rounds`, from the latest release back to 0.1.0.
ADDITIONS: dict[type[Struct], tuple[Additions, ...]] = {
    Shape: (
        Additions(
            (
                *("time_limit_seconds", "deadline_seconds", "role", "placeholder"),
                *("awaits_volumes", "claims", "claimed", "attachments", "exclusive_volumes"),
                *("topology", "preferred_nodes", "preferred_pods", "preferred_spread"),
            )
        ),
    ),
    PodEvent: (
        Additions(
            ("gang_run", "workload", "nominated_node", "devices", "queue_alias", "array_size")
        ),
    ),
    NodeEvent: (Additions(("devices", "counters", "attach_limits")),),
    GroupEvent: (Additions(("roles", "succeeded")),),
    SyncEvent: (Additions(symbols=(("kind", ObjectKind.BUDGET.value),)),),
    Decision: (Additions(("guest", "despite_budget", "devices")),),
    Hold: (Additions(("amounts", "limits", "request", "overdue")),),
    RoundRecord: (Additions(("restored_from",)),),
}


class Schema(NamedTuple):
    text: str  # in Parsing Canonical Form
    header: bytes
    parsed: Any


def schema_definition(kind: type[Struct]) -> Any:
    """The `.avsc` file of a record type, with its docs and defaults."""
    return json.loads(files("fairtide.schemas").joinpath(f"{kind.__name__}.avsc").read_bytes())


def definitions(kind: type[Struct]) -> list[Any]:
    """Each that this release writes the type with, from its own to the oldest."""
    found = [schema_definition(kind)]
    for added in ADDITIONS.get(kind, ()):
        older = deepcopy(found[-1])
        kept = {each["name"]: each for each in older["fields"] if each["name"] not in added.fields}
        for name, symbol in added.symbols:
            kept[name]["type"]["symbols"].remove(symbol)
        found.append(older | {"fields": list(kept.values())})
    return found


@cache
def own_schemas(kind: type[Struct]) -> tuple[Schema, ...]:
    """In the order of `definitions`."""
    return tuple(map(_schema, definitions(kind)))


def own_schema(kind: type[Struct]) -> Schema:
    """The one that has every field."""
    return own_schemas(kind)[0]


def _schema(definition: Any) -> Schema:
    text = to_parsing_canonical_form(definition)
    return Schema(text, header_of(text), parse_schema(definition))


def header_of(canonical_text: str) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(canonical_text, "CRC-64-AVRO"))


def canonical_form(text: str) -> str:
    """Another writer's schema in Parsing Canonical Form. Raises, with any type, if it has none."""
    definition = json.loads(text)
    level = [definition]
    # Bounded here, or the depth of the caller's stack would decide what can be registered.
    for _ in range(_MAX_JSON_DEPTH):
        objects = [each for each in level if isinstance(each, dict)]
        names = "".join(f"{each.get('name')}{each.get('namespace')}" for each in objects)
        if '"' in names or "\\" in names:  # the form has no escapes, so these would change it
            raise InputError("a name in the schema holds a quote or a backslash")
        level = [item for each in level if isinstance(each, list) for item in each]
        level += [value for each in objects for value in each.values()]
        if not level:
            return to_parsing_canonical_form(definition)
    raise InputError(f"the schema's JSON nests more than {_MAX_JSON_DEPTH} deep")


def field_paths(canonical_text: str) -> frozenset[str]:
    """The dotted path of every field. Refuses a schema whose records could be slow to read.

    In what is left, every value takes a byte or more and nests only so deep. So whatever lengths
    and counts a message claims, reading it takes time in proportion to its size.
    """
    paths = list(islice(_walk(json.loads(canonical_text), "", {}, 0), _MAX_TYPES + 1))
    if len(paths) > _MAX_TYPES:
        raise InputError(f"its schema has more than {_MAX_TYPES:,} parts")
    return frozenset(paths)


def _walk(schema: Any, path: str, named: dict[str, Any], depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        raise InputError(f"its schema is recursive, or nests more than {_MAX_DEPTH} deep")
    yield path
    for part, part_path in _parts(schema, path, named):
        yield from _walk(part, part_path, named, depth + 1)


def _parts(schema: Any, path: str, named: dict[str, Any]) -> list[tuple[Any, str]]:
    match schema:
        case list():
            return [(branch, path) for branch in schema if branch != "null"]
        case str() if schema in _PRIMITIVES:
            return []
        case str() if schema in named:
            # A reader may take a bare name for another type, such as "null" or an outer record.
            if "." not in schema:
                raise InputError("its schema refers to a type that has no namespace")
            return [(named[schema], path)]
        case {"type": "array", "items": items}:
            return [(items, path)]
        case {"type": "map", "values": values}:
            return [(values, f"{path}[key]")]
        case {"type": "record", "name": name, "fields": [_, *_] as fields}:
            named[name] = schema
            return [(field["type"], f"{path}.{field['name']}".lstrip(".")) for field in fields]
        case {"type": "enum" | "fixed", "name": name}:
            named[name] = schema
            return []
    raise InputError("its schema has a type that takes no bytes, outside a union")
