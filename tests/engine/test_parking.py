"""Parking saves the tries, and changes no outcome. A scenario's pool compares each round with the
reference mode, so the cases here are those that random clusters rarely reach."""

import pytest

from fairtide.engine.attempt import Attempts
from support.scenario_commands import Commands, backlog


def play(*commands):
    scenario = Commands()
    return scenario, [line for command in commands for line in scenario.run(command)]


@pytest.fixture
def tries(monkeypatch):
    """Those of the engine that runs on, leaving out its twins'."""
    made, attempt = [], Attempts.attempt

    def counted(self, unit):
        made.append((self._ledger, unit.queue.label))
        return attempt(self, unit)

    monkeypatch.setattr(Attempts, "attempt", counted)
    return lambda scenario: [queue for ledger, queue in made if ledger is scenario.pool.ledger]


def test_backlogs_with_no_chance_are_not_tried(tries):
    scenario, printed = play(
        "node n1 cpu=20",
        *(f"pod own-{queue} queue={queue} cpu=10 on=n1" for queue in "ab"),
        *backlog("a", range(11, 17)),
        *backlog("b", range(11, 17)),
        "round",
        "show queue a considered",
    )
    assert printed.count("a considered: 6") == 1
    assert sum(line.endswith(": no-node-fits") for line in printed) == 12
    assert tries(scenario) == []


def test_backlogs_level_with_a_gang_are_parked_once_it_has_had_its_turn(tries):
    scenario, printed = play(
        "node n1 cpu=64",
        *(f"pod own-{queue} queue={queue} cpu=20 on=n1" for queue in "ab"),
        "pod own-c queue=c cpu=24 on=n1",
        *backlog("a", [30]),
        *(f"gang {queue}30-gang queue={queue} size=2 cpu=30" for queue in "ac"),
        *backlog("a", range(31, 60)),
        *backlog("b", range(30, 60)),
        "round",
    )
    assert sum(line.endswith(": no-node-fits") for line in printed) == 64
    assert len(tries(scenario)) < 8


def test_a_round_after_a_quiet_one_tries_nothing(tries):
    scenario, _ = play("node n1 cpu=2", "pod p cpu=1 on=n1", "gang g size=2 cpu=1", "round")
    before = len(tries(scenario))
    assert scenario.run("round") == ["waiting g1: no-node-fits", "waiting g2: no-node-fits"]
    assert len(tries(scenario)) == before > 0


def test_a_parked_backlog_hides_no_other_queues_claimant():
    _, printed = play(
        "policy {preemption: {mode: within-queue}}",
        "node n1 cpu=8",
        "pod low queue=b cpu=8 priority=-1 on=n1",
        *backlog("a", range(1, 5)),
        "pod large queue=b cpu=8",
        "round",
    )
    assert {"waiting a1: no-node-fits", "preempt low for large: priority"} <= set(printed)


def test_a_parked_backlog_says_when_the_free_room_is_promised():
    _, printed = play(
        "node n1 cpu=8",
        "pod going cpu=4 on=n1 terminating",
        "pod first cpu=8 priority=1",
        *backlog("a", range(3, 8)),
        "round",
    )
    assert {"waiting a4: awaiting-room", "waiting a5: no-node-fits"} <= set(printed)


def test_a_parked_backlog_changes_its_reason():
    scenario, _ = play(
        "policy {queues: {a: {}, b: {}}, preemption: {mode: none}}",
        "node n1 cpu=8",
        "pod other queue=b cpu=6 on=n1",
        *backlog("a", range(3, 8)),
        "round",
        "round",
    )
    scenario.run("policy {queues: {a: {limit: {cpu: 8}}, b: {}}, preemption: {mode: none}}")
    scenario.run("pod own queue=a cpu=6 on=n1")
    assert scenario.run("round") == [f"waiting a{cpu}: queue-limit" for cpu in range(3, 8)]


def test_a_parked_line_is_not_counted_as_placed_by_the_search_limit():
    _, printed = play(
        "policy {round: {max_nodes_searched: 4}}",
        "node n1 cpu=3",
        *(f"pod low{i} cpu=1 on=n1 priority=-5" for i in range(3)),
        *(f"pod a{i} cpu=1 priority=1" for i in range(4)),
        *(f"pod b{i} cpu=1 namespace=x{i} priority=1" for i in range(1, 5)),
        *(f"pod s{i} cpu=1 port={i}" for i in range(1, 8)),
        "round",
    )
    assert any(line.startswith("search goes on after") for line in printed)
