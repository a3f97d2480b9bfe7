"""Verifying one round after another: its digests, a second decision, and the checker's view."""

from collections.abc import Sequence

from fairtide.audit.attempts import Attempt, input_difference
from fairtide.audit.checker import Checker
from fairtide.audit.verdict import Check
from fairtide.audit.wording import field_difference, first_difference
from fairtide.core import ENGINE_REVISION
from fairtide.log import snapshots
from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log, Record
from fairtide.log.rounds import PARTS
from fairtide.log.schemas import ALL_TYPES, HEADER_BYTES, own_schemas
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Change
from fairtide.model.events import Event
from fairtide.model.rounds import Reject, RoundRecord, round_hash
from fairtide.model.rows import Row
from fairtide.processors.step import State, Step

_FIRST_REVISION = 1

_Inputs = dict[Topic, list[Record]]


class AuditCodec(Codec):
    """Keeps the events that it decodes, so that the checker needn't decode them again."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.events: dict[bytes, Event] = {}

    def decode_event(self, topic: Topic, value: bytes, schemas_end: int | None = None) -> Event:
        event = self.events[value] = super().decode_event(topic, value, schemas_end)
        return event

    def is_registered(self, value: bytes) -> bool:
        return value[:HEADER_BYTES] in self._registered


def check_revision(record: RoundRecord, last: RoundRecord | None) -> None:
    """A round states its own revision, and any but this release's spares it a second decision."""
    revision = record.engine_revision
    if not _FIRST_REVISION <= revision <= ENGINE_REVISION:
        hint = "; if a later release made it, replay with that" if revision > 0 else ""
        raise Damaged(
            f"it names engine revision {revision}, and the releases up to this one have "
            f"{_FIRST_REVISION} to {ENGINE_REVISION}{hint}"
        )
    if last and revision < last.engine_revision:
        raise Damaged(
            f"its engine revision falls from {last.engine_revision} to {revision}, "
            "though no scheduler leads after a later one"
        )


