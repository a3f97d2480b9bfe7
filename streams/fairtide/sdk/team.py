"""A team's connection to a pool. It writes the team's topic, reads the feed, and needs no more."""

import logging
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import msgspec

from fairtide.log.contract import Log, LogError, Message, Record, Unavailable
from fairtide.log.side_topics import FEED, team_topic
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import Event
from fairtide.sdk.feed import READY, Heading, read_heading
from fairtide.sdk.submissions import Sync
from fairtide.sdk.submitter import Submitter
from fairtide.sdk.team_events import message_of

_WAIT_S = 1.0
_OF_DECISIONS = (*Kind, READY)
_FOR_ALL = ("gap", "restored")

logger = logging.getLogger("fairtide")


@dataclass(frozen=True)
class News:
    """A message of the feed that concerns the team. Uids are as the team gave them."""

    offset: int  # in the feed; to resume, start at the next
    kind: str  # placed, ready, preempted, withdrawn, refused, throttled, expired, gap or restored
    time_ms: int
    uid: str
    decision: Decision | None  # of the first four kinds
    cause: str  # of the others
    json: str  # the message itself

    @property
    def starts(self) -> bool:
        """Whether the job may start now, on its decision's node."""
        return self.decision is not None and self.decision.ready

    @property
    def stops(self) -> bool:
        """Whether the job must stop. It holds its room until it is reported stopped, or ends."""
        return self.decision is not None and self.decision.pending


class Team(Submitter):
    """The gateway judges what is sent, and answers on the feed. A queue or namespace that is left
    at `default` is the team's own."""

    def __init__(self, log: Log, name: str) -> None:
        super().__init__(log)
        self.name = name
        self._topic = team_topic(name)
        self._connected_at = self._feed_end()
        self._unconfirmed_from: int | None = None

    def emit(self, events: Iterable[Event]) -> None:
        """Send jobs, ends, outcomes, groups and budgets. If any is malformed, none is sent."""
        messages = [Message(message_of(event)) for event in events]
        if self._unconfirmed_from is None:
            self._unconfirmed_from = self._feed_end()
        self._log.append(self._topic, messages)

    def feed(self, start: int | None = None, *, follow: bool = True) -> Generator[News, None, None]:
        """The team's decisions and refusals, in order and once.

        `start` is an offset in the feed: 0 means the earliest kept, and None where it ended when
        this connection was made. If Kafka no longer has any other, this raises `LogError`. With
        `follow` it waits for more, through outages too; without, it ends at the present.
        """
        if start == 0:
            start = self._log.span(FEED).start
        position = self._connected_at if start is None else start
        records = self._follow(position) if follow else self._log.read(FEED, position)
        with closing(records):
            for record, heading in self._own(records):
                if heading.kind != "synced":
                    yield _news(record, heading)

    def confirm(self, timeout_s: float = 60.0) -> list[News]:
        """Wait until the gateway has judged all that was sent, and return the team's refusals
        since the last call. The scheduler's own may follow on the feed."""
        position, token = self._unconfirmed_from, uuid.uuid4().hex
        if position is None:
            return []
        position = max(position, self._log.span(FEED).start)
        self._log.append(self._topic, [Message(msgspec.json.encode(Sync(token=token)))])
        refusals = []
        with closing(self._follow(position, time.monotonic() + timeout_s)) as records:
            for record, heading in self._own(records):
                if heading.kind == "refused":
                    refusals.append(_news(record, heading))
                elif heading.token == token:
                    self._unconfirmed_from = None
                    return refusals
        raise Unavailable(
            f"no gateway of pool {self._log.pool} has answered in {timeout_s:g} s; "
            f"what was sent waits in team {self.name}'s topic"
        )

    def _feed_end(self) -> int:
        return self._log.ends([FEED])[FEED]

    def _follow(
        self, position: int, until_s: float = float("inf")
    ) -> Generator[Record, None, None]:
        with closing(self._log.follow({FEED: position})) as follower:
            while time.monotonic() < until_s:
                try:
                    yield from follower.poll(timeout_s=_WAIT_S).get(FEED, ())
                except Unavailable as error:
                    logger.warning("%s; still trying", error)

    def _own(self, records: Iterable[Record]) -> Iterator[tuple[Record, Heading]]:
        for record in records:
            try:
                heading = read_heading(record.value)
            except msgspec.DecodeError as error:
                raise LogError(
                    f"offset {record.offset} of the feed can't be read: {error}"
                ) from None
            if heading.team == self.name or heading.kind in _FOR_ALL:
                yield record, heading


def _news(record: Record, heading: Heading) -> News:
    decision = None
    if heading.kind in _OF_DECISIONS:
        kind = Kind.PLACED if heading.kind == READY else heading.kind
        fields = msgspec.json.decode(record.value) | {"kind": kind, "uid": heading.team_uid}
        decision = msgspec.convert(fields, Decision)
    return News(
        offset=record.offset,
        kind=heading.kind,
        time_ms=heading.time_ms,
        uid=heading.team_uid,
        decision=decision,
        cause=heading.cause,
        json=record.value.decode(),
    )
