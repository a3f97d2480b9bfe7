"""One team's messages on their way in: in order, at its rate, and a short turn at a time."""

import logging
import math
from collections import deque
from typing import Any

from fairtide.gateway.checkpoints import WHOLE, Origin, Place
from fairtide.gateway.output import Output
from fairtide.gateway.policy import PolicyFollower
from fairtide.gateway.translation import Forwarded, JobsEvent, gang_member, translate
from fairtide.log.codec import encode
from fairtide.log.contract import LogError, Message, Record, Span
from fairtide.model.errors import InputError, shortened
from fairtide.model.teams import scoped, unscoped
from fairtide.sdk.feed import Expired, Refused, Synced, Throttled
from fairtide.sdk.submissions import Job, Sync, parse_submission
from fairtide.sdk.typed_json import parse_object

# What counts against a team's rate, in events.
BYTES_OF_AN_EVENT = 512
COST_OF_AN_ANSWER = 10  # which every reader of the feed must pass over
BURST_SECONDS = 5
_LEAST_TURN = 200
_LONGEST_CYCLE_S = 0.25
_THROTTLED_EVERY_S = 60
_MOST_AHEAD_MS = 1_000
_MOST_CAUSE_CHARACTERS = 1_000
_MOST_NAME_CHARACTERS = 200

logger = logging.getLogger("fairtide")


