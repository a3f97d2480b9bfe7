"""A pod's life, told from the events, decisions and rows that name it. Nothing is decided again."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

from fairtide.audit.life import Life, Teller
from fairtide.core import Core
from fairtide.log.codec import Codec
from fairtide.log.contract import Log, Record
from fairtide.log.ranges import envelopes, snapshot_before
from fairtide.log.rounds import RoundReader, WholeRound
from fairtide.log.schemas import HEADER_BYTES
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.arrays import expanded, without_index
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.errors import InputError
from fairtide.model.events import (
    ControlEvent,
    Event,
    PodEvent,
    PolicyEvent,
    SyncEvent,
    object_id,
    topic_of,
)
from fairtide.model.latest_rows import fold_rows
from fairtide.model.rounds import Fragment
from fairtide.model.rows import LineRow, Row

_POD_TOPICS = (Topic.PODS, Topic.JOBS)
_SETTINGS = (PolicyEvent, ControlEvent)


class Sighting(NamedTuple):
    """A pod, and where the events that give its name lie."""

    id: str
    pod: str  # namespace/name
    topic: Topic
    first_offset: int  # -1 if it is in the snapshot that the log starts with
    last_offset: int
    workload: str
    gang: str
    placeholder: bool


def _sighting(event: PodEvent, first_offset: int, last_offset: int) -> Sighting:
    return Sighting(
        object_id(event.cluster, event.uid),
        f"{event.namespace}/{event.name}",
        Topic(topic_of(event)),
        first_offset,
        last_offset,
        event.workload,
        event.gang.name if event.gang else "",
        bool(event.shape and event.shape.placeholder),
    )


class Biographer:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._codec = Codec(log)
        self._codec.refresh()
        self._kinds: dict[bytes, type] = {}
        self._base: WholeRound | None = None
        self._ledger = Core().ledger  # as the log starts
        if (first := next(envelopes(log), None)) and first[2].number > 1:
            with closing(RoundReader(log, codec=self._codec)) as reader:
                self._base = next(whole for whole in reader.read() if whole.record.snapshot)
            self._ledger = Core(self._base.snapshot()).ledger

    def sightings(self, text: str = "") -> list[Sighting]:
        """At least the pods whose events hold the text; in each topic, the oldest first."""
        found = {}
        for pod in self._ledger.pods.values():
            found[pod.id] = _sighting(pod.event, -1, -1)
        starts = {span.topic: span.end for span in self._base.record.inputs} if self._base else {}
        for topic in _POD_TOPICS:
            records = self._log.read(topic, starts.get(topic))
            for offset, event in self._events(topic, records, [without_index(text).encode()]):
                if isinstance(event, PodEvent) and event.name:
                    id_ = object_id(event.cluster, event.uid)
                    first = found[id_].first_offset if id_ in found else offset
                    found[id_] = _sighting(event, first, offset)
        return list(found.values())

    def lives(self, pods: Sequence[Sighting]) -> list[Life]:
        """Reads from the snapshot before the first of them arrived until all have ended."""
        tellers = [Teller(pod.id, pod.pod) for pod in pods]
        lines: dict[str, LineRow] = {}
        start = snapshot_before(self._log, min(map(self._arrival, pods)))
        start = max(start, self._base.offset) if self._base else start
        with closing(RoundReader(self._log, start, codec=self._codec)) as reader:
            for whole in reader.read():
                if reader.position <= start + 1 and whole.record.number > 1:
                    self._begin(whole, tellers)
                else:
                    self._tell(whole, reader, tellers, lines)
                read = {span.topic: span.end for span in whole.record.inputs}
                if all(read[pod.topic] > pod.last_offset for pod in pods) and not any(
                    teller.is_live for teller in tellers
                ):
                    break
        return [teller.life() for teller in tellers]

    def _arrival(self, pod: Sighting) -> int:
        """The position in `rounds` of the round that read the pod's first event."""

        def has_read(position: int) -> bool:
            entry = next(envelopes(self._log, position), None)
            return entry is None or any(
                span.topic == pod.topic and span.end > pod.first_offset for span in entry[2].inputs
            )

        start, end = self._log.span(Topic.ROUNDS)
        return start + bisect_left(range(start, end), True, key=has_read)

    def _begin(self, whole: WholeRound, tellers: Sequence[Teller]) -> None:
        for record in islice(whole.snapshot(), 1 + len(_SETTINGS)):  # they follow the clock
            if isinstance(record, _SETTINGS):
                for teller in tellers:
                    teller.hear(record)
        for teller in tellers:
            if pod := self._ledger.pods.get(teller.id):
                teller.begin_round(whole.record)
                teller.meet(pod)

    def _tell(
        self,
        whole: WholeRound,
        reader: RoundReader,
        tellers: Sequence[Teller],
        lines: dict[str, LineRow],
    ) -> None:
        needles = [needle for teller in tellers for needle in teller.needles()]
        inputs = reader.inputs(whole.record)
        causes = {(reject.topic, reject.offset): reject.cause for reject in whole.rejects()}
        events = [
            (event, causes.get((topic, offset), ""))
            for topic in INPUTS
            for offset, event in self._events(topic, inputs[topic], needles, SyncEvent, *_SETTINGS)
        ]
        changes: list[Change] = self._outputs(whole.values[Topic.DECISIONS], Change, needles)
        if any(isinstance(c, Decision) and c.gang and c.kind is not Kind.PLACED for c in changes):
            changes = whole.changes()  # the other members' tell why it went
        rows: list[Row] = self._outputs(whole.values[Topic.LEDGER], Row, needles, LineRow)
        fold_rows(lines, LineRow, rows, refresh=whole.record.refresh)
        for teller in tellers:
            teller.begin_round(whole.record)
            for event, cause in events:
                teller.hear(event, cause)
            teller.end_round(changes, rows, lines)

    def _events(
        self, topic: Topic, records: Iterable[Record], needles: Sequence[bytes], *kinds: type
    ) -> Iterator[tuple[int, Event]]:
        for record in records:
            if self._may_matter(value := record.value, needles, kinds):
                with suppress(InputError):
                    event = self._codec.decode_event(topic, value)
                    self._kinds[value[:HEADER_BYTES]] = type(event)
                    yield from ((record.offset, each) for each in expanded([event]))

    def _outputs(
        self, values: Sequence[bytes], union: Any, needles: Sequence[bytes], *kinds: type
    ) -> list[Any]:
        for value in values:
            if value[:HEADER_BYTES] not in self._kinds:
                self._kinds[value[:HEADER_BYTES]] = type(self._codec.decode(value))
        kept = [value for value in values if self._may_matter(value, needles, (Fragment, *kinds))]
        return self._codec.decode_all(kept, union)

    def _may_matter(self, value: bytes, needles: Sequence[bytes], kinds: Sequence[type]) -> bool:
        """Decoding is most of the cost of reading, and Avro stores text as it is."""
        kind = self._kinds.get(value[:HEADER_BYTES])
        return kind is None or kind in kinds or any(needle in value for needle in needles)
