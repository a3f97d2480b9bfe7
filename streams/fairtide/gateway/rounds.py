"""The feed's messages for each whole round: its decisions, then the rejects of teams' events."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import msgspec

from fairtide.gateway.checkpoints import Checkpoint, Origin, part_of_round
from fairtide.gateway.output import Output
from fairtide.log.codec import Codec
from fairtide.log.contract import MAX_RECORD_BYTES, Log, LogError, Message, Trimmed
from fairtide.log.rounds import RoundReader, WholeRound, open_envelope
from fairtide.log.topics import Topic
from fairtide.model.arrays import array_index
from fairtide.model.changes import Decision, Ready
from fairtide.model.errors import InputError
from fairtide.model.rounds import Reject
from fairtide.model.teams import unscoped
from fairtide.sdk.claims import Claims
from fairtide.sdk.feed import READY, Gap, Notice, Refused, Restored, decision_fields

_MESSAGES_A_TURN = 2_000  # and the rest of the round that passes it
_ROUNDS_A_TURN = 200

logger = logging.getLogger("fairtide")


class RoundFeed:
    """It moves the checkpoint's place as it goes. After any error, start again from the log."""

    def __init__(self, log: Log, checkpoint: Checkpoint, unreadable: Mapping[int, str]) -> None:
        self._log, self._checkpoint, self._place = log, checkpoint, checkpoint.rounds
        self._unreadable_policies = unreadable
        self._claims = Claims(log)
        # From the last round read, so that the reader checks that the next is built on it.
        self._rereads = self._holds_last_round()
        start = self._place.offset if self._rereads else None
        self._reader = RoundReader(log, start, parts=[Topic.DECISIONS, Topic.REJECTS])
        # Kept, since to connect anew for each round of rejects would hold back every team.
        self._other_parts = RoundReader(log, parts=[Topic.LEDGER, Topic.SNAPSHOTS])
        self._is_continuous = self._rereads or not self._place.number

    def turn(self, output: Output) -> None:
        if not self._reader.has_more():
            return
        end = self._reader.topics[Topic.ROUNDS].end_at_hand()  # to ask Kafka costs a round trip
        most = len(output.feed) + _MESSAGES_A_TURN
        for count, whole in enumerate(self._reader.read(end), 1):
            if self._rereads:
                self._rereads = False
            else:
                self._tell(whole, output)
            if len(output.feed) >= most or count >= _ROUNDS_A_TURN:
                return

    def lag(self) -> int:
        return self._reader.topics[Topic.ROUNDS].lag()

    def close(self) -> None:
        self._reader.close()
        self._other_parts.close()

    def _holds_last_round(self) -> bool:
        offset = self._place.offset
        if offset < self._log.span(Topic.ROUNDS).start:
            return False
        with closing(self._log.read(Topic.ROUNDS, offset, offset + 1)) as records:
            record = next(records, None)
        return bool(
            record and open_envelope(Codec(self._log), record.value)[0].hash == self._place.hash
        )

    def _tell(self, whole: WholeRound, output: Output) -> None:
        record, notice = whole.record, self._break_before(whole)
        done = self._place.move_to(whole.offset, record.number, whole.hash)
        if notice and part_of_round(whole.hash, is_break=True) not in done:
            output.tell(notice)
        said: list[Notice | Message] = [*self._decisions(whole), *self._refusals(whole)]
        for each in said[done.get(part_of_round(whole.hash), 0) :]:
            if isinstance(each, Message):
                output.feed.append(each)
            else:
                output.tell(each)
        # All that this gateway writes from now on lies past what a round has read.
        (read_to,) = (span.end for span in record.inputs if span.topic == Topic.JOBS)
        self._checkpoint.jobs_offset = max(self._checkpoint.jobs_offset, read_to)

    def _break_before(self, whole: WholeRound) -> Gap | Restored | None:
        record, place = whole.record, self._place
        was_continuous, self._is_continuous = self._is_continuous, True
        heading: dict[str, Any] = {
            "time_ms": record.time_ms,
            "round": record.number,
            "round_hash": whole.hash,
        }
        if record.restored_from:
            cause = (
                f"the pool was restored as it stood after round {record.restored_from}; "
                "send again the jobs, ends and outcomes since then; a job that has started since "
                "is placed again unless the operator adopts it before the pool resumes"
            )
            notice = Restored(restored_from_round=record.restored_from, cause=cause, **heading)
            return notice if self._counts(whole) else None
        if was_continuous or record.previous_hash == place.hash:
            return None
        if record.number > place.number and self._log.span(Topic.ROUNDS).start > place.offset:
            cause = (
                f"rounds {place.number + 1} to {record.number - 1} were trimmed before a gateway "
                "read them; their decisions are in the export"
            )
            return Gap(after_round=place.number, cause=cause, **heading)
        raise LogError(
            f"the feed has reached round {place.number}, which the pool's topics no longer have; "
            "if they were replaced, delete the topics feed, gateway and submit.* too"
        )

    def _decisions(self, whole: WholeRound) -> Iterator[Message]:
        for change in whole.changes():
            if isinstance(change, Decision):
                self._claims.remember(change)
                yield _message(change, whole, {})
            elif isinstance(change, Ready):
                now_ready = {"kind": READY, "ready": True, "round": change.round}
                yield _message(self._claims.take(change.decision, whole), whole, now_ready)

    def _refusals(self, whole: WholeRound) -> Iterator[Refused]:
        rejects = whole.rejects()
        self._check_policies(whole, rejects)
        causes = {each.offset: each.cause for each in rejects if each.topic == Topic.JOBS}
        if not causes or not self._counts(whole):
            return
        try:
            events = list(self._log.read(Topic.JOBS, min(causes), max(causes) + 1))
        except Trimmed:
            logger.warning(
                "pool %s: round %d's rejects were trimmed", self._log.pool, whole.record.number
            )
            return
        for record in events:
            if record.offset in causes and (origin := Origin.of(record.key)):
                uid = _subject(whole.codec, record.value)
                yield Refused(
                    time_ms=whole.record.time_ms,
                    team=origin.team,
                    topic_id=origin.topic_id,
                    offset=origin.offset,
                    by="scheduler",
                    cause=causes[record.offset],
                    uid=uid,
                    team_uid=unscoped(uid)[1],
                    round=whole.record.number,
                    round_hash=whole.hash,
                )

    def _counts(self, whole: WholeRound) -> bool:
        """A round without decisions is void if it is torn in a topic that isn't read here."""
        if whole.record.decisions.count:
            return True
        return self._other_parts.gather(whole.offset, whole.envelope, whole.record) is not None

    def _check_policies(self, whole: WholeRound, rejects: list[Reject]) -> None:
        """To go on under an older policy would keep up grants that have been taken away."""
        (span,) = (each for each in whole.record.inputs if each.topic == Topic.POLICY)
        rejected = {each.offset for each in rejects if each.topic == Topic.POLICY}
        for offset, cause in self._unreadable_policies.items() if span.count else ():
            if span.start <= offset < span.end and offset not in rejected:
                raise LogError(f"the scheduler took a policy that this release can't read: {cause}")


def _message(decision: Decision, whole: WholeRound, changed: Mapping[str, object]) -> Message:
    team, own = unscoped(decision.uid) if decision.job else ("", "")
    fields = decision_fields(decision, whole.record.time_ms, whole.hash)
    index = array_index(decision.uid) if decision.job else None
    fields.update(changed, team=team, team_uid=team and own, array_index=index)
    value, key = msgspec.json.encode(fields), decision.uid.encode()
    if len(value) + len(key) > MAX_RECORD_BYTES:  # tens of thousands of victims on one node
        value = msgspec.json.encode(fields | {"after": []})
    return Message(value, key)


def _subject(codec: Codec, value: bytes) -> str:
    try:
        event = codec.decode_event(Topic.JOBS, value)
    except InputError:  # which is why it was rejected
        return ""
    return getattr(event, "uid", "") or getattr(event, "name", "")
