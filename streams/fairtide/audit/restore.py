"""Seeding an empty pool from an export's last state.

    source = read_source(folder, usage)     # verifies; touches no pool
    restore(source, log)

A restore first commits a void attempt at the link, which makes schedulers wait, and last the link.
So wherever it is cut short, the pool has no round, and it can be run again.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fairtide.audit.lineage import Usage
from fairtide.audit.link import bridged_clusters, linked_ledger, state_after
from fairtide.audit.replay import Progress, replay, require_verified
from fairtide.core import ENGINE_REVISION
from fairtide.formats.times import wall_clock_ms
from fairtide.log import commits, snapshots
from fairtide.log.codec import Codec, encode, encode_all
from fairtide.log.contract import (
    CommitUnknown,
    Fenced,
    Log,
    Message,
    OpenTransaction,
    Span,
    Writer,
    last_record,
)
from fairtide.log.folder.archive import archived_in, open_folder
from fairtide.log.folder.log import FolderLog
from fairtide.log.folder.manifest import MANIFEST_NAME
from fairtide.log.links import link_of, link_record
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import PARTS, RoundReader, WholeRound, input_digest, open_envelope
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import ControlEvent
from fairtide.model.rounds import (
    InputSpan,
    RoundEnvelope,
    RoundRecord,
    Tally,
    round_hash,
    tally_of,
)
from fairtide.model.rows import CarriedUsage, PodState, Report
from fairtide.processors.step import State

# The lost pool went on for an unknown number of rounds, but made fewer than one a millisecond. So
# the link skips a number for each since the export, and these more for clocks that disagree.
_SKIPPED_ROUNDS = 1_000_000
_ATTEMPTS = 3


class Source(Struct, frozen=True, kw_only=True):
    """All that a restore takes from an export."""

    export: Path
    pool: str
    state: State
    schemas: list[bytes]
    usage: bytes


class Restored(Struct, frozen=True, kw_only=True):
    pool: str
    export: str
    export_pool: str
    restored_from: int  # the export's last round
    previous_hash: str  # and its hash
    export_time_ms: int
    round: int  # the link
    hash: str
    written: bool  # false if an earlier run had finished
    nodes: int
    running: int
    waiting: int
    bridged_clusters: list[str]
    control: ControlEvent | None


def read_source(
    folder: Path,
    usage: Usage,
    expect: Mapping[int, str] | None = None,
    progress: Progress | None = None,
) -> Source:
    """Of an archive, only the latest export is replayed. Raises unless it verifies."""
    chain = archived_in(folder)
    path = chain[-1].path if chain else folder
    if not (path / MANIFEST_NAME).exists():
        raise InputError(f"{folder} is no export, nor one pool's folder of them")
    with closing(FolderLog(path)) as export, closing(open_folder(folder)) as history:
        verdict = require_verified(replay(export, expect=expect, progress=progress), path)
        if not verdict.last_round:
            raise InputError(f"{path} has no rounds, so there is nothing to restore")
        state = state_after(export, verdict.last_round)
        return Source(
            export=path,
            pool=export.pool,
            state=state,
            schemas=[record.value for record in export.read(Topic.SCHEMAS)],
            usage=usage.count_usage(history, history.span(Topic.ROUNDS).end),
        )


def restore(source: Source, log: Log, clock_ms: Callable[[], int] = wall_clock_ms) -> Restored:
    """Raises if the pool has any round but this very link."""
    written = False
    for attempts_left in reversed(range(_ATTEMPTS + 1)):
        # Before leading, which would fence a scheduler that is at work.
        try:
            if link := _earlier_link(source, log):
                return _summary(source, log, link, written=written)
        except OpenTransaction:  # a broker lost a commit's markers, which only leading mends
            if not _ends_in_a_link(log):
                raise
        try:
            if attempts_left:
                written = True
                with closing(log.lead()) as writer:
                    _attempt(source, log, writer, clock_ms())
        except (Fenced, CommitUnknown):
            if attempts_left == 1:
                raise
    raise CommitUnknown("the restore's commits were torn; run it again")


def _ends_in_a_link(log: Log) -> bool:
    last = last_record(log, Topic.ROUNDS)
    return last is not None and bool(open_envelope(Codec(log), last.value)[1].restored_from)


def _earlier_link(source: Source, log: Log) -> WholeRound | None:
    begun, last = link_record(log), last_whole_round(log)
    is_same = begun is not None and begun.previous_hash == source.state.hash
    if last and is_same and last.record.restored_from:
        return link_of(log)
    if last and is_same:
        problem = f"was restored from this export, and has gone on to round {last.record.number}"
    elif last:
        problem = f"has rounds, up to {last.record.number}"
    elif begun and not is_same:
        problem = f"has an unfinished restore of another export, up to round {begun.restored_from}"
    elif not begun and any(next(log.read(each), None) for each in (Topic.ROUNDS, *PARTS)):
        problem = "holds part of what a scheduler wrote"
    elif log.span(Topic.ROUNDS).start:
        problem = "has had rounds, which were deleted"
    else:
        return None
    raise FairtideError(
        f"pool {log.pool} {problem}, so nothing is restored; choose another --pool or, if nothing "
        "in this one is of use, stop its processes and delete all its topics"
    )


def _attempt(source: Source, log: Log, writer: Writer, own_ms: int) -> None:
    commits.settle_leftovers(log, writer)
    if _earlier_link(source, log):  # only now is the end of the log final
        return
    heading = _heading(source, log, own_ms, writer.broker_time_ms() or own_ms)
    with closing(RoundReader(log)) as reader:
        if next(reader.read(), None):
            return
        void = _commit_void(log, writer, reader, heading)
        if next(reader.read(void.end), None) or reader.torn is None:
            raise CommitUnknown("the record that begins the restore was aborted")
        schemas_end = _copy_schemas(source, log, reader.codec)
        _commit_link(source, writer, reader, replace(heading, schemas_end=schemas_end))


def _heading(source: Source, log: Log, own_ms: int, broker_ms: int) -> RoundRecord:
    """The link's record, without its messages. Every attempt has the first one's number."""
    last, begun = source.state.ledger, link_record(log)
    skipped = _SKIPPED_ROUNDS + max(0, max(own_ms, broker_ms) - last.now_ms)
    time_ms, nothing = max(broker_ms, last.now_ms), tally_of(())
    starts = {topic: log.span(topic).start for topic in INPUTS}  # what is there is read next
    return RoundRecord(
        number=begun.number if begun else last.round + skipped,
        time_ms=time_ms,
        previous_hash=source.state.hash,
        engine_revision=ENGINE_REVISION,
        inputs=tuple(InputSpan(topic.value, at, at, 0) for topic, at in starts.items()),
        input_digest=input_digest({}),
        schemas_end=0,
        decided=False,
        refresh=False,
        report=Report(),
        decisions=nothing,
        rows=nothing,
        rejects=nothing,
        next_deadline_ms=time_ms,
        restored_from=last.round,
    )


def _commit_void(log: Log, writer: Writer, reader: RoundReader, heading: RoundRecord) -> Span:
    """It also accounts for the messages that a torn attempt left without a record."""
    orphans = {
        topic: [record.offset for record in log.read(topic, reader.named_ends.get(topic))]
        for topic in PARTS
    }
    spans = {topic: Span(found[0], found[-1] + 1) for topic, found in orphans.items() if found}
    unmet = Tally(max(map(len, orphans.values())) + 1, "")
    void = replace(heading, input_digest="", decisions=unmet, rows=unmet, rejects=unmet)
    return commits.commit_envelope(writer, _enveloped(void), spans, reader)


def _copy_schemas(source: Source, log: Log, codec: Codec) -> int:
    """In their order, which decides who has a slot. Returns where the topic then ends."""
    present = {record.value for record in log.read(Topic.SCHEMAS)}
    if missing := [value for value in dict.fromkeys(source.schemas) if value not in present]:
        log.append(Topic.SCHEMAS, list(map(Message, missing)))
    codec.register()
    return codec.schemas_end


def _commit_link(source: Source, writer: Writer, reader: RoundReader, heading: RoundRecord) -> None:
    number = heading.number
    ledger = linked_ledger(source.state.ledger, number, heading.time_ms)
    framed = map(snapshots.framed, ledger.dump())
    chunks, snapshot, records = snapshots.pack(number, framed, ENGINE_REVISION)
    rows = encode_all([CarriedUsage(round=number, data=source.usage)])
    record = replace(heading, rows=tally_of(rows), snapshot=snapshot, snapshot_records=records)
    values = {Topic.DECISIONS: [], Topic.LEDGER: rows, Topic.SNAPSHOTS: chunks}
    commits.commit_round(writer, values, _enveloped(record), reader)


def _enveloped(record: RoundRecord) -> RoundEnvelope:
    sealed = encode(record)
    return RoundEnvelope(record=sealed, hash=round_hash(sealed))


def _summary(source: Source, log: Log, link: WholeRound, *, written: bool) -> Restored:
    """Of the link as the pool has it, which also shows that it loads."""
    ledger = State.from_snapshot(link).ledger
    states = [pod.state for pod in ledger.pods.values() if pod.queue]
    return Restored(
        pool=log.pool,
        export=str(source.export),
        export_pool=source.pool,
        restored_from=link.record.restored_from,
        previous_hash=link.record.previous_hash,
        export_time_ms=source.state.ledger.now_ms,
        round=link.record.number,
        hash=link.hash,
        written=written,
        nodes=len(ledger.nodes),
        running=len(states) - states.count(PodState.WAITING),
        waiting=states.count(PodState.WAITING),
        bridged_clusters=bridged_clusters(ledger),
        control=ledger.control,
    )
