"""Nothing is refused on a cut-off broker's word. `kafka/test_cluster.py` has a real one."""

from collections import defaultdict
from contextlib import closing

import pytest

from fairtide.audit.replay import replay
from fairtide.log.contract import Span, Unavailable
from fairtide.log.ranges import span_of_rounds
from fairtide.log.topics import Topic
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk import Pool
from fairtide.views.live.store import Key
from fairtide.views.live.tabulator import Tabulator
from fairtide.views.reading.moments import position_after
from support.memory_log import MemoryLog
from support.stories import Story


class StaleLog(MemoryLog):
    """As on Kafka, it tells an old end until its caller names a later position."""

    def __init__(self):
        super().__init__()
        self.old_ends = {}

    def span(self, topic):
        start, end = super().span(topic)
        return Span(start, self.old_ends.get(topic, end))

    def end_reaching(self, topic, position):
        if position > self.span(topic).end:
            self.old_ends.pop(topic, None)
        return self.span(topic).end

    def read(self, topic, start=None, end=None):
        return super().read(topic, start, self._until(topic, end))

    def read_backwards(self, topic, end=None):
        return super().read_backwards(topic, self._until(topic, end))

    def _until(self, topic, end):
        return self.span(topic).end if end is None else min(end, self.end_reaching(topic, end))


@pytest.fixture
def story():
    story = Story(StaleLog())
    for name in "abcd":
        story.play(story.node(), story.pod(name))
    story.log.old_ends[Topic.ROUNDS] = 1
    return story


def test_views_resume(story):
    tables = defaultdict(dict, {Key.POSITIONS: {Topic.ROUNDS: b"3"}})
    with closing(Tabulator(story.log, tables.__getitem__)) as tabulator:
        while not tabulator.current:
            tabulator.advance(0)
        assert tabulator.head().round == 4


def test_a_subscriber_resumes(story):
    rounds = Pool(story.log).rounds(after=(3, story.steps[2].hash), follow=False)
    assert [each.number for each in rounds] == [4]


def test_a_range_of_rounds_is_found(story):
    assert span_of_rounds(story.log, None, 3).end == 3


def test_a_round_to_look_at_is_found(story):
    assert position_after(story.log, "3") == 3


@pytest.mark.parametrize("expects", [False, True])
def test_replay_finds_no_rounds_cut_off(story, expects):
    verdict = replay(story.log, expect={4: story.steps[3].hash} if expects else {})
    assert (verdict.fault, verdict.last_round) == (None, 4)


def test_the_schemas_that_a_round_read_are_found(story):
    story.log.old_ends = {Topic.SCHEMAS: 1}
    assert replay(story.log).fault is None
    story.log.old_ends = {Topic.SCHEMAS: 1}
    with closing(Replica(story.log)) as replica:
        replica.catch_up()
        assert replica.state.codec.schemas_end == story.steps[-1].record.schemas_end


def test_a_new_leader_tries_again_rather_than_call_the_rounds_lost(story):
    story.log.old_ends[Topic.ROUNDS] = 0
    with pytest.raises(Unavailable):
        Scheduler(story.log)
    assert Scheduler(story.log).next_deadline_ms == story.steps[-1].record.next_deadline_ms
