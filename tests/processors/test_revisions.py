"""Following and succeeding a leader whose revision folds and admits events in another way."""

from contextlib import contextmanager

import pytest

from fairtide.audit.replay import replay
from fairtide.audit.verdict import Check
from fairtide.engine import ENGINE_REVISION
from fairtide.ledger import Ledger
from fairtide.ledger.admission import Admission
from fairtide.model.events import UsageEvent
from fairtide.model.policy import HOUR_MS
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from support.memory_log import MemoryLog
from support.stories import Story


@contextmanager
def as_the_revision_before():
    with pytest.MonkeyPatch.context() as patch:
        for module in ("step", "scheduler", "replica"):
            patch.setattr(f"fairtide.processors.{module}.ENGINE_REVISION", ENGINE_REVISION - 1)
        patch.setattr(Admission, "check_pod", lambda *_: None)
        patch.setattr(Ledger, "dated_by_arrival", lambda _, event: event)
        yield


def checks(log):
    verdict = replay(log)
    assert verdict.fault is None
    return [each.check for each in verdict.stretches]


def test_a_warm_standby_takes_over_with_the_ledger_that_a_replay_has():
    log = MemoryLog()
    with as_the_revision_before():
        story = Story(log, min_snapshot_work=1)
        story.play(story.node())
    standby = Replica(log)
    standby.catch_up()
    with as_the_revision_before():
        story.play(UsageEvent(time_ms=story.now_ms + HOUR_MS, name="n1"))
        story.snapshot()
    standby.catch_up()
    story.scheduler = Scheduler(log, lambda: story.now_ms, replica=standby)
    story.play(story.pod("first"))
    assert checks(log) == [Check.APPLIED, Check.REDECIDED]


def test_what_an_earlier_revision_accepted_is_not_judged_again():
    log = MemoryLog()
    with as_the_revision_before():
        story = Story(log)
        story.play(story.node(), story.pod("twice"))
        story.play(story.end("twice"))
        assert [each.uid for each in story.play(story.pod("twice"))] == ["twice"]
    story = Story(log, story.now_ms)
    assert story.scheduler.ledger.pods["/twice"].state == "running"
    story.play(story.end("twice"))
    assert story.play(story.pod("twice")) == []
    assert checks(log) == [Check.APPLIED, Check.REDECIDED]
