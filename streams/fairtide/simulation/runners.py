"""The two ways to run a simulation's rounds. They decide alike."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from fairtide.core import Core
from fairtide.log.codec import encode
from fairtide.log.contract import Log, Message
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Change
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import Event, topic_of
from fairtide.model.rows import Report, Row
from fairtide.processors.scheduler import Scheduler

_FOLD_ORDER = {topic.value: index for index, topic in enumerate(INPUTS)}


class Round(NamedTuple):
    """What a simulation reads of a round."""

    changes: list[Change]
    rows: list[Row]
    report: Report
    refresh: bool  # the shares and lines that it has no row for are gone


def _rejection(topic: str, cause: object) -> FairtideError:
    return FairtideError(f"the scheduler rejected an event of {topic}: {cause}")


def _refuse(event: Event, error: InputError) -> None:
    raise _rejection(topic_of(event), error) from None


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

    def step(self, events: list[Event]) -> Round | None:
        """Send the events, and run a round if there is anything to do."""
        messages = defaultdict(list)
        for event in events:
            messages[topic_of(event)].append(Message(encode(event)))
        for topic, batch in messages.items():
            self._log.append(Topic(topic), batch)
        if (step := self._scheduler.step()) is None:
            return None
        if step.rejects:
            raise _rejection(step.rejects[0].topic, step.rejects[0].cause)
        return Round(step.changes, step.rows, step.record.report, step.record.refresh)


class UnloggedRunner:
    """The scheduler's ledger and engine alone: nothing is encoded, hashed or written."""

    def __init__(self, clock_ms: Callable[[], int], *, brief: bool) -> None:
        self._core = Core(brief=brief)
        self.ledger = self._core.ledger
        self.next_deadline_ms: int | None = None
        self._clock_ms = clock_ms

    def step(self, events: list[Event]) -> Round | None:
        """Run a round with the events, if there is anything to do."""
        now_ms, due_ms = self._clock_ms(), self.next_deadline_ms
        if not events and (due_ms is None or now_ms < due_ms):
            return None
        in_order = sorted(events, key=lambda event: _FOLD_ORDER[topic_of(event)])
        result = self._core.run_round(now_ms, in_order, _refuse)
        self.next_deadline_ms = result.next_deadline_ms
        return Round(result.changes, result.rows, result.report, refresh=False)
