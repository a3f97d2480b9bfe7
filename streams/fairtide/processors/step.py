"""One round as a pure step: raw records and a time in, everything to write out.

    state = State(codec)                      # before round 1; or State.from_snapshot(whole)
    step = state.step(inputs, now_ms, ...)    # decide a new round
    step = state.redo(whole.record, inputs)   # replay: compare `step.hash` with `whole.hash`
    state.apply(whole, inputs)                # recovery: take a recorded round as it is

Nothing here reads the log, so call `codec.refresh()` once the inputs are in hand. The clock is
read only for timings, which no hash covers. A `pulse` is called often while work goes on.
"""

from time import perf_counter_ns
from typing import Self

import msgspec

from fairtide.engine import ENGINE_REVISION, Engine
from fairtide.ledger import Ledger
from fairtide.ledger.pulse import Pulse, no_pulse, pulsing
from fairtide.log import snapshots
from fairtide.log.codec import Codec, encode, encode_all
from fairtide.log.rounds import BadRound, Inputs, WholeRound, input_digest
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Change
from fairtide.model.errors import InputError
from fairtide.model.rounds import (
    MAX_CAUSE_CHARACTERS,
    InputSpan,
    Reject,
    RoundRecord,
    round_hash,
    tally_of,
)
from fairtide.model.rows import Row
from fairtide.processors.draft import SnapshotDraft

_NOTHING_READ = tuple(InputSpan(topic.value, 0, 0, 0) for topic in INPUTS)


class Step(msgspec.Struct, frozen=True):
    """A round, both as objects and as the bytes to write."""

    record: RoundRecord
    encoded_record: bytes
    hash: str
    changes: list[Change]
    rows: list[Row]
    rejects: list[Reject]
    values: dict[Topic, list[bytes]]  # by topic; a snapshot's differ with the build of zlib
    timings_us: dict[str, int]
    work: dict[str, int]


