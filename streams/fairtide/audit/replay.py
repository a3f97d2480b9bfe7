"""The audit: walk the chain of rounds, and verify each as far as this release can.

verdict = replay(log)      # verdict.verified, verdict.fault, verdict.last_hash
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from fairtide.audit.attempts import Attempt, AttemptReader
from fairtide.audit.earlier_release import decide_again
from fairtide.audit.examiner import AuditCodec, Examiner, check_revision
from fairtide.audit.verdict import Check, Fault, Link, Verdict
from fairtide.log.codec import Unreadable
from fairtide.log.contract import Damaged, Log, OpenTransaction, PastEnd, Record, Trimmed
from fairtide.log.links import UNFINISHED, link_record
from fairtide.log.rounds import PARTS, BadRound, find_round, find_snapshot
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.rounds import RoundEnvelope, RoundRecord, round_hash

_DAMAGE = (Damaged, Unreadable, PastEnd, Trimmed)
_NAP_S = 0.1
_FIRST_RESTORING_REVISION = 2

Progress = Callable[[int, float], None]  # the round just verified, and the fraction done


def replay(
    log: Log,
    *,
    from_round: int = 1,
    to_round: int | None = None,
    expect: Mapping[int, str] | None = None,
    progress: Progress | None = None,
    settle_s: float = 0.0,
    programs: Mapping[int, Path] | None = None,
) -> Verdict:
    """Verify the rounds committed by now, from the latest snapshot before `from_round`.

    `expect` has the hashes that rounds are known to have had. `settle_s` is how long to wait for
    the record of a round whose messages are already there: Kafka shows a commit topic by topic.
    `programs` are the `fairtide` commands of earlier releases, by engine revision.
    """
    verdict = Verdict()
    with closing(_Walk(log, verdict, from_round, to_round, expect or {}, progress)) as walk:
        try:
            walk.run(settle_s)
        except BadRound as error:
            verdict.fault = Fault(error.number, error.cause)
        except _DAMAGE as error:
            verdict.fault = Fault(walk.number, str(error))
        except FairtideError:
            raise
        except Exception as error:  # noqa: BLE001 (a forged record can break any code that trusts it)
            verdict.fault = Fault(walk.number, f"it can't be replayed: {error!r}")
    verdict.storage_faults = log.verify()
    if verdict.storage_faults and not verdict.fault:
        verdict.fault = Fault(None, verdict.storage_faults[0])
    if programs and not verdict.fault:
        verdict.fault = decide_again(log, verdict, programs)
    verdict.verified = verdict.fault is None
    verdict.end_proven = verdict.verified and 0 < verdict.proven_round == verdict.last_round
    return verdict


def require_verified(verdict: Verdict, name: object = "the export") -> Verdict:
    if fault := verdict.fault:
        where = "" if fault.round is None else f" at round {fault.round}"
        raise FairtideError(f"{name} doesn't verify{where}: {fault.difference}")
    return verdict


def _is_restored(log: Log) -> bool:
    try:
        return link_record(log) is not None
    except _DAMAGE:
        return False  # the walk names the fault


def _snapshot_before(log: Log, number: int) -> int | None:
    """A position in `rounds` to start from, or None for the beginning."""
    if number <= 1:
        return None
    try:
        offset = find_snapshot(log, find_round(log, number))
    except _DAMAGE:
        return None  # a walk from the beginning names the round at fault
    return offset if offset is not None and offset >= log.span(Topic.ROUNDS).start else None


class _Walk:
    def __init__(
        self,
        log: Log,
        verdict: Verdict,
        from_round: int,
        to_round: int | None,
        expect: Mapping[int, str],
        progress: Progress | None,
    ) -> None:
        self._log, self._verdict, self._progress = log, verdict, progress
        self._from_round, self._to_round, self._expect = from_round, to_round, dict(expect)
        self._firsts = {topic.value: log.span(topic).start for topic in Topic}
        start = _snapshot_before(log, min([from_round, *(number + 1 for number in expect)]))
        self._start = self._position = self._firsts[Topic.ROUNDS] if start is None else start
        self._whole = start is None and not any(self._firsts[topic] for topic in INPUTS)
        self._codec = AuditCodec(log)
        self._reader = AttemptReader(log, self._codec, whole=self._whole)
        from_first = self._whole and not _is_restored(log)
        self._examiner = Examiner(self._codec) if from_first else None
        self._previous_hash = ""  # that the round at hand must name
        self._last: RoundRecord | None = None
        self._torn: Attempt | None = None
        self._shown_hashes: set[str] = set()  # of the void attempts at the round at hand
        self._snapshot_offset: int | None = None
        self.number: int | None = 1 if from_first else None  # the round at hand

    def run(self, settle_s: float) -> None:
        # In this order, so that every message within these ends belongs to a committed round.
        ends = {topic: self._log.span(topic).end for topic in PARTS}
        self._read_on()
        is_short = self._verdict.last_round < self._last_wanted
        if not self._done and (is_short or self._torn or self._stray(ends)):
            with suppress(OpenTransaction):  # then the end is true, for now
                self._log.end_reaching(Topic.ROUNDS, self._position + 1)
            self._read_on()
        deadline = time.monotonic() + settle_s
        while not self._done and (self._torn or self._stray(ends)):
            if time.monotonic() >= deadline:
                self._refuse_torn()
                raise Damaged(f"{self._stray(ends)}: it was added, or the last rounds were cut off")
            time.sleep(_NAP_S)
            self._read_on()
        self._check_reach()

    def close(self) -> None:
        self._reader.close()

    @property
    def _done(self) -> bool:
        return self._to_round is not None and self._verdict.last_round >= self._to_round

    @property
    def _last_wanted(self) -> int:
        first = self._from_round if self._from_round > 1 else 0
        return max(first, self._to_round or 0, *self._expect)

    def _stray(self, ends: Mapping[Topic, int]) -> str:
        return next(filter(None, (self._reader.stray(*end) for end in ends.items())), "")

    def _read_on(self) -> None:
        end = self._log.span(Topic.ROUNDS).end
        for message in self._reader.messages(self._position, end):
            self._take(message)
            if self._progress:
                self._progress(self._verdict.last_round, self._fraction(message.offset + 1, end))
            if self._done:
                return
        self._position = end

    def _fraction(self, position: int, end: int) -> float:
        by_offset = (position - self._start) / (end - self._start)
        if self._to_round is None or not self._verdict.stretches:
            return by_offset
        first = self._verdict.stretches[0].first_round - 1
        return max(by_offset, (self._verdict.last_round - first) / max(1, self._to_round - first))

    def _take(self, message: Record) -> None:
        envelope = self._codec.decode(message.value, RoundEnvelope)
        record = self._codec.decode(envelope.record, RoundRecord)
        sealed = round_hash(envelope.record) == envelope.hash
        if self._torn and sealed and record.number == self._torn.record.number:
            self._void(self._torn)
        self._refuse_torn()
        self._check_link(record, sealed)
        if sealed:
            check_revision(record, self._last)
        if self._examiner is None:
            self._seek_base(message.offset, envelope, record, sealed)
            return
        attempt = self._reader.gather(message.offset, envelope, record)
        if sealed and attempt.shortfall():
            self._torn = attempt
            return
        self._pass(attempt, self._examiner.examine(attempt, self._reader.inputs(record)))
        self._verdict.inputs += sum(span.count for span in record.inputs)
        self._verdict.changes += record.decisions.count
        self._verdict.rejects += record.rejects.count

    def _void(self, attempt: Attempt) -> None:
        if foreign := attempt.foreign_message():
            raise Damaged(f"{foreign}, which a void attempt at this round can't have written")
        if attempt.was_shown:
            self._shown_hashes.add(attempt.hash)
        messages = sum(map(len, attempt.values.values()))
        if messages or not attempt.record.restored_from:  # every restore begins with an empty one
            self._verdict.void_rounds.append(attempt.record.number)
            self._verdict.void_messages += messages
        self._torn = None

    def _refuse_torn(self) -> None:
        """A round that lacks messages is void only if the next record makes it again."""
        if attempt := self._torn:
            if attempt.record.restored_from and not attempt.record.input_digest:
                raise Damaged(UNFINISHED)
            if self._examiner and attempt.record.input_digest:  # else it only names orphans
                self._examiner.examine(attempt, self._reader.inputs(attempt.record))
            raise Damaged(attempt.shortfall())

    def _check_link(self, record: RoundRecord, sealed: bool) -> None:
        if self.number is None:
            self.number, self._previous_hash = record.number, record.previous_hash
            if self._from_round > 1 and record.number > self._from_round:
                raise InputError(f"the log starts at round {record.number}, after --from-round")
            return
        last = self._last
        starts = [(span.topic, span.start) for span in record.inputs]
        ends = [(span.topic, span.end) for span in last.inputs] if last else starts
        if record.number != self.number:
            problem = f"its record is missing: round {record.number} is in its place"
        elif record.previous_hash != self._previous_hash:
            problem = "it doesn't name the hash of the round before"
            if last and sealed:
                cause = (
                    f"round {record.number} names another hash for it: one of them was rewritten"
                )
                raise BadRound(last.number, cause)
        elif last and record.restored_from:
            problem = "it is a restore's link, which only a log's first round is"
        elif starts != ends:
            problem = "its inputs don't start where those of the round before ended"
        else:
            return
        raise Damaged(problem if sealed else "its record doesn't match its hash")

    def _seek_base(
        self, offset: int, envelope: RoundEnvelope, record: RoundRecord, sealed: bool
    ) -> None:
        """Start from the first snapshot after which nothing has been trimmed."""
        if not sealed:
            raise Damaged("its record doesn't match its hash")
        chunks = envelope.spans.get(Topic.SNAPSHOTS)
        usable = (
            record.snapshot is not None
            and (chunks is None or chunks.start >= self._firsts[Topic.SNAPSHOTS])
            and all(span.end >= self._firsts[span.topic] for span in record.inputs)
        )
        spans = envelope.spans
        parts = tuple(t for t in PARTS if t not in spans or spans[t].start >= self._firsts[t])
        attempt = self._reader.gather(offset, envelope, record, parts)
        if attempt.shortfall():
            self._torn = attempt
            return
        if record.restored_from:
            self._take_link(attempt)
        if usable:
            self._examiner = Examiner(self._codec, attempt)
        self._pass(attempt, Check.SNAPSHOT if usable else Check.CHAIN)

    def _take_link(self, attempt: Attempt) -> None:
        """All that shows without the export that it names."""
        record, number = attempt.record, attempt.record.restored_from
        if not all(map(attempt.matches_digest, attempt.values)):
            raise Damaged("its messages don't match their counts and digests")
        if (
            record.snapshot is None
            or record.engine_revision < _FIRST_RESTORING_REVISION
            or not 0 < number < record.number
            or record.decisions.count
            or any(span.start != span.end for span in record.inputs)
        ):
            raise Damaged("it calls itself a link, but no restore writes such a round")
        if self._expect.pop(number, record.previous_hash) != record.previous_hash:
            raise Damaged(f"it names another hash for round {number} than the one expected")
        self._verdict.links.append(Link(record.number, number, record.previous_hash))

    def _pass(self, attempt: Attempt, check: Check) -> None:
        record, known = attempt.record, self._whole or self._snapshot_offset is not None
        if known and attempt.envelope.snapshot_offset != self._snapshot_offset:
            raise Damaged("it would send a recovery to the wrong snapshot")
        if self._shown_hashes - {attempt.hash}:
            raise Damaged("consumers were shown the decisions of another attempt at it")
        self._shown_hashes.clear()
        if self._expect.get(record.number, attempt.hash) != attempt.hash:
            raise Damaged(
                f"its hash is {attempt.hash}, not the one expected: "
                "it, or a round before it, was rewritten"
            )
        if record.number in self._expect:
            self._verdict.proven_round = record.number
        self._verdict.passed(record.number, attempt.hash, check, record.engine_revision)
        self._last, self.number, self._previous_hash = record, record.number + 1, attempt.hash
        if record.snapshot:
            self._snapshot_offset = attempt.offset

    def _check_reach(self) -> None:
        verdict = self._verdict
        if self._examiner is None:
            raise Damaged("history has been trimmed, and no snapshot is left to start from")
        first = verdict.stretches[0].first_round if verdict.stretches else 1
        if (earliest := min([*self._expect, self._to_round or first])) < first:
            raise InputError(f"the log starts at round {first}, so it has no round {earliest}")
        if (wanted := self._last_wanted) > verdict.last_round:
            raise Damaged(
                f"it is missing: the log ends at round {verdict.last_round}, "
                f"and round {wanted} was expected"
            )
