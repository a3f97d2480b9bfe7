"""Copying a range of rounds, with all that they read and wrote, into a new log folder."""

from contextlib import closing
from pathlib import Path

from msgspec import Struct

from fairtide.log.contract import Damaged, Log, Span
from fairtide.log.folder.log import FolderLog
from fairtide.log.folder.manifest import MANIFEST_NAME, load_manifest, topic_path
from fairtide.log.ranges import envelopes, last_whole_round, oldest_open_claim, span_of_rounds
from fairtide.log.rounds import PARTS
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.errors import InputError


class Export(Struct, frozen=True, kw_only=True):
    folder: str
    pool: str
    first_round: int
    last_round: int
    last_hash: str
    records: dict[str, int]  # by topic
    size_bytes: int


def export(
    log: Log, folder: Path, from_round: int | None = None, to_round: int | None = None
) -> Export:
    """Records keep their offsets and bytes, so the copy has the same hashes."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; an export needs a new or empty folder")
    spans = _spans(log, span_of_rounds(log, from_round, to_round))
    copy = FolderLog.create(folder, log.pool)
    try:
        with closing(copy):
            for topic, span in spans.items():
                with closing(log.read(topic, *span)) as records:
                    copy.copy_topic(topic, span, records)
            first, last = next(envelopes(copy))[2], last_whole_round(copy)
            if last is None or last.offset < _last_offset(copy):
                raise Damaged("messages of the last round to export are missing")
    except BaseException:
        for path in (folder / MANIFEST_NAME, *(topic_path(folder, topic) for topic in Topic)):
            path.unlink(missing_ok=True)
        raise
    extents = load_manifest(folder).topics
    return Export(
        folder=str(folder),
        pool=log.pool,
        first_round=first.number,
        last_round=last.record.number,
        last_hash=last.hash,
        records={topic.value: extent.records for topic, extent in extents.items()},
        size_bytes=sum(extent.length_bytes for extent in extents.values()),
    )


def _last_offset(log: Log) -> int:
    with closing(log.read_backwards(Topic.ROUNDS)) as messages:
        return next(messages).offset


def _spans(log: Log, rounds: Span) -> dict[Topic, Span]:
    """`rounds` comes last, so that a copy that was killed midway can't pass for a log."""
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    for _, envelope, record in envelopes(log, *rounds):
        read = [(span.topic, span.start, span.end) for span in record.inputs]
        written = [(name, span.start, span.end) for name, span in envelope.spans.items()]
        for name, start, end in read + written:
            starts.setdefault(name, start)
            ends[name] = end
    if rounds.start == log.span(Topic.ROUNDS).start:
        starts = {topic: log.span(topic).start for topic in Topic}
    elif Topic.DECISIONS in starts and (base := last_whole_round(log, rounds.start + 1)):
        starts[Topic.DECISIONS] = oldest_open_claim(log, base, starts[Topic.DECISIONS])
    spans = {Topic.SCHEMAS: log.span(Topic.SCHEMAS)}
    for topic in (*INPUTS, *PARTS):
        start = starts.get(topic, 0)
        spans[topic] = Span(start, max(start, ends.get(topic, 0)))
    return spans | {Topic.ROUNDS: rounds}
