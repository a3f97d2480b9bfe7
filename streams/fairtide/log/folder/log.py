"""A log in a folder of Avro container files. `docs/log-format.md` gives the format.

A commit extends the files, syncs them, and then replaces the manifest. Any number of processes
may read; the first write takes a lock that keeps other writers out until `close`.
"""

import fcntl
import os
import time
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from fairtide.log.contract import (
    Batch,
    CommitUnknown,
    Damaged,
    LogError,
    Record,
    Span,
    Trimmed,
    Writer,
)
from fairtide.log.folder.file import (
    SYNC_MARKER_BYTES,
    TopicFile,
    create_file,
    extend_file,
    open_file,
)
from fairtide.log.folder.manifest import (
    FORMAT_VERSION,
    Manifest,
    load_manifest,
    save_manifest,
    topic_path,
)
from fairtide.log.local import LocalLog
from fairtide.log.topics import Topic, check_pool
from fairtide.model.errors import InputError

_GROUP_BYTES = 4 << 20
_GROUP_S = 1.0


class FolderLog(LocalLog):
    """Opens an existing log.

    With `group_commits`, for simulations, writes gather in memory and reach the disk together:
    at the first write after a second or 4 MiB, and on `close`. This object reads them at once.
    A kill loses the last group and leaves a valid log of whole commits.
    """

    def __init__(self, folder: Path, *, group_commits: bool = False) -> None:
        self._manifest = load_manifest(folder)
        super().__init__(self._manifest.pool)
        self.folder = folder
        self._lock: int | None = None
        self._group_commits = group_commits
        self._group: dict[Topic, list[Record]] = {topic: [] for topic in Topic}
        self._group_bytes = 0
        self._group_due = time.monotonic() + _GROUP_S

    @classmethod
    def create(cls, folder: Path, pool: str = "default", *, group_commits: bool = False) -> Self:
        """Make a new log, in a folder that is empty or doesn't exist."""
        check_pool(pool)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _create_files(folder, pool)
        except OSError as error:
            raise InputError(f"can't create a log in {folder}: {error.strerror}") from None
        log = cls(folder, group_commits=group_commits)
        log._claim()
        return log

    def span(self, topic: Topic) -> Span:
        extent = self._current_manifest().topics[topic]
        group = self._group[topic]
        return Span(extent.first_offset, group[-1].offset + 1 if group else extent.next_offset)

    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]:
        extent = self._current_manifest().topics[topic]
        start = extent.first_offset if start is None else start
        if start < extent.first_offset:
            raise Trimmed(topic, start, extent.first_offset)
        group = self._group[topic]
        unwritten = group[_index_of(group, start) : _index_of(group, end)]
        if group:  # it may be written while this generator waits, and mustn't come twice
            end = extent.next_offset if end is None else min(end, extent.next_offset)
        if end is None or start < end:
            with self._open(topic) as file:
                yield from file.records(start, end)
        yield from unwritten

    def read_backwards(self, topic: Topic, end: int | None = None) -> Generator[Record, None, None]:
        written_end = self._current_manifest().topics[topic].next_offset
        group = self._group[topic]
        yield from reversed(group[: _index_of(group, end)])
        with self._open(topic) as file:
            yield from file.records_backwards(written_end if end is None else min(end, written_end))

    def lead(self) -> Writer:
        self._claim()
        return super().lead()

    def copy_topic(self, topic: Topic, span: Span, records: Iterable[Record]) -> None:
        """Fill an unused topic with another log's records in `span`, keeping their offsets."""
        self._claim()
        if self.span(topic).end:
            raise LogError(f"{topic_path(self.folder, topic)} already holds records")
        self._write({topic: (_in_order(topic, span, records), span)})

    def trim(self, topic: Topic, before: int) -> None:
        raise InputError("a log folder can't be trimmed; export the rounds to keep instead")

    def verify(self) -> list[str]:
        faults = []
        for topic in Topic:
            try:
                with self._open(topic) as file:
                    faults.append(file.fault())
            except Damaged as error:
                faults.append(str(error))
        return [fault for fault in faults if fault]

    def close(self) -> None:
        """Raises `CommitUnknown` if the last group can't be written."""
        super().close()
        if self._lock is None:
            return
        try:
            self._write_group()
            self._set_closed(True)
        finally:
            self._release()

    def _current_manifest(self) -> Manifest:
        if self._lock is None:  # someone else may be writing
            self._manifest = load_manifest(self.folder)
        return self._manifest

    @contextmanager
    def _open(self, topic: Topic) -> Iterator[TopicFile]:
        with open_file(topic_path(self.folder, topic)) as file:
            while True:
                manifest = self._current_manifest()
                size_bytes = os.fstat(file.fileno()).st_size
                # A writer that has just arrived would look like bytes added to a closed log.
                if not manifest.closed or manifest == self._current_manifest():
                    break
            yield TopicFile(file, size_bytes, manifest, topic)

    def _claim(self) -> None:
        if self._lock is not None:
            return
        self._lock = lock_folder(self.folder)
        try:
            self._manifest = load_manifest(self.folder)
            for topic in Topic:
                with self._open(topic) as file:
                    if fault := file.shape_fault():
                        raise Damaged(f"{fault}; nothing more can be written to this log")
            self._set_closed(False)
        except BaseException:
            self._release()
            raise

    def _release(self) -> None:
        assert self._lock is not None
        os.close(self._lock)
        self._lock = None
        self._group = {topic: [] for topic in Topic}

    def _commit(self, batch: Batch) -> None:
        self._claim()  # before offsets are chosen
        super()._commit(batch)

    def _store(self, records: dict[Topic, list[Record]]) -> None:
        if not self._group_commits:
            self._write_lists(records)
            return
        if self._group_bytes >= _GROUP_BYTES or time.monotonic() >= self._group_due:
            self._write_group()
        try:
            for topic, added in records.items():
                self._group[topic] += added
                self._group_bytes += sum([len(each.value) + len(each.key or b"") for each in added])
        except BaseException:  # after Ctrl-C, `close` must not write half a commit
            for topic, added in records.items():
                del self._group[topic][_index_of(self._group[topic], added[0].offset) :]
            raise

    def _write_group(self) -> None:
        try:
            self._write_lists(self._group)
        finally:
            for topic, group in self._group.items():
                del group[: _index_of(group, self._manifest.topics[topic].next_offset)]
        self._group_bytes = 0
        self._group_due = time.monotonic() + _GROUP_S

    def _write_lists(self, records: Mapping[Topic, list[Record]]) -> None:
        extents = self._manifest.topics
        additions = {
            topic: (added, Span(extents[topic].first_offset, added[-1].offset + 1))
            for topic, added in records.items()
            if added
        }
        if additions:
            self._write(additions)

    def _write(self, additions: Mapping[Topic, tuple[Iterable[Record], Span]]) -> None:
        extents, marker = dict(self._manifest.topics), bytes.fromhex(self._manifest.sync_marker)
        with self._writing():
            for topic, (records, span) in additions.items():
                path = topic_path(self.folder, topic)
                extents[topic] = extend_file(path, extents[topic], records, span, marker)
            self._save(replace(self._manifest, topics=extents))

    def _set_closed(self, closed: bool) -> None:
        with self._writing():
            for topic, extent in self._manifest.topics.items():
                os.truncate(topic_path(self.folder, topic), extent.length_bytes)
            self._save(replace(self._manifest, closed=closed))

    def _save(self, manifest: Manifest) -> None:
        assert self._lock is not None
        save_manifest(self.folder, self._lock, manifest)
        self._manifest = manifest

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._manifest = load_manifest(self.folder)  # it may have been replaced, or not
            if isinstance(error, OSError):
                raise CommitUnknown(f"can't write to {self.folder}: {error.strerror}") from None
            raise


def _index_of(records: list[Record], offset: int | None) -> int:
    if offset is None:
        return len(records)
    return bisect_left(records, offset, key=lambda record: record.offset)


def _in_order(topic: Topic, span: Span, records: Iterable[Record]) -> Iterator[Record]:
    position = span.start
    for record in records:
        if not position <= record.offset < span.end:
            raise Damaged(f"{topic}: the record at offset {record.offset} is out of place")
        position = record.offset + 1
        yield record


def lock_folder(folder: Path) -> int:
    """The lock goes with the returned descriptor, so a killed writer leaves none behind."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"{folder} is in use by another writer") from None
    return descriptor


def _create_files(folder: Path, pool: str) -> None:
    lock = lock_folder(folder)
    try:
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; a new log needs a new or empty folder")
        marker = os.urandom(SYNC_MARKER_BYTES)
        extents = {topic: create_file(topic_path(folder, topic), marker) for topic in Topic}
        save_manifest(folder, lock, Manifest(FORMAT_VERSION, pool, marker.hex(), True, extents))
    finally:
        os.close(lock)
