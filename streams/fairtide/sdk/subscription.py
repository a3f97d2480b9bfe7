"""Following a pool's decisions, round by round. Reads only `rounds`, `decisions` and `schemas`."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

from fairtide.log.codec import Codec
from fairtide.log.contract import Log, LogError, Unavailable, last_record
from fairtide.log.links import link_record, refuse_start_before
from fairtide.log.rounds import (
    RoundReader,
    WholeRound,
    doubt_end_before,
    find_round,
    open_envelope,
)
from fairtide.log.topics import Topic
from fairtide.model.changes import Change, Decision, Kind, Ready
from fairtide.model.errors import InputError
from fairtide.model.rows import Report
from fairtide.sdk.claims import Claims

_NAP_S = 0.01
_REWOUND = "the log was restored from a backup, or is another pool's"

logger = logging.getLogger("fairtide")


@dataclass(frozen=True)
class Round:
    """A whole round. To carry it out, act on `stops` and `starts` whose `job` is true.

    The others are bridges' to act on, and among them are the placements of placeholders.
    """

    number: int
    time_ms: int
    hash: str
    report: Report
    changes: tuple[Change, ...]  # all that it wrote to `decisions`, in order
    starts: tuple[Decision, ...]  # placements that may start now, of this round or an earlier one

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """Its placements, ready or not, its preemptions and its withdrawals."""
        return tuple(change for change in self.changes if isinstance(change, Decision))

    @property
    def stops(self) -> tuple[Decision, ...]:
        """Pods to stop. Each holds its room until it is reported stopped, or ends."""
        return tuple(each for each in self.decisions if each.pending)


def subscribe(
    log: Log, start: int | None, *, follow: bool, after: tuple[int, str] | None = None
) -> Generator[Round, None, None]:
    # Not itself a generator, so that "from now" means the time of the call.
    previous_hash = None
    if after is not None:
        if start is not None:
            raise InputError("give either the round to start with or the one to go on after")
        start, previous_hash = after[0] + 1, after[1]
    if start:
        doubt_end_before(log, start - 1)
        position = find_round(log, start)
        _check_start(log, position, start, previous_hash)
    else:
        span = log.span(Topic.ROUNDS)
        position = span.end if start is None else span.start
    return _Subscription(log, position, start or 0, previous_hash).rounds(follow)


def _check_start(log: Log, position: int, start: int, previous_hash: str | None) -> None:
    """Refuse a start that follows no round of this log: those up to it would be skipped."""
    if (link := link_record(log)) and start <= link.number:
        refuse_start_before(link, log, start)
        return
    message = last_record(log, Topic.ROUNDS, position)
    if message is None and log.span(Topic.ROUNDS).start:
        return  # trimmed; the first round that is left shows whether any is missing
    number, found_hash = 0, ""
    if message:
        envelope, record = open_envelope(Codec(log), message.value)
        number, found_hash = record.number, envelope.hash
    if start > number + 1:
        end = f"ends at round {number}" if number else "has no rounds"
        raise LogError(f"can't start at round {start}, since the log {end}: {_REWOUND}")
    _check_hash(number, found_hash, previous_hash)


def _check_hash(number: int, found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise LogError(f"round {number} has another hash than the one given: {_REWOUND}")


class _Subscription:
    def __init__(self, log: Log, position: int, start: int, previous_hash: str | None) -> None:
        self._reader = RoundReader(log, position, parts=[Topic.DECISIONS])
        self._wanted = start  # 0 while any number will do
        self._previous_hash = previous_hash  # that the round wanted must name
        self._unhanded: WholeRound | None = None
        self._claims = Claims(log)

    def rounds(self, follow: bool) -> Generator[Round, None, None]:
        with closing(self._reader):
            if not follow:
                yield from self._committed()
            while follow:
                try:
                    if self._unhanded or self._reader.has_more():
                        yield from self._committed()
                except Unavailable as error:
                    logger.warning("%s; still trying", error)
                time.sleep(_NAP_S)

    def _committed(self) -> Iterator[Round]:
        if self._unhanded:
            yield self._open(self._unhanded)
        for whole in self._reader.read():
            number = whole.record.number
            if 0 < self._wanted < number:
                raise LogError(f"round {self._wanted} was trimmed; history starts at {number}")
            if number >= self._wanted:
                _check_hash(number - 1, whole.record.previous_hash, self._previous_hash)
                self._wanted, self._previous_hash = 0, None
                # An empty round can't be told from a torn one, whose number will be used again.
                if whole.record.decisions.count:
                    yield self._open(whole)

    def _open(self, whole: WholeRound) -> Round:
        self._unhanded = whole  # so that an outage in here skips nothing
        changes = whole.changes()
        starts = []
        for change in changes:
            if isinstance(change, Ready):
                starts.append(self._claims.take(change.decision, whole))
            elif isinstance(change, Decision) and change.kind is Kind.PLACED and change.ready:
                starts.append(change)
            else:
                self._claims.remember(change)
        self._unhanded = None
        record = whole.record
        heading = (record.number, record.time_ms, whole.hash, record.report)
        return Round(*heading, tuple(changes), tuple(starts))
