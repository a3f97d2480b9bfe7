"""The audit commands on the logs of seeded random clusters."""

import pytest

from fairtide.audit.biography import Biographer
from fairtide.audit.preview import preview_policy
from fairtide.audit.what_if.comparison import compare
from fairtide.audit.what_if.recording import read_recording
from fairtide.log.rounds import RoundReader
from fairtide.model.changes import Decision
from fairtide.processors.replica import Replica
from fairtide.simulation.simulator import Simulation, simulate
from support.memory_log import MemoryLog
from support.random_cluster import random_case
from support.random_cluster_log import record_case


@pytest.fixture(scope="module", params=range(25))
def log(request):
    log = MemoryLog()
    record_case(random_case(request.param), log, min_snapshot_work=30)
    return log


def recovered(log):
    replica = Replica(log)
    replica.catch_up()
    return replica.state.ledger


def test_histories_hold_every_decision_once(log):
    changes = [change for whole in RoundReader(log).read() for change in whole.changes()]
    biographer = Biographer(log)
    told = [
        (life.id, step.decision)
        for pod in biographer.sightings()
        for life in biographer.lives([pod])
        for step in life.steps
        if step.what in {"placed", "preempted", "withdrawn"}
    ]
    assert sorted(told) == sorted((c.pod_id, c.id) for c in changes if isinstance(c, Decision))


def test_any_range_can_be_simulated_and_no_wait_is_negative(log):
    for from_round in (None, recovered(log).round // 2 + 1):
        recording = read_recording(log, from_round)
        total = compare(recording, recording.history, simulate(recording.workload())).total
        for wait in filter(None, (total.baseline.wait, total.what_if.wait)):
            assert 0 <= wait.p50_seconds <= wait.max_seconds


def test_a_simulation_gives_the_same_runs_with_a_log_and_without(log):
    workload = read_recording(log, None).workload()
    logged = Simulation(workload, MemoryLog())
    while logged.advance():
        pass
    ours, theirs = simulate(workload), logged.finish()
    assert (ours.runs, ours.unfinished, ours.rounds) == (
        theirs.runs,
        theirs.unfinished,
        theirs.rounds,
    )


def test_the_policy_in_force_preempts_nothing_new(log):
    ledger = recovered(log)
    assert preview_policy(log, ledger.policy_event, [], ledger.now_ms) == []
