"""One round as a pure step: raw records and a time in, everything to write out.

    state = State(codec)                      # before round 1; or State.from_snapshot(whole)
    step = state.step(inputs, now_ms, ...)    # decide a new round
    step = state.redo(whole.record, inputs)   # replay: compare `step.hash` with `whole.hash`
    state.apply(whole, inputs)                # recovery: take a recorded round as it is

Nothing here reads the log, so call `codec.refresh()` once the inputs are in hand. The clock is
read only for timings, which no hash covers. A `pulse` is called often while work goes on.
"""

from collections.abc import Iterator
from time import perf_counter_ns
from typing import Self

import msgspec

from fairtide.core import ENGINE_REVISION, Core, Pulse, SnapshotDraft, no_pulse, pulsing
from fairtide.log import snapshots
from fairtide.log.codec import Codec, encode, encode_all
from fairtide.log.rounds import BadRound, Inputs, WholeRound, input_digest
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Change
from fairtide.model.errors import InputError
from fairtide.model.events import Event
from fairtide.model.rounds import (
    MAX_CAUSE_CHARACTERS,
    InputSpan,
    Reject,
    RoundRecord,
    round_hash,
    tally_of,
)
from fairtide.model.rows import Row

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


class _Feed:
    """A round's records as events, in topic order, and those that are rejected."""

    def __init__(
        self, codec: Codec, number: int, inputs: Inputs, schemas_end: int, pulse: Pulse
    ) -> None:
        self.rejects: list[Reject] = []
        self._codec, self._inputs, self._schemas_end = codec, inputs, schemas_end
        self._number, self._pulse = number, pulse
        self._topic, self._offset = INPUTS[0], 0  # of the record drawn last

    def __iter__(self) -> Iterator[Event]:
        decode, schemas_end, pulse = self._codec.decode_event, self._schemas_end, self._pulse
        for topic in INPUTS:
            for record in self._inputs.get(topic, ()):
                pulse()
                self._topic, self._offset = topic, record.offset
                try:
                    event = decode(topic, record.value, schemas_end)
                except InputError as error:
                    self.reject(None, error)
                else:
                    yield event

    def reject(self, event: Event | None, error: InputError) -> None:
        """The record drawn last is left out."""
        cause = str(error)[:MAX_CAUSE_CHARACTERS]
        self.rejects.append(
            Reject(round=self._number, topic=self._topic.value, offset=self._offset, cause=cause)
        )


class _AcceptedFeed(_Feed):
    """Of the records that a recorded round accepted."""

    def reject(self, event: Event | None, error: InputError) -> None:
        raise BadRound(
            self._number,
            f"it accepted offset {self._offset} of {self._topic.value}, "
            f"which this release can't: {str(error)[:MAX_CAUSE_CHARACTERS]}",
        ) from None


class State:
    """A ledger, and the round that it stands at. Drop it if a method raises."""

    def __init__(self, codec: Codec, core: Core | None = None) -> None:
        self.codec = codec
        self.core = core or Core()
        self.ledger = self.core.ledger
        self.last: RoundRecord | None = None
        self.hash = ""

    @classmethod
    def from_snapshot(cls, whole: WholeRound, *, pulse: Pulse = no_pulse) -> Self:
        """The state after a round that has a snapshot."""
        state = cls(whole.codec, Core(pulsing(whole.snapshot(), pulse)))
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
        last = self.last
        return not self.core.decided_last_round or last is None or last.snapshot is not None

    def draft_snapshot(self) -> SnapshotDraft:
        """Start a snapshot. Pass it to every `step`, up to the one that writes it."""
        return self.core.draft_snapshot(snapshots.framed)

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
        feed, times_ns = _Feed(self.codec, number, inputs, schemas_end, pulse), [perf_counter_ns()]
        result = self.core.run_round(
            now_ms,
            feed,
            feed.reject,
            refresh=refresh,
            fold_only=not decide,
            draft=draft,
            pulse=pulse,
            on_folded=lambda: times_ns.append(perf_counter_ns()),
        )
        (started_ns, folded_ns), decided_ns = times_ns, perf_counter_ns()
        decisions, rows = encode_all(result.changes), encode_all(result.rows)
        causes = encode_all(feed.rejects)
        values = {Topic.DECISIONS: decisions, Topic.LEDGER: rows, Topic.REJECTS: causes}
        snapshot_tally, snapshot_records = None, 0
        if snapshot:
            records = (draft or self.draft_snapshot()).finish()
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
        outputs = (result.changes, result.rows, feed.rejects, values)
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
        feed = _AcceptedFeed(self.codec, record.number, accepted, record.schemas_end, pulse)
        with self.codec.trusting(each.value for records in accepted.values() for each in records):
            self.core.apply_round(
                record.number,
                record.time_ms,
                feed,
                feed.reject,
                changes,
                accepted=True,
                pulse=pulse,
            )
        self.last, self.hash = record, whole.hash


def _spans(earlier: tuple[InputSpan, ...], inputs: Inputs) -> tuple[InputSpan, ...]:
    spans = []
    for topic, last in zip(INPUTS, earlier, strict=True):
        records = inputs.get(topic, ())
        end = records[-1].offset + 1 if records else last.end
        spans.append(InputSpan(last.topic, last.end, end, len(records)))
    return tuple(spans)
