"""`history` and `state`."""

from contextlib import closing

import pytest

from fairtide.audit.biography import Biographer
from fairtide.log.folder.log import FolderLog
from fairtide.model.events import ControlEvent, GangSpec, Mode, ObjectKind, SyncEvent
from fairtide.views.log_query import LogQuery
from support.command import in_process
from support.memory_log import MemoryLog
from support.pools import fairtide, send
from support.stories import Story, answer_of


@pytest.fixture
def story():
    return Story(MemoryLog(), min_snapshot_work=20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("history")
    with closing(FolderLog.create(path)) as log:
        story = Story(log, min_snapshot_work=20)
        story.play(story.node(), story.pod("train", "4", source="alice\x1b[2J"))
        victim, _ = story.play(story.pod("urgent", "4", priority=9))
        story.play(story.answer(victim))
        story.play(story.end("urgent"))
        story.play(story.end("train"), story.pod("train", uid="again"))
        story.play(*(story.pod("twin", uid=name, namespace=name) for name in "ab"))
        send(log, story.pod("unread"))
    return path


def steps(story, name):
    biographer = Biographer(story.log)
    (life,) = biographer.lives(
        [s for s in biographer.sightings(name) if s.pod == f"default/{name}"]
    )
    return life.steps


def test_each_step_has_its_round_and_its_cause(folder):
    first, second = answer_of("history", "train", "--log", folder)["lives"]
    assert [
        (s["round"], s["what"], s["by"], s["reason"], s["claimant"]) for s in first["steps"]
    ] == [
        (1, "submitted", "alice\x1b[2J", "", ""),
        (1, "placed", "scheduler", "", ""),
        (2, "preempted", "scheduler", "priority", "default/urgent"),
        (3, "stopped", "test", "", ""),
        (3, "waiting", "scheduler", "no-node-fits", ""),
        (4, "placed", "scheduler", "", ""),
        (5, "succeeded", "test", "", ""),
    ]
    assert (second["id"], second["steps"][0]["round"]) == ("/again", 5)


def test_the_table_names_the_victims_and_keeps_text_plain(folder):
    claimant = fairtide("history", "default/urgent", "--log", folder).stdout
    assert "on default/n1, once room is freed by default/train" in claimant
    assert r"alice\x1b[2J" in in_process("history", "/train", "--log", folder).stdout
    assert "no round has read it" in in_process("history", "unread", "--log", folder).stdout


@pytest.mark.parametrize(
    ("name", "said"), [("Trian", "did you mean default/train?"), ("twin", "a/twin, b/twin")]
)
def test_an_unknown_or_ambiguous_name_gets_choices(folder, name, said):
    result = in_process("history", name, "--log", folder)
    assert (result.returncode, said in result.stderr) == (2, True)


def test_a_wait_names_who_paused_and_whose_policy_limits(story):
    policy = story.policy(queues={"default": {"limit": {"cpu": "1"}}})
    pause = story.event(ControlEvent, source="bob", mode=Mode.PAUSED, note="upgrade")
    story.play(policy, pause, story.node(), story.pod("first"))
    story.snapshot()
    story.play(story.pod("second"))
    story.play(story.event(ControlEvent, mode=Mode.RUNNING))
    _, paused, limited = steps(story, "second")
    assert (paused.reason, paused.by, "upgrade" in paused.detail) == ("paused", "bob", True)
    assert (limited.reason, limited.by) == ("queue-limit", "policy from ops")


def test_a_gangs_hold_is_part_of_each_members_life(story):
    gang = GangSpec("pair", size=2)
    story.play(story.node(), story.pod("old", "3"))
    story.play(*(story.pod(name, "2", gang=gang) for name in ("a1", "a2")), then_s=700)
    story.play()
    story.play(story.end("old"))
    told = [step.what for step in steps(story, "a2")]
    assert (told[:3], sorted(told[3:])) == (
        ["submitted", "waiting", "hold"],
        ["hold ended", "placed"],
    )


def test_a_member_whose_node_nobody_needed_went_with_its_gang(story):
    members = [story.pod(name, "4", gang=GangSpec("pair", size=2)) for name in ("one", "two")]
    story.play(story.node(), story.node("n2"), *members)
    *victims, placed = story.play(story.pod("urgent", "4", priority=9))
    other, needed = sorted(victims, key=lambda each: each.node == placed.node)
    went, hit = (steps(story, each.uid)[-1] for each in (other, needed))
    assert (went.went_with, hit.went_with) == (needed.pod, "")
    assert "room that its gang used" in went.detail
    assert f"it went with {needed.pod}" in went.detail


def test_a_hold_under_a_limit_names_the_queue(story):
    policy = story.policy(queues={"default": {"limit": {"cpu": "3"}}})
    story.play(policy, story.node(cpu="8"), story.pod("old", "2"))
    story.play(story.pod("large", "3"), then_s=700)
    story.play()
    (hold,) = [step for step in steps(story, "large") if step.what.startswith("hold")]
    assert (hold.what, "under the limit of default" in hold.detail) == ("hold", True)


def test_a_guest_and_its_time_limit_are_told(story):
    story.play(story.node(), story.pod("old", "3"))
    story.play(story.pod("large", "4"), then_s=700)
    story.play()
    story.play(story.pod("guest", limit_s=5_400), then_s=5_400)
    story.play(story.answer(*story.play()))
    submitted, placed, *rest = steps(story, "guest")
    assert ("time limit 1h30m" in submitted.detail, "as a guest" in placed.detail) == (True, True)
    assert [(step.what, step.reason) for step in rest] == [
        ("preempted", "timed-out"),
        ("stopped", ""),
        ("waiting", "timed-out"),
    ]


def test_rejected_late_and_repeated_events_are_told_as_such(story):
    story.play(story.pod("odd", foreign=True))
    assert [(step.what, "foreign" in step.detail) for step in steps(story, "odd")] == [
        ("rejected", True)
    ]
    other = {"cluster": "east", "foreign": True, "node": "n1"}
    for version in (5, 5, 4):
        story.play(story.pod("web", version=version, **other))
    story.play(
        story.event(SyncEvent, source="bridge", cluster="east", kind=ObjectKind.POD, version=9)
    )
    assert [(step.what, step.by) for step in steps(story, "web")] == [
        *(("submitted", "test"), ("seen bound", "test"), ("ignored", "test"), ("deleted", "bridge"))
    ]


def test_the_tables_of_every_round_are_as_the_scheduler_had_them(story):
    story.play(story.node())
    expected = {}
    for index in range(12):
        story.play(story.pod(f"p{index}"), *[story.end(f"p{index // 3}")] * (index % 3 == 2))
        pods = story.scheduler.ledger.pods
        expected[story.steps[-1].record.number] = {id_: pod.state for id_, pod in pods.items()}
    assert sum(step.record.snapshot is not None for step in story.steps) > 2
    for number, states in expected.items():
        tables, step = LogQuery(story.log, str(number)).state(), story.steps[number - 1]
        running = sum(state == "running" for state in states.values())
        assert {pod.id: pod.state for pod in tables.pods} == states
        assert (tables.hash, tables.report) == (step.hash, step.record.report)
        assert tables.queues[0].allocated["cpu"] == str(running)
        assert tables.nodes[0].pods == {"running": running}
        assert list(tables.reasons.values()) == ["no-node-fits"] * (len(states) - running)


def test_state_takes_a_time_or_a_round(folder):
    by_round = in_process("state", "--log", folder, "--at", "3").stdout
    assert by_round == in_process("state", "--log", folder, "--at", "2027-01-15 08:02:59").stdout
    assert ["default/train", "default", "waiting", "0s", "no-node-fits", "cpu=4"] in [
        line.split() for line in by_round.splitlines()
    ]
    for at in ("99", "2020-01-01", "soon"):
        refused = in_process("state", "--log", folder, "--at", at)
        assert (refused.returncode, refused.stderr[:16]) == (2, "fairtide: --at: ")


def test_state_shows_queues_and_nodes_as_their_own_commands_do(folder):
    state = fairtide("state", "--log", folder, "--at", "3").stdout
    for command in ("queues", "nodes"):
        assert fairtide(command, "--log", folder, "--at", "3").stdout.partition("\n")[2] in state
