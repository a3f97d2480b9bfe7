"""One gateway's time in the lead, and how it comes to write everything once.

Kafka can end a transaction early, with a late commit that was meant for an earlier one, and can
lose a commit's markers. So nothing here rests on two topics being committed together:

1. Whatever it writes names its origin: a round, or a message of a team's topic.
2. A checkpoint is committed only once all that it accounts for has been seen settled.
3. A successor fences it, and commits a mark to each topic. That settles what was left open, and
   gives the topic's true end, whatever a replaced broker may say.
4. It then reads the last checkpoint and all that was written after it, and skips those origins.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple, Protocol

from fairtide.formats.times import wall_clock_ms
from fairtide.gateway.checkpoints import Checkpoint, add_tails, last_checkpoint
from fairtide.gateway.output import Output, notice_message
from fairtide.gateway.policy import PolicyFollower
from fairtide.gateway.rounds import RoundFeed
from fairtide.gateway.team_stream import TeamStream
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import MAX_RECORD_BYTES, Batch, Log, LogError, Message, Unavailable
from fairtide.log.side_topics import CHECKPOINTS, FEED
from fairtide.log.topics import Topic
from fairtide.model.events import BudgetEvent, GroupEvent, Outcome, OutcomeEvent, PodEvent
from fairtide.model.shape import Shape
from fairtide.model.teams import RESERVED
from fairtide.sdk.feed import Mark, Restored, read_heading

_CHECKPOINT_EVERY_S = 1.0
_UNSETTLED_FOR_S = 10.0


class Committer(Protocol):
    def commit(self, batch: Batch) -> Mapping[Topic, int]: ...


class _Draft(NamedTuple):
    message: Message
    ends: dict[Topic, int]  # that must be settled first


class Term:
    """`committer` must have fenced the others. After any error, start another term."""

    def __init__(
        self, log: Log, committer: Committer, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._log, self._committer, self._clock_s = log, committer, clock_s
        Codec(log).register([PodEvent, Shape, OutcomeEvent, GroupEvent, BudgetEvent])
        self.checkpoint = self._recover()
        self.policies = PolicyFollower(log)
        self.rounds = RoundFeed(log, self.checkpoint, self.policies.unreadable)
        self._saved: Message | None = None
        self._draft: _Draft | None = None
        self._drafted_s = self._checkpoint_due_s = 0.0
        self._turned_s = clock_s()

    def stream(self, team: str, topic_id: str) -> TeamStream:
        return TeamStream(team, topic_id, self.checkpoint.place(team, topic_id), self.policies)

    def turn(self, streams: list[TeamStream]) -> tuple[Output, float | None]:
        """Give each team and the feed a turn, and commit. Also returns how long that took."""
        now_s, output = self._clock_s(), Output()
        batch = self._checkpoint_batch(now_s) if now_s >= self._checkpoint_due_s else {}
        self.policies.follow()
        time_ms, cycle_s, self._turned_s = wall_clock_ms(), now_s - self._turned_s, now_s
        for stream in streams:
            if stream.backlog:
                stream.turn(output, now_s, cycle_s, time_ms)
        self.rounds.turn(output)
        if not self.policies.has_snapshot and any(
            type(each) is Restored for each in output.notices
        ):
            raise Unavailable("the pool has been restored, with its policy")
        for topic, messages in ((Topic.JOBS, output.jobs), (FEED, output.feed)):
            if messages:
                batch[topic] = batch.get(topic, []) + messages
        if not batch:
            return output, None
        started_s, checkpoint = self._clock_s(), self.checkpoint
        ends = self._committer.commit(batch)
        checkpoint.feed_offset = ends.get(FEED, checkpoint.feed_offset)
        checkpoint.jobs_offset = ends.get(Topic.JOBS, checkpoint.jobs_offset)
        return output, self._clock_s() - started_s

    def close(self) -> None:
        self.rounds.close()
        self.policies.close()

    def _recover(self) -> Checkpoint:
        ends = self._committer.commit({t: [_mark(t)] for t in (Topic.JOBS, FEED, CHECKPOINTS)})
        if checkpoint := last_checkpoint(self._log, ends[CHECKPOINTS]):
            add_tails(checkpoint, self._log, ends[FEED], ends[Topic.JOBS])
            return checkpoint
        with closing(self._log.read_backwards(FEED, ends[FEED])) as records:
            if not all(_is_mark(each.value) for each in records):
                raise LogError(
                    "the feed has messages, but the topic gateway has no checkpoint, so all would "
                    "be said and submitted again; to start afresh, delete feed and submit.* too"
                )
        checkpoint = Checkpoint(feed_offset=ends[FEED], jobs_offset=ends[Topic.JOBS])
        end = self._committer.commit({CHECKPOINTS: [checkpoint.message()]})[CHECKPOINTS]
        self._log.end_reaching(CHECKPOINTS, end)
        return checkpoint

    def _checkpoint_batch(self, now_s: float) -> dict[Topic, list[Message]]:
        """Call it between turns, when the places stand for just what has been committed."""
        self._checkpoint_due_s = now_s + _CHECKPOINT_EVERY_S
        batch = {}
        if draft := self._draft:
            settled = self._log.ends(list(draft.ends))
            if late := [topic for topic, end in draft.ends.items() if settled[topic] < end]:
                if now_s - self._drafted_s < _UNSETTLED_FOR_S:
                    return {}
                self._drafted_s = now_s  # if its markers were lost, only another commit mends it
                return {topic: [_mark(topic)] for topic in late}
            batch[CHECKPOINTS], self._saved, self._draft = [draft.message], draft.message, None
        checkpoint = self.checkpoint
        message = checkpoint.message()
        # It is only so large while a long tail is still to be skipped.
        if message != self._saved and len(message.value) < MAX_RECORD_BYTES // 2:
            ends = {FEED: checkpoint.feed_offset, Topic.JOBS: checkpoint.jobs_offset}
            self._draft, self._drafted_s = _Draft(message, ends), now_s
        return batch


def _mark(topic: Topic) -> Message:
    """A message that has no effect."""
    time_ms = wall_clock_ms()
    if topic is not Topic.JOBS:
        return notice_message(Mark(time_ms=time_ms))
    of_no_job = OutcomeEvent(
        source="gateway", time_ms=time_ms, uid=RESERVED, decision=RESERVED, outcome=Outcome.BOUND
    )
    return Message(encode(of_no_job))


def _is_mark(value: bytes) -> bool:
    return read_heading(value).kind == Mark.__struct_config__.tag
