"""The two ways to run a simulation's rounds. They decide alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fairtide.engine import Engine
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Log, Message, Record
from fairtide.log.topics import Topic
from fairtide.model.changes import Change
from fairtide.model.events import Event, topic_of
from fairtide.model.rounds import Reject
from fairtide.model.rows import Report, Row
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.step import State


class Round(NamedTuple):
    """What a simulation reads of a round."""

    changes: list[Change]
    rows: list[Row]
    rejects: list[Reject]
    report: Report


def _by_topic(events: Iterable[Event]) -> dict[Topic, list[bytes]]:
    values = defaultdict(list)
    for event in events:
        values[topic_of(event)].append(encode(event))
    return {Topic(topic): each for topic, each in values.items()}


class LoggedRunner:
    """The scheduler itself, on a new local log."""

    def __init__(self, log: Log, clock_ms: Callable[[], int]) -> None:
        self._log = log
        self._scheduler = Scheduler(log, clock_ms, read_back=False)
        self.ledger = self._scheduler.ledger

    @property
    def next_deadline_ms(self) -> int | None:
        """When a round is due even without input."""
        return self._scheduler.next_deadline_ms

    def step(self, events: Iterable[Event]) -> Round | None:
        """Send the events, and run a round if there is anything to do."""
        for topic, values in _by_topic(events).items():
            self._log.append(topic, list(map(Message, values)))
        if (step := self._scheduler.step()) is None:
            return None
        return Round(step.changes, step.rows, step.rejects, step.record.report)


class UnloggedRunner:
    """The scheduler's decoding, fold and round, without the half of a step that writes the log.

    Unless it is `thorough`, it gives only line and share rows, and those without entitlements.
    """

    def __init__(self, clock_ms: Callable[[], int], *, thorough: bool) -> None:
        self.next_deadline_ms: int | None = None
        self._clock_ms = clock_ms
        self._state = State(Codec())
        self.ledger = self._state.ledger
        self._engine = Engine(self.ledger, brief=not thorough)

    def step(self, events: Iterable[Event]) -> Round | None:
        """Run a round with the events, if there is anything to do."""
        inputs = {t: [Record(0, value) for value in each] for t, each in _by_topic(events).items()}
        now_ms, due_ms = self._clock_ms(), self.next_deadline_ms
        if not inputs and (due_ms is None or now_ms < due_ms):
            return None
        rejects = self._state.begin(inputs, now_ms, schemas_end=0)
        result = self._engine.decide()
        self.next_deadline_ms = result.next_deadline_ms
        return Round(result.changes, result.rows, rejects, result.report)
