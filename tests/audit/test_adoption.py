"""After a restore, no job that a team started in the lost rounds is placed again."""

import pytest

from fairtide.audit.adoption import adoptions
from fairtide.formats.times import wall_clock_ms
from fairtide.model.errors import InputError
from fairtide.model.events import ControlEvent, Mode
from support.backups import exported, replayed_across, restored
from support.command import in_process
from support.gateway import LogWithSides, MemoryGateway, end, job, outcome
from support.memory_log import MemoryLog
from support.stories import Story

POLICY = {"queues": {"a": {}}, "teams": {"a": {"max_priority": 5}}}


def started(news):
    return sorted(each["team_uid"] for each in news if each.get("ready"))


def test_the_documented_steps_start_only_what_never_started(tmp_path):
    lost = MemoryGateway(POLICY)
    lost.send("a", job("ends", 8))
    lost.send("a", job("waited", 2), job("pair", gang_size=2), job("came-and-went"))
    exported(lost.log, tmp_path)
    since = [end("ends"), end("came-and-went"), job("new"), job("sweep", array_size=2)]
    running = started(lost.send("a", *since))
    assert running == ["new", "pair-0", "pair-1", "sweep[0]", "sweep[1]", "waited"]

    pool = MemoryGateway(cpus=0, log=restored(tmp_path, wall_clock_ms(), LogWithSides()))
    assert started(pool.send("a", *since, job("never-started"))) == []
    nodes = {f"fairtide:a:{uid}": "n" for uid in running}
    pool.trusted.emit(adoptions(pool.scheduler.ledger, nodes, "ops", wall_clock_ms()))
    pool.settle()
    assert adoptions(pool.scheduler.ledger, nodes, "ops", wall_clock_ms()) == []
    retries = pool.send("a", *since[2:], job("waited", 2))
    assert ["already runs" in each["cause"] for each in retries] == [True] * 3
    pool.trusted.emit([ControlEvent(time_ms=wall_clock_ms(), mode=Mode.RUNNING)])
    assert started(pool.settle()) == ["never-started"]

    # They are jobs like any other: they give way, start again and end.
    victims = [each for each in pool.send("a", job("urgent", 8, priority=5)) if each["pending"]]
    assert started(pool.send("a", *map(outcome, victims))) == ["urgent"]
    assert started(pool.send("a", end("urgent"))) == sorted([*running, "never-started"])
    assert replayed_across(pool.log, tmp_path).fault is None


@pytest.mark.parametrize(
    ("uid", "node", "said"),
    [("b", "n1", "no job with"), ("a", "n2", "no node"), ("a", "n1", "write CLUSTER/NAME")],
)
def test_what_the_pool_lacks_is_named(uid, node, said):
    story = Story(MemoryLog())
    story.play(story.node(), story.node(cluster="far"), story.pod("a", "9"))
    with pytest.raises(InputError, match=said):
        adoptions(story.scheduler.ledger, {uid: node}, "ops", 1)
    (event,) = adoptions(story.scheduler.ledger, {"a": "far/n1"}, "ops", 1)
    assert (event.node_cluster, event.node) == ("far", "n1")


@pytest.mark.parametrize(("jobs", "said"), [(["a"], "= and a node"), (["a=n", "a=m"], "two nodes")])
def test_bad_arguments_are_refused_before_kafka_is_asked(jobs, said):
    result = in_process("adopt", *jobs)
    assert (result.returncode, said in result.stderr) == (2, True)
