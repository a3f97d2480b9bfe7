"""Where to start reading so as to know all of a round, and the rounds at given moments."""

from collections.abc import Iterator
from contextlib import closing

from fairtide.engine.node_rows import node_rows
from fairtide.formats.times import format_moment, parse_moment
from fairtide.ledger import Ledger
from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import find_round, open_envelope
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.model.rows import NodeRow
from fairtide.processors.replica import Replica
from fairtide.views.query import RoundView

_LONGEST_ROUND_NUMBER = 18


def records_before(log: Log, end: int | None) -> Iterator[tuple[int, RoundEnvelope, RoundRecord]]:
    """The records before a position in `rounds`, with their offsets, the newest first."""
    codec = Codec(log)
    with closing(log.read_backwards(Topic.ROUNDS, end)) as messages:
        for message in messages:
            yield message.offset, *open_envelope(codec, message.value)


def round_view(envelope: RoundEnvelope, record: RoundRecord) -> RoundView:
    return RoundView(
        number=record.number,
        time_ms=record.time_ms,
        hash=envelope.hash,
        events=sum(span.count for span in record.inputs),
        rejects=record.rejects.count,
        snapshot=record.snapshot is not None,
        timings_us=envelope.timings_us,
        report=record.report,
    )


def latest_rounds(log: Log, end: int, limit: int) -> list[RoundView]:
    """So many rounds before a position, the newest first."""
    views: list[RoundView] = []
    for _, envelope, record in records_before(log, end):
        if not views or record.number < views[-1].number:  # else a torn attempt
            views.append(round_view(envelope, record))
        if len(views) >= limit:
            break
    return views


def replica_for(log: Log, end: int) -> Replica:
    """A replica that passes a round with all rows before a position, or as early as it can.

    A snapshot holds the ledger but no rows. The round after one writes them all.
    """
    earliest = next((offset + 1 for offset, _, record in envelopes(log) if record.snapshot), None)
    if earliest is None:
        raise Damaged("no round with a snapshot is left to start from")
    if end <= earliest:
        return Replica(log, before=earliest)
    _, envelope, _ = next(records_before(log, end))
    return Replica(log, before=max(earliest, (envelope.snapshot_offset or 0) + 1))


def all_node_rows(ledger: Ledger) -> list[NodeRow]:
    """Each node's row, between rounds."""
    ledger.nodes.touched = set(ledger.nodes.by_id)
    rows = [row for row in node_rows(ledger) if not row.deleted]
    ledger.nodes.touched = set()
    return rows


def position_after(log: Log, moment: str) -> int:
    """The position in `rounds` after the round with a number, or the last by a time."""
    last = next(records_before(log, None), None)
    first = _first_record(log, log.span(Topic.ROUNDS).start)
    if last is None or first is None:
        return 0
    digits = moment.strip().replace(",", "")
    if digits.isdecimal() and len(digits) <= _LONGEST_ROUND_NUMBER:
        if not first.number <= int(digits) <= last[2].number:
            raise InputError(f"the log has rounds {first.number} to {last[2].number}, not {digits}")
        return find_round(log, int(digits) + 1)
    time_ms = parse_moment(moment)
    if time_ms < first.time_ms:
        span = f"{format_moment(first.time_ms)} to {format_moment(last[2].time_ms)}"
        raise InputError(f"the log runs from {span}, so nothing is known of {moment.strip()}")
    low, high = log.span(Topic.ROUNDS)
    while low < high:
        middle = (low + high) // 2
        record = _first_record(log, middle)
        low, high = (middle + 1, high) if record and record.time_ms <= time_ms else (low, middle)
    return low


def _first_record(log: Log, start: int) -> RoundRecord | None:
    return next((record for _, _, record in envelopes(log, start)), None)