class Examiner:
    """Raises `Damaged` with the first difference, and is of no use after that."""

    def __init__(self, codec: AuditCodec, base: Attempt | None = None) -> None:
        self._codec = codec
        self._has_own_schemas = False
        if base and not base.matches_digest(Topic.SNAPSHOTS):
            raise Damaged("its snapshot doesn't match its digest")
        self._state = State.from_snapshot(base) if base else State(codec)
        # As it was written: loading may change what an earlier revision's rounds went by.
        self._checker = Checker(base.snapshot() if base else self._state.ledger.dump())

    def examine(self, attempt: Attempt, inputs: _Inputs) -> Check:
        record, last = attempt.record, self._state.last
        self._codec.events.clear()
        self._check_schemas(attempt)
        altered = input_difference(self._codec, record, inputs)
        if record.engine_revision != ENGINE_REVISION:
            self._apply(attempt, inputs, altered)
            check = Check.APPLIED
        else:
            self._redecide(attempt, inputs, altered)
            check = Check.REDECIDED
        if last and last.engine_revision != record.engine_revision and not record.snapshot:
            raise Damaged(f"it begins engine revision {record.engine_revision} without a snapshot")
        return check

    def _check_schemas(self, attempt: Attempt) -> None:
        """No digest covers the schemas, but each record names its own by fingerprint."""
        codec, record = self._codec, attempt.record
        end = record.schemas_end
        if end > codec.schemas_end and end > codec.refresh(end):
            raise Damaged(
                f"schemas ends at offset {codec.schemas_end}, but the round had read it up to {end}"
            )
        if record.engine_revision != ENGINE_REVISION:
            values = [attempt.envelope.record, *(v for vs in attempt.values.values() for v in vs)]
            if not all(map(codec.is_registered, values)):
                raise Damaged("a schema that wrote it was changed in, or removed from, schemas")
        elif not self._has_own_schemas:
            for kind in ALL_TYPES:  # a scheduler registers them all before its first round
                if not all(codec.is_registered(each.header) for each in own_schemas(kind)):
                    name = kind.__name__
                    raise Damaged(f"the schema of {name} was changed in, or removed from, schemas")
            self._has_own_schemas = True

    def _redecide(self, attempt: Attempt, inputs: _Inputs, altered: str) -> None:
        step = self._state.redo(attempt.record, inputs)
        if altered:
            effect = _output_difference(attempt, step)
            raise Damaged(f"{altered}; as a result, {effect}" if effect else altered)
        if difference := _output_difference(attempt, step):
            raise Damaged(difference)
        if step.record != attempt.record:
            raise Damaged(f"in its record, {field_difference(attempt.record, step.record)}")
        if step.hash != attempt.hash or step.encoded_record != attempt.envelope.record:
            raise Damaged("its record doesn't match its hash")
        self._consult_checker(attempt, inputs, step.changes, step.rows, step.rejects)

    def _apply(self, attempt: Attempt, inputs: _Inputs, altered: str) -> None:
        if round_hash(attempt.envelope.record) != attempt.hash:
            raise Damaged("its record doesn't match its hash")
        if altered or attempt.shortfall():
            raise Damaged(altered or attempt.shortfall())
        for topic in PARTS:
            if not attempt.matches_digest(topic):
                raise Damaged(f"its messages in {topic} don't match their count and digest")
        try:
            self._state.apply(attempt, inputs)
        finally:
            # Where the ledger chokes on a change, the checker's words say more.
            if self._all_decoded(inputs, rejects := attempt.rejects()):
                self._consult_checker(attempt, inputs, attempt.changes(), attempt.rows(), rejects)
        if attempt.record.snapshot:
            self._state = State.from_snapshot(attempt)  # as the next release's recovery did

    def _all_decoded(self, inputs: _Inputs, rejects: Sequence[Reject]) -> bool:
        return all(value in self._codec.events for value in _accepted(inputs, rejects))

    def _consult_checker(
        self,
        attempt: Attempt,
        inputs: _Inputs,
        changes: Sequence[Change],
        rows: Sequence[Row],
        rejects: Sequence[Reject],
    ) -> None:
        record = attempt.record
        events = [self._codec.events[value] for value in _accepted(inputs, rejects)]
        violations = self._checker.check(
            record.number,
            record.time_ms,
            events,
            changes,
            rows,
            record.report,
            refresh=record.refresh,
            revision=record.engine_revision,
        )
        if violations:
            raise Damaged(str(violations[0]))


def _accepted(inputs: _Inputs, rejects: Sequence[Reject]) -> list[bytes]:
    rejected = {(reject.topic, reject.offset) for reject in rejects}
    return [
        record.value
        for topic in INPUTS
        for record in inputs.get(topic, ())
        if (topic, record.offset) not in rejected
    ]


def _output_difference(attempt: Attempt, step: Step) -> str:
    """Causes come before their effects: a reject explains a decision, and that explains a row."""
    for topic, recorded, replayed in (
        (Topic.REJECTS, attempt.rejects, step.rejects),
        (Topic.DECISIONS, attempt.changes, step.changes),
        (Topic.LEDGER, attempt.rows, step.rows),
    ):
        if attempt.values[topic] != step.values[topic]:
            difference = first_difference(topic, recorded(), replayed)
            return difference or f"{topic} holds the right records in other bytes"
    if attempt.values[Topic.SNAPSHOTS] == step.values.get(Topic.SNAPSHOTS, []):
        return ""
    if attempt.record.snapshot == step.record.snapshot and attempt.matches_digest(Topic.SNAPSHOTS):
        return ""  # another build of zlib compressed it
    chunks = step.values.get(Topic.SNAPSHOTS, [])
    state = list(snapshots.unpack(attempt.codec, attempt.record.number, chunks))
    difference = first_difference("its snapshot", list(attempt.snapshot()), state)
    return difference or "its snapshot doesn't match its digest"
