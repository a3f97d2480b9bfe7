"""Dropping the history before a snapshot, once an export is shown to hold all of it."""

from contextlib import closing

from msgspec import Struct

from fairtide.audit.replay import Progress, replay, require_verified
from fairtide.core import MAX_SKEW_MS, Core
from fairtide.formats.times import format_time, wall_clock_ms
from fairtide.log.contract import Log, Span
from fairtide.log.ranges import envelopes, last_whole_round, oldest_open_claim
from fairtide.log.rounds import PARTS, WholeRound, find_round, find_snapshot
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.errors import FairtideError, InputError

# In this order, `run`, `replay` and `export` work wherever a trim is interrupted.
_ORDER = (*INPUTS, Topic.ROUNDS, *PARTS)


class Drop(Struct, frozen=True, kw_only=True):
    topic: Topic
    before_offset: int
    records: int
    size_bytes: int


class TrimPlan(Struct, frozen=True, kw_only=True):
    pool: str
    first_round: int  # that the pool holds now
    snapshot_round: int  # that it will start with
    snapshot_hash: str
    snapshot_offset: int  # in `rounds`
    drops: list[Drop]


def plan_trim(
    log: Log, export: Log, before_round: int | None = None, progress: Progress | None = None
) -> TrimPlan:
    """Up to the export's last snapshot. Changes nothing, and raises if anything would be lost."""
    _check_pools(log, export)
    require_verified(replay(export, progress=progress))
    return plan_verified_trim(log, export, before_round)


def _check_pools(log: Log, export: Log) -> WholeRound:
    """Returns the pool's last round."""
    if export.pool != log.pool:
        raise InputError(f"the export is of pool {export.pool}, not {log.pool}")
    last = last_whole_round(log)
    if last is None:
        raise FairtideError(f"pool {log.pool} has no rounds, so there is nothing to trim")
    return last


def plan_verified_trim(log: Log, export: Log, before_round: int | None = None) -> TrimPlan:
    """As `plan_trim`, for an export that has been replayed."""
    last, first_round = _check_pools(log, export), next(envelopes(log))[2].number
    # A snapshot holds no rows. Views start from the round after one, so that must exist.
    latest = max(last.record.number - 1, first_round)
    base = _base(export, min(before_round or latest, latest))
    drops = []
    if base.record.number >= first_round:
        _check_same_snapshot(log, base)
        _check_clock(log, base, last)
        cuts = _cuts(log, export, base)
        drops = [_covered(log, export, topic, cuts[topic]) for topic in _ORDER if topic in cuts]
    return TrimPlan(
        pool=log.pool,
        first_round=first_round,
        snapshot_round=base.record.number,
        snapshot_hash=base.hash,
        snapshot_offset=base.offset,
        drops=[drop for drop in drops if drop.records],
    )


def carry_out(log: Log, plan: TrimPlan) -> None:
    for drop in plan.drops:
        log.trim(drop.topic, drop.before_offset)


def _base(export: Log, latest: int) -> WholeRound:
    offset = find_snapshot(export, find_round(export, latest + 1))
    base = None if offset is None else last_whole_round(export, offset + 1)
    if base is None:
        raise InputError(f"the export has no snapshot at or before round {latest}")
    return base


def _check_same_snapshot(log: Log, base: WholeRound) -> None:
    """The pool's own copy must be whole, since every recovery may come to rest on it."""
    number = base.record.number
    own = last_whole_round(log, base.offset + 1)
    if own is None or (own.offset, own.hash) != (base.offset, base.hash):
        raise FairtideError(
            f"the export is of another history: the pool has no round {number} "
            f"with hash {base.hash}"
        )
    Core(own.snapshot())


def _check_clock(log: Log, base: WholeRound, last: WholeRound) -> None:
    """To take back the usage of a clock that was ahead, views need the rounds before its jump."""
    if last.record.time_ms > (now_ms := wall_clock_ms()) + MAX_SKEW_MS:
        raise FairtideError(
            f"the pool's time, {format_time(last.record.time_ms)}, is ahead of this machine's, "
            f"{format_time(now_ms)}; set the clocks right, and trim once the two agree"
        )
    _, _, record = next(envelopes(log, base.offset + 1), (0, None, base.record))
    if record.time_ms > last.record.time_ms:
        raise FairtideError(
            f"round {record.number} is dated {format_time(record.time_ms)}, after the latest "
            "round; trim to a snapshot before the clock went ahead, or after its correction"
        )


def _cuts(log: Log, export: Log, base: WholeRound) -> dict[Topic, int]:
    """The snapshot's round stays whole, with what it read."""
    cuts = {Topic(span.topic): span.start for span in base.record.inputs}
    for _, envelope, _ in envelopes(export, None, base.offset):
        cuts |= {Topic(name): span.end for name, span in envelope.spans.items()}
    if Topic.DECISIONS in cuts:
        cuts[Topic.DECISIONS] = oldest_open_claim(log, base, cuts[Topic.DECISIONS])
    return cuts | {Topic.ROUNDS: base.offset}


def _covered(log: Log, export: Log, topic: Topic, before: int) -> Drop:
    """Compare each record that would go with the export's."""
    span, records, size_bytes = Span(log.span(topic).start, before), 0, 0
    copied_from = max(span.start, export.span(topic).start)
    with (
        closing(log.read(topic, *span)) as originals,
        closing(export.read(topic, copied_from, before)) as copies,
    ):
        for record in originals:
            if record != next(copies, None):
                raise FairtideError(
                    f"the export doesn't cover all that would be dropped: it lacks offset "
                    f"{record.offset} of {topic}; export again without --from-round"
                )
            records += 1
            size_bytes += len(record.value) + len(record.key or b"")
    return Drop(topic=topic, before_offset=before, records=records, size_bytes=size_bytes)
