"""A log folder at any of its moments."""

from collections import OrderedDict
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from threading import Lock, Thread

from msgspec import Struct

from fairtide.log.codec import Codec
from fairtide.log.folder.archive import open_folder
from fairtide.log.rounds import open_envelope
from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotReady
from fairtide.views.reading.moments import position_after, typed_moment
from fairtide.views.reading.rounds import records_before
from fairtide.views.records.stamps import Stamp

_KEPT_MOMENTS = 3  # each may hold a whole ledger
_MAX_MARKS = 2_000


class Mark(Struct, frozen=True, kw_only=True):
    """A round on the timeline."""

    round: int
    time_ms: int
    waiting: int  # pods


class Timeline(Struct, frozen=True, kw_only=True):
    """A log's first and last rounds, and evenly spaced ones between."""

    marks: tuple[Mark, ...]
    busiest: int  # the round of the latest mark with the most waiting pods


class Archive:
    """Each moment reads the folder apart, so that a slow answer delays no other moment's.

    What is kept goes by its round's hash, since the log may grow or be replaced.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = open_folder(folder)
        self._lock = Lock()
        self._latest: tuple[str, LogQuery] | None = None
        self._earlier: OrderedDict[str, LogQuery] = OrderedDict()
        self._counting: tuple[str, LogQuery] | None = None
        self._timeline: tuple[str, Timeline] | None = None

    def close(self) -> None:
        self._log.close()

    def at(self, moment: str) -> LogQuery:
        """After a round, by number or time; after the last, if empty."""
        with self._lock:
            latest = self._hash_before(None)
            key = self._hash_before(position_after(self._log, moment)) if moment else latest
            if key == latest:
                if self._latest is None or self._latest[0] != key:
                    self._latest = key, LogQuery(open_folder(self._folder))
                return self._latest[1]
            if key not in self._earlier:
                self._earlier[key] = LogQuery(open_folder(self._folder), moment)
            self._earlier.move_to_end(key)
            if len(self._earlier) > _KEPT_MOMENTS:
                self._earlier.popitem(last=False)
            return self._earlier[key]

    def read_ahead(self) -> None:
        """Begin to read a long log's history, which the page's first charts will ask for."""

        def read() -> None:
            with suppress(FairtideError):  # the page is told when it asks
                self.at("").history()

        start, end = self._log.span(Topic.ROUNDS)
        if end - start > _MAX_MARKS:
            Thread(target=read, name="read-ahead", daemon=True).start()

    def for_usage(self, moment: str) -> LogQuery:
        """As `at`, but apart: counting reads the whole log, and the page doesn't wait for it."""
        with self._lock:
            key = self._hash_before(position_after(self._log, moment) if moment else None)
            if self._counting is None or self._counting[0] != key:
                self._counting = key, LogQuery(open_folder(self._folder), moment)
            return self._counting[1]

    def find(self, text: str, shown: str) -> Stamp:
        """The moment that someone means who types a text while another moment is shown."""
        with self._lock:
            self._hash_before(end := position_after(self._log, shown) if shown else None)
            shown_ms = next(records_before(self._log, end))[2].time_ms
            moment = typed_moment(self._log, text, shown_ms)
        return self.at(moment).overview().stamp

    def timeline(self) -> Timeline:
        with self._lock:
            end = self._log.span(Topic.ROUNDS).end
            key = self._hash_before(end)
            if self._timeline is None or self._timeline[0] != key:
                self._timeline = key, self._read_timeline(end)
            return self._timeline[1]

    def _hash_before(self, position: int | None) -> str:
        for _, envelope, _ in records_before(self._log, position):
            return envelope.hash
        raise NotReady(f"the log of pool {self._log.pool} has no rounds yet")

    def _read_timeline(self, end: int) -> Timeline:
        codec = Codec(self._log)
        stride = (end - self._log.span(Topic.ROUNDS).start) // _MAX_MARKS + 1
        with closing(self._log.read(Topic.ROUNDS, None, end)) as messages:
            sample = islice(messages, 0, None, stride)
            records = [open_envelope(codec, message.value)[1] for message in sample]
        records.append(next(records_before(self._log, end))[2])
        marks = {
            each.number: Mark(
                round=each.number, time_ms=each.time_ms, waiting=each.report.pods_waiting
            )
            for each in records
        }
        rising: list[Mark] = []
        for mark in marks.values():
            while rising and rising[-1].time_ms > mark.time_ms:  # its clock was ahead
                rising.pop()
            rising.append(mark)
        busiest = max(rising, key=lambda mark: (mark.waiting, mark.round))
        return Timeline(marks=tuple(rising), busiest=busiest.round)
