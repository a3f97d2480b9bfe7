"""The benchmark suite at a tiny size: it does the work that it says. No time is judged."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: import_module(f"benchmarks.suite.{name}")


def test_the_command_writes_a_table_and_json_without_a_peer(tmp_path):
    (tmp_path / "philly-nodes.csv").write_text("name,cpu,gpu,gpu_model\na,4,1,T4\nb,4,1,T4\n")
    (tmp_path / "philly-jobs.csv").write_text(
        "name,submit_seconds,run_seconds,pods,cpu,gpu,gpu_model\n"
        "gang,0,55,2,4,1,T4|P100\nlater,21,30,1,1,0,\ntoo-many,0,60,3,4,0,\nno-model,0,60,1,1,1,P100\n"
    )
    options = ["--runs", "1", "--traces", tmp_path, "--json", tmp_path / "out.json"]
    command = [sys.executable, "-m", "benchmarks.suite", "philly", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "2 jobs (2 left out) on 2 nodes, period 30 s" in done.stdout
    assert "| no peer was given | unknown |" in done.stdout
    written = json.loads((tmp_path / "out.json").read_text())
    assert written["hardware"]["cores"] > 0
    assert written["results"][0]["lines"][0]["runs"][0]["work"]["finished"] == 3


def test_a_run_has_a_process_of_its_own(suite):
    run = suite("process").fresh(suite("rounds").measure, "fill", 2)
    assert run.work == {"placed": 64, "preempted": 0, "rounds": 1}
    assert run.peak_mib > 0


@pytest.mark.parametrize(
    ("name", "nodes", "placed", "preempted"),
    [("steady", 16, 500, 0), ("preempt", 11, 32, 32), ("preempt-one", 2, 32, 32)],
)
def test_timed_rounds_do_the_work_that_they_are_named_for(suite, name, nodes, placed, preempted):
    work = suite("rounds").measure(name, nodes).work
    assert (work["placed"], work["preempted"]) == (placed, preempted)


@pytest.mark.parametrize(
    ("name", "waiting"), [("scaling", 0), ("queues", 16), ("gangs", 16), ("anti-affinity", 10)]
)
def test_cases_of_growth_leave_waiting_what_cannot_fit(suite, name, waiting):
    assert suite("growth").measure(name, 2).work["waiting when filled"] == waiting


@pytest.mark.parametrize("name", ["shapes", "backlog"])
def test_cases_of_mixed_shapes_overfill_the_cluster(suite, name):
    work = suite("growth").measure(name, 2).work
    assert min(work["placed"], work["waiting when filled"]) > 10


def test_memory_is_measured_while_every_pod_waits(suite):
    assert suite("growth").measure_waiting(50).work == {"waiting": 50}


def test_a_peer_that_meets_its_limit_gives_no_measurement(suite, tmp_path):
    slow = tmp_path / "slow"
    slow.write_text("#!/bin/sh\nexec sleep 600\n")
    slow.chmod(0o755)
    run = suite("armada").Armada(slow, 0.1, tmp_path).rounds(suite("rounds").SCRIPTS["fill"](1))
    line = suite("report").line("peer", "decide_s", [run])
    assert (line.value, line.at_least) == (None, 0)


@pytest.mark.parametrize(("placed", "met"), [(1000, True), (999, True), (900, None)])
def test_a_ratio_counts_only_for_the_same_work(suite, placed, met):
    def line(seconds, placed):
        run = suite("process").Run(figures={"decide_s": seconds}, work={"placed": placed})
        return suite("report").line("", "decide_s", [run])

    assert (
        suite("comparison").against_peer(line(1, 1000), line(6, placed), 5, ("placed",)).met is met
    )


def test_runs_collect_garbage_as_the_command_does(suite):
    program = (
        "import atexit, gc; from fairtide.cli.app import main;"
        "atexit.register(lambda: print(gc.get_threshold())); main()"
    )
    said = subprocess.check_output([sys.executable, "-c", program, "--version"], text=True)
    assert said.splitlines()[-1] == str(suite("process").GC_THRESHOLDS)
