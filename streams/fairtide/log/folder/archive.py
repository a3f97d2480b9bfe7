"""An archive: a folder of exports that follow one another. `docs/log-format.md` gives the format.

The exports between two restores are one *history*. They share offsets, and so read as one log.
"""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

import msgspec

from fairtide.log.contract import Damaged, Log, Record, Span, Trimmed
from fairtide.log.folder.log import FolderLog
from fairtide.log.folder.manifest import MANIFEST_NAME
from fairtide.log.links import link_of, usage_in
from fairtide.log.local import LocalLog
from fairtide.log.ranges import envelopes, last_whole_round
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError

SEAL_NAME = "verified.json"
USAGE_NAME = "usage.json.gz"
_MAX_SEAL_BYTES = 1 << 16
_READ_ONLY = "an archive can only be read"


class Range(msgspec.Struct, frozen=True, kw_only=True):
    """The rounds of an export."""

    first_round: int
    last_round: int
    last_hash: str
    last_time_ms: int
    restored_from: int = 0  # if its first round is a link


class Entry(msgspec.Struct, frozen=True):
    path: Path
    range: Range
    is_sealed: bool  # it was replayed when it joined the archive


def read_entry(path: Path) -> Entry:
    try:
        with (path / SEAL_NAME).open("rb") as file:
            return Entry(path, msgspec.json.decode(file.read(_MAX_SEAL_BYTES), type=Range), True)
    except FileNotFoundError:
        pass
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{path / SEAL_NAME} can't be read: {error}") from None
    with closing(FolderLog(path)) as log:
        if (last := last_whole_round(log)) is None:
            raise InputError(f"{path} has no rounds")
        first = next(envelopes(log))[2]
    found = Range(
        first_round=first.number,
        last_round=last.record.number,
        last_hash=last.hash,
        last_time_ms=last.record.time_ms,
        restored_from=first.restored_from,
    )
    return Entry(path, found, False)


def seal(entry: Entry, usage: bytes | None) -> None:
    """Mark an export as verified, and store the usage up to its first round."""
    files = {USAGE_NAME: usage, SEAL_NAME: msgspec.json.format(msgspec.json.encode(entry.range))}
    for name, content in files.items():
        if content is not None:
            draft = entry.path / f"{name}.new"
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            move(draft, entry.path / name)


def unseal(entry: Entry) -> None:
    (entry.path / SEAL_NAME).unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename within a folder, durably."""
    source.replace(target)
    descriptor = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def exports_in(folder: Path) -> list[Entry]:
    """All of them, by their first rounds, and of equals the longest first."""
    paths = (each for each in folder.iterdir() if not each.name.startswith("."))
    # Unlike `Path.exists`, this passes over a volume's `lost+found`, which only root may enter.
    entries = [read_entry(each) for each in paths if os.access(each / MANIFEST_NAME, os.F_OK)]
    return sorted(entries, key=lambda e: (e.range.first_round, -e.range.last_round, e.path))


def chain_of(entries: Sequence[Entry]) -> list[Entry]:
    """Without those that add no round."""
    chain: list[Entry] = []
    for entry in entries:
        if not chain or entry.range.last_round > chain[-1].range.last_round:
            chain.append(entry)
    return chain


def histories_of(chain: Sequence[Entry]) -> list[list[Entry]]:
    link_round = 0

    def history(entry: Entry) -> int:
        nonlocal link_round
        link_round = entry.range.first_round if entry.range.restored_from else link_round
        return link_round

    return [list(entries) for _, entries in groupby(chain, history)]


def archived_in(folder: Path) -> list[Entry]:
    """The chain, or nothing if the folder is no archive."""
    is_archive = folder.is_dir() and not (folder / MANIFEST_NAME).exists()
    return chain_of(exports_in(folder)) if is_archive else []


def open_folder(folder: Path) -> Log:
    """A log folder, or an archive's latest history."""
    chain = archived_in(folder)
    return ChainLog(histories_of(chain)[-1]) if chain else FolderLog(folder)


def stored_usage(export: Path) -> bytes | None:
    try:
        return (export / USAGE_NAME).read_bytes()
    except FileNotFoundError:
        return None


def carried_usage(log: Log, end: int) -> bytes | None:
    """The latest count of usage that the log has from before a position in `rounds`."""
    alone = [log] if isinstance(log, FolderLog) else []
    for export in reversed(log.exports if isinstance(log, ChainLog) else alone):
        if export.span(Topic.ROUNDS).start < end and (usage := stored_usage(export.folder)):
            return usage
    link = link_of(log)
    return usage_in(link) if link else None


class ChainLog(LocalLog):
    """One history, to be read. Where exports overlap, the earlier one's records count."""

    def __init__(self, history: Sequence[Entry]) -> None:
        self.exports = [FolderLog(entry.path) for entry in history]
        super().__init__(self.exports[-1].pool)
        self._parts: dict[Topic, list[tuple[Span, Log]]] = {topic: [] for topic in Topic}
        for export in self.exports:
            for topic, parts in self._parts.items():
                (start, end), reached = export.span(topic), parts[-1][0].end if parts else 0
                if end > reached:
                    parts.append((Span(max(start, reached), end), export))

    def span(self, topic: Topic) -> Span:
        parts = self._parts[topic]
        return Span(parts[0][0].start, parts[-1][0].end) if parts else Span(0, 0)

    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]:
        whole = self.span(topic)
        start, end = whole.start if start is None else start, whole.end if end is None else end
        if start < whole.start:
            raise Trimmed(topic, start, whole.start)
        for span, export in self._parts[topic]:
            if span.start < end and start < span.end:
                yield from export.read(topic, max(start, span.start), min(end, span.end))

    def read_backwards(self, topic: Topic, end: int | None = None) -> Generator[Record, None, None]:
        for span, export in reversed(self._parts[topic]):
            if end is None or span.start < end:
                with closing(export.read_backwards(topic, end)) as records:
                    for record in records:
                        if record.offset < span.start:
                            break
                        yield record

    def trim(self, topic: Topic, before: int) -> None:
        raise InputError(_READ_ONLY)

    def verify(self) -> list[str]:
        return [fault for export in self.exports for fault in export.verify()]

    def _store(self, records: dict[Topic, list[Record]]) -> None:
        raise InputError(_READ_ONLY)
