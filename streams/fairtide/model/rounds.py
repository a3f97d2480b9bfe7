"""What a step of the scheduler writes besides changes and rows. `docs/events.md` has the rules."""

from collections.abc import Iterable
from hashlib import sha256
from itertools import islice

import msgspec

from fairtide.model.rows import Report

MAX_CAUSE_CHARACTERS = 300


class InputSpan(msgspec.Struct, frozen=True):
    """The `count` records that a round read from a topic: offsets `start` up to `end`."""

    topic: str
    start: int
    end: int
    count: int


class Tally(msgspec.Struct, frozen=True):
    """How many messages a round wrote to a topic, and their digest."""

    count: int
    digest: str


class _Lengths(dict[int, bytes]):
    def __missing__(self, length: int) -> bytes:
        return length.to_bytes(4)


_LENGTHS = _Lengths({length: length.to_bytes(4) for length in range(1_024)})
_HASHED_AT_ONCE = 64
_NOTHING = Tally(0, sha256().hexdigest())


def tally_of(values: Iterable[bytes]) -> Tally:
    """SHA-256 over the values, each after its length in four big-endian bytes."""
    if not values:
        return _NOTHING
    digest, count, rest = sha256(), 0, iter(values)
    while some := list(islice(rest, _HASHED_AT_ONCE)):
        parts = some * 2
        parts[::2], parts[1::2] = map(_LENGTHS.__getitem__, map(len, some)), some
        digest.update(b"".join(parts))
        count += len(some)
    return Tally(count, digest.hexdigest())


class RoundRecord(msgspec.Struct, frozen=True, kw_only=True):
    """All of a round that is hashed. The same inputs give the same record on any machine."""

    number: int
    time_ms: int
    previous_hash: str  # empty in round 1
    engine_revision: int
    inputs: tuple[InputSpan, ...]  # every input topic, each starting where the last round ended
    input_digest: str
    schemas_end: int  # writer schemas from this offset on were unknown to the round
    decided: bool  # false if it read only part of a backlog, and so placed and preempted nothing
    refresh: bool  # it wrote every queue, share, node-type and line row
    report: Report
    decisions: Tally  # every change, not only `Decision`s
    rows: Tally
    rejects: Tally
    snapshot: Tally | None = None  # of its chunks, uncompressed: the ledger after this round
    snapshot_records: int = 0
    next_deadline_ms: int | None = None
    restored_from: int = 0  # in a link: the round of an export that `previous_hash` is of


class OutputSpan(msgspec.Struct, frozen=True):
    """Where a round's messages lie in a topic: offsets `start` up to `end`."""

    start: int
    end: int


class RoundEnvelope(msgspec.Struct, frozen=True, kw_only=True):
    """A message of the `rounds` topic.

    The record stays as the bytes that were hashed, so any later release can check the hash.
    """

    record: bytes
    hash: str
    spans: dict[str, OutputSpan] = {}  # by topic; none where the round wrote nothing
    snapshot_offset: int | None = None  # in `rounds`, of the latest earlier round with a snapshot
    timings_us: dict[str, int] = {}
    work: dict[str, int] = {}


def round_hash(record: bytes) -> str:
    """The hash of an encoded `RoundRecord`."""
    return sha256(record).hexdigest()


class Reject(msgspec.Struct, frozen=True, kw_only=True):
    """An input that was left out of the ledger, and why. The input itself stays in its topic."""

    round: int
    topic: str
    offset: int
    cause: str


class SnapshotChunk(msgspec.Struct, frozen=True, kw_only=True):
    """A zlib-compressed slice of a ledger's state records, each of which follows its length."""

    round: int
    data: bytes
    # Release 0.1.0 would lead after any revision. This field stops its standbys, which decode
    # every chunk, and spares its consumers, which read none.
    engine_revision: int = 1


class Fragment(msgspec.Struct, frozen=True, kw_only=True):
    """A slice of a change or row that is too large for one message."""

    data: bytes
    last: bool


class SchemaRecord(msgspec.Struct, frozen=True):
    """A writer's Avro schema. This record's own schema never changes."""

    schema: str