class TeamStream:
    """Its reader adds records, spans that Kafka has deleted, and offsets that it has reached."""

    def __init__(self, team: str, topic_id: str, place: Place, policies: PolicyFollower) -> None:
        self.team, self.topic_id, self.place = team, topic_id, place
        self.read_to = place.offset
        self.backlog: deque[Record | Span | int] = deque()
        self.backlog_bytes = 0
        self._policies = policies
        self._allowance = float("inf")
        self._refilled_s = 0.0
        self._throttled_s = float("-inf")
        self._last_job_ms = 0
        self._knows_policy = False  # as it was after the backlog's messages were written

    def add(self, item: Record | Span | int) -> None:
        self.backlog.append(item)
        if isinstance(item, Record):
            self.read_to, self._knows_policy = item.offset + 1, False
            self.backlog_bytes += len(item.value)
        else:
            self.read_to = item.end if isinstance(item, Span) else item

    def turn(self, output: Output, now_s: float, cycle_s: float, time_ms: int) -> None:
        """`now_s` is by a steady clock. A slow last cycle, of all turns and their commit, makes
        for a longer turn, so that the team still gets its rate."""
        rate = self._policies.grants(self.team).rules.max_events_per_second
        earned = (now_s - self._refilled_s) * rate
        self._allowance = min(self._allowance + earned, rate * BURST_SECONDS)
        self._refilled_s = now_s
        floor = max(0, self._allowance - _LEAST_TURN - rate * min(cycle_s, _LONGEST_CYCLE_S))
        while self.backlog:
            item = self.backlog[0]
            if isinstance(item, int):
                self._pass(item)
            elif isinstance(item, Span):
                self._tell_expired(item, output, time_ms)
                self._pass(item.end)
            elif self._allowance > floor and self._handle(item, output, time_ms, floor):
                self.backlog_bytes -= len(item.value)
                self._pass(item.offset + 1)
            else:
                if self._allowance <= 0 and now_s - self._throttled_s >= _THROTTLED_EVERY_S:
                    self._throttled_s = now_s
                    self._tell_throttled(item.offset, rate, output, time_ms)
                break
        if done := self.place.done:
            self.place.done = {at: count for at, count in done.items() if at >= self.place.offset}

    def _pass(self, offset: int) -> None:
        self.backlog.popleft()
        self.place.offset = offset

    def _handle(self, record: Record, output: Output, time_ms: int, floor: float) -> bool:
        """False if the turn ended before the last member of a gang."""
        if self.place.done.get(record.offset) == WHOLE:
            return True
        data: dict[str, Any] = {}
        try:
            data = parse_object(record.value)
            message = parse_submission(data)
            if not isinstance(message, Sync):
                return self._forward(record, message, output, time_ms, floor)
            output.tell(Synced(token=message.token, **self._heading(record.offset, time_ms)))
        except InputError as error:
            output.tell(self._refusal(record, data, str(error), time_ms))
        except OverflowError:
            output.tell(self._refusal(record, data, "a number doesn't fit in 64 bits", time_ms))
        except LogError:
            raise
        except Exception:  # every successor would meet the message too, and all teams would wait
            logger.exception("team %s: offset %d can't be handled", self.team, record.offset)
            output.tell(
                self._refusal(record, data, "the gateway failed on it; see its log", time_ms)
            )
        self._allowance -= COST_OF_AN_ANSWER + len(record.value) // BYTES_OF_AN_EVENT
        return True

    def _forward(
        self, record: Record, message: Forwarded, output: Output, time_ms: int, floor: float
    ) -> bool:
        first, members = self.place.done.get(record.offset, 0), getattr(message, "gang_size", 0)
        if first >= (size := members or 1):
            return True
        if isinstance(message, Job):
            # Jobs of one age start in the order of their names, and not as they were sent.
            time_ms = min(max(time_ms, self._last_job_ms + 1), time_ms + _MOST_AHEAD_MS)
            self._last_job_ms = time_ms
        event = self._judged(message, time_ms)
        cost = max(1, getattr(message, "array_size", 0)) + len(record.value) // BYTES_OF_AN_EVENT
        end = min(size, first + math.ceil((self._allowance - floor) / cost))
        for index in range(first, end):
            value = encode(gang_member(event, index) if members else event)
            origin = Origin(self.team, self.topic_id, record.offset, index)
            output.jobs.append(Message(value, origin.key()))
        self._allowance -= cost * (end - first)
        output.forwarded[self.team] += end - first
        if end < size:
            self.place.done[record.offset] = end
        return end == size

    def _judged(self, message: Forwarded, time_ms: int) -> JobsEvent:
        try:
            return translate(message, self._policies.grants(self.team), time_ms)
        except InputError:
            if self._knows_policy:
                raise
        # Topics have no order between them, and a grant may have been sent just before its use.
        self._policies.catch_up()
        self._knows_policy = True
        return translate(message, self._policies.grants(self.team), time_ms)

    def _heading(self, offset: int, time_ms: int) -> dict[str, Any]:
        return {"time_ms": time_ms, "team": self.team, "topic_id": self.topic_id, "offset": offset}

    def _refusal(self, record: Record, data: dict[str, Any], cause: str, time_ms: int) -> Refused:
        written = data.get("uid", data.get("name"))
        written = str(written) if type(written) is int else written
        owner, own = unscoped(written) if isinstance(written, str) else ("", "")
        # Keyed by another team's uid, a refusal could pass for news of that job.
        if (
            owner not in ("", self.team)
            or len(own) > _MOST_NAME_CHARACTERS
            or not own.isprintable()
        ):
            own = ""
        return Refused(
            by="gateway",
            cause=shortened(cause, _MOST_CAUSE_CHARACTERS),
            uid=own and scoped(self.team, own),
            team_uid=own,
            **self._heading(record.offset, time_ms),
        )

    def _tell_expired(self, lost: Span, output: Output, time_ms: int) -> None:
        if self.place.done.get(lost.start) != WHOLE:
            cause = (
                f"Kafka deleted offsets {lost.start} to {lost.end - 1} of the team's topic before "
                "a gateway read them; send again what they held"
            )
            heading = self._heading(lost.start, time_ms)
            output.tell(Expired(end_offset=lost.end, cause=cause, **heading))

    def _tell_throttled(self, offset: int, rate: int, output: Output, time_ms: int) -> None:
        cause = (
            f"the team is past {rate:,} events a second, so its messages wait "
            f"(policy key teams.{self.team}.max_events_per_second)"
        )
        output.tell(Throttled(cause=cause, **self._heading(offset, time_ms)))