class State:
    """A ledger, and the round that it stands at. Drop it if a method raises."""

    def __init__(self, codec: Codec, ledger: Ledger | None = None) -> None:
        self.codec = codec
        self.ledger = ledger or Ledger()
        self.last: RoundRecord | None = None
        self.hash = ""
        self._engine: Engine | None = None

    @classmethod
    def from_snapshot(cls, whole: WholeRound, *, pulse: Pulse = no_pulse) -> Self:
        """The state after a round that has a snapshot."""
        state = cls(whole.codec, Ledger.load(pulsing(whole.snapshot(), pulse)))
        state.last, state.hash = whole.record, whole.hash
        return state

    @property
    def positions(self) -> dict[Topic, int]:
        """Where the next round starts to read each input topic."""
        if self.last is None:
            return dict.fromkeys(INPUTS, 0)
        return {Topic(span.topic): span.end for span in self.last.inputs}

    @property
    def needs_refresh(self) -> bool:
        """Whether the next round must write all rows, so that a replay could start with it."""
        return self._engine is None or self.last is None or self.last.snapshot is not None

    def step(
        self,
        inputs: Inputs,
        now_ms: int,
        *,
        schemas_end: int,
        refresh: bool,
        snapshot: bool = False,
        draft: SnapshotDraft | None = None,
        decide: bool = True,
        pulse: Pulse = no_pulse,
    ) -> Step:
        """Fold the inputs in topic order, decide, and encode.

        Without `decide`, nothing is placed or preempted, and the next round is due at once. A
        `draft` makes the snapshot quicker, and changes none of its bytes.
        """
        number = self.ledger.round + 1
        started_ns = perf_counter_ns()
        self.ledger.begin_round(number, now_ms, pulse)
        rejects = self._fold(number, inputs, schemas_end)
        self.ledger.settle()
        folded_ns = perf_counter_ns()
        self._engine = self._engine or Engine(self.ledger)
        touched = self.ledger.pods.touched  # which the engine adds to
        result = self._engine.decide(refresh=refresh, fold_only=not decide)
        decided_ns = perf_counter_ns()
        decisions, rows = encode_all(result.changes), encode_all(result.rows)
        causes = encode_all(rejects)
        values = {Topic.DECISIONS: decisions, Topic.LEDGER: rows, Topic.REJECTS: causes}
        snapshot_tally, snapshot_records = None, 0
        if draft:
            draft.forget(touched)
        if snapshot:
            records = (draft or SnapshotDraft(self.ledger)).finish()
            packed = snapshots.pack(number, pulsing(records, pulse), ENGINE_REVISION)
            values[Topic.SNAPSHOTS], snapshot_tally, snapshot_records = packed
        record = RoundRecord(
            number=number,
            time_ms=self.ledger.now_ms,
            previous_hash=self.hash,
            engine_revision=ENGINE_REVISION,
            inputs=_spans(self.last.inputs if self.last else _NOTHING_READ, inputs),
            input_digest=input_digest(inputs),
            schemas_end=schemas_end,
            decided=decide,
            refresh=refresh,
            report=result.report,
            decisions=tally_of(decisions),
            rows=tally_of(rows),
            rejects=tally_of(causes),
            snapshot=snapshot_tally,
            snapshot_records=snapshot_records,
            next_deadline_ms=result.next_deadline_ms if decide else self.ledger.now_ms,
        )
        encoded = encode(record)
        self.last, self.hash = record, round_hash(encoded)
        timings_us = {
            "fold": (folded_ns - started_ns) // 1000,
            "decide": (decided_ns - folded_ns) // 1000,
            "encode": (perf_counter_ns() - decided_ns) // 1000,
        }
        outputs = (result.changes, result.rows, rejects, values)
        return Step(record, encoded, self.hash, *outputs, timings_us, result.work)

    def redo(self, record: RoundRecord, inputs: Inputs) -> Step:
        """Decide a recorded round again, with the time and settings that it had."""
        return self.step(
            inputs,
            record.time_ms,
            schemas_end=record.schemas_end,
            refresh=record.refresh,
            snapshot=record.snapshot is not None,
            decide=record.decided,
        )

    def apply(self, whole: WholeRound, inputs: Inputs, *, pulse: Pulse = no_pulse) -> None:
        """Fold what the round accepted and apply what it decided, without deciding again."""
        record = whole.record
        changes = whole.changes()  # decoding may ask the log for a schema, and so fail
        rejected = {(reject.topic, reject.offset) for reject in whole.rejects()}
        accepted = {
            topic: [each for each in records if (topic, each.offset) not in rejected]
            for topic, records in inputs.items()
        }
        with self.codec.trusting(each.value for records in accepted.values() for each in records):
            self.ledger.begin_round(record.number, record.time_ms, pulse)
            refused = self._fold(record.number, accepted, record.schemas_end, accepted=True)
        if refused:
            first = refused[0]
            raise BadRound(
                record.number,
                f"it accepted offset {first.offset} of {first.topic}, "
                f"which this release can't: {first.cause}",
            )
        self.ledger.finish_round(changes)
        self.last, self.hash, self._engine = record, whole.hash, None

    def _fold(
        self, number: int, inputs: Inputs, schemas_end: int, *, accepted: bool = False
    ) -> list[Reject]:
        rejects = []
        decode, fold, pulse = self.codec.decode_event, self.ledger.fold, self.ledger.pulse
        for topic in INPUTS:
            for record in inputs.get(topic, ()):
                pulse()
                try:
                    fold(decode(topic, record.value, schemas_end), accepted=accepted)
                except InputError as error:
                    cause = str(error)[:MAX_CAUSE_CHARACTERS]
                    rejects.append(
                        Reject(round=number, topic=topic.value, offset=record.offset, cause=cause)
                    )
        return rejects


def _spans(earlier: tuple[InputSpan, ...], inputs: Inputs) -> tuple[InputSpan, ...]:
    spans = []
    for topic, last in zip(INPUTS, earlier, strict=True):
        records = inputs.get(topic, ())
        end = records[-1].offset + 1 if records else last.end
        spans.append(InputSpan(last.topic, last.end, end, len(records)))
    return tuple(spans)
