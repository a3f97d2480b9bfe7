"""The pods that a log has shown, and that its ledger no longer has."""

from collections.abc import Container
from contextlib import closing, suppress

from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, WholeRound
from fairtide.log.topics import Topic
from fairtide.model.arrays import expanded
from fairtide.model.errors import InputError
from fairtide.model.events import PodEvent
from fairtide.model.rows import PodRow
from fairtide.model.state import PodRecord
from fairtide.views.departures import Departures
from fairtide.views.reading.rows import rounds_with_rows
from fairtide.views.reading.sieve import Sieve, text_of
from fairtide.views.records.pods import PodView


def ended_pods(log: Log, last: WholeRound, live_ids: Container[str]) -> dict[str, PodView]:
    """By id, the latest first. Of each only the last two rows are decoded."""
    sieve, last_rows = Sieve(Codec(log)), dict[bytes, list[bytes]]()
    for _, messages in rounds_with_rows(log, None, last.offset + 1):
        for (_, name), value in sieve.raw(messages, PodRow).items():
            last_rows[name] = [*last_rows.pop(name, ())[-1:], value]
    gone = [rows for name, rows in last_rows.items() if text_of(name) not in live_ids]
    departures = _departures(log, last) if gone else Departures()
    rows = sieve.pod_rows(value for values in gone for value in values)
    ended = [pod for row in rows if (pod := departures.take(row))]
    return {pod.id: pod for pod in reversed(ended)}


def _departures(log: Log, last: WholeRound) -> Departures:
    """Having heard of every pod up to the round."""
    departures, codec, starts = Departures(), Codec(log), {}
    with closing(RoundReader(log)) as reader:
        base = next((each for each in reader.read(last.offset + 1) if each.record.snapshot), None)
    if base and base.record.number > 1:  # the events before it may be gone
        starts = {span.topic: span.end for span in base.record.inputs}
        for record in base.snapshot():
            if isinstance(record, PodRecord):
                departures.hear(record.event, record.state)
    codec.refresh()
    ends = {span.topic: span.end for span in last.record.inputs}
    for topic in (Topic.PODS, Topic.JOBS):
        for message in log.read(topic, starts.get(topic), ends[topic]):
            with suppress(InputError):
                for event in expanded([codec.decode_event(topic, message.value)]):
                    if isinstance(event, PodEvent):
                        departures.hear(event)
    return departures
