"""The benchmark suite at a tiny size: it does the work that it says. No time is judged."""

import json
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path

import pytest

from fairtide.model.changes import Decision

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


def test_the_fill_as_a_trace_runs_every_job_once(suite, tmp_path):
    traces = suite("traces")
    run = traces.measure(traces.fill(2, tmp_path), tmp_path, sys.executable, logged=True)
    assert run.work == {"placed": 64, "preempted": 0, "finished": 64, "rounds": 2}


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


@pytest.mark.parametrize("waiting", [4, 40])
def test_jobs_turn_over_behind_a_backlog_that_is_old_enough_for_holds(suite, waiting):
    work = suite("changes").measure_turnover(25, 4, waiting).work
    assert work["one for one"] > 15
    assert work["waiting"] == waiting
    assert work["holds"] > 0


@pytest.mark.parametrize(("kind", "holds"), [("alike", 0), ("led", 0), ("held", 1)])
def test_a_gang_waits_through_the_idle_rounds(suite, kind, holds):
    work = suite("changes").measure_idle(kind, 60).work
    assert work == {"placed": 0, "preempted": 0, "rounds": 10, "waiting": 60, "holds": holds}


def test_a_new_weight_moves_pods_only_if_some_wait(suite):
    roomy, full = (suite("changes").measure_weight(nodes, 2000).work for nodes in (100, 50))
    assert (roomy["waiting"], roomy["preempted"]) == (0, 0)
    assert min(full["waiting"], full["preempted"]) > 0


@pytest.mark.parametrize("way", ["counted", "claimed"])
def test_both_ways_of_asking_for_a_gpu_fill_the_nodes(suite, way):
    assert suite("claims").measure(way, 3).work["placed"] == 24


def test_a_large_gang_is_placed_by_its_rule(suite):
    topology = suite("topology")
    plain, required = (topology.measure(case, 40).work for case in ("plain", "required"))
    assert plain["placed"] == required["placed"] == 40
    assert topology.measure("slices", 40).work["blocks"] == required["blocks"] == 1
    assert topology.measure("preferred", 40).work["racks"] <= plain["racks"]


def test_gangs_that_prefer_a_rack_are_compared_with_plain_ones(tmp_path):
    (tmp_path / "nodes.csv").write_text("name,gpu\na,8\nb,8\nc,8\nd,8\n")
    (tmp_path / "jobs.csv").write_text(
        "name,submit_seconds,run_seconds,pods,gpu\nfirst,0,600,1,8\ngang,60,60,2,8\n"
    )
    command = [sys.executable, ROOT / "benchmarks/racks.py", "nodes.csv", "jobs.csv"]
    said = subprocess.check_output([*command, "--rack-nodes=2"], cwd=tmp_path, text=True)
    assert "| none | 0.0% | 0.0% | 2.00 | 0.0 |" in said
    assert "| preferred | 100.0% | 100.0% | 1.00 | 0.0 |" in said


def test_the_second_half_of_the_priorities_preempts_some_of_the_first(suite):
    work = suite("growth").measure_priorities(80).work
    assert work["placed"] - work["preempted"] == work["waiting"] == 40
    assert work["preempted"] > 10


def constraints_kept(constraints, pool, case, gangs):
    nodes = {node.name: node.labels for node in constraints.nodes_for(20)}
    pods = {pod.uid: pod for pod in constraints.pods_of(case, 20, gangs)}
    changes, of_job = [], defaultdict(list)
    pool.Pool(constraints.nodes_for(20), changes.append).settle(pods.values())
    for each in (change for change in changes if isinstance(change, Decision)):
        of_job[pods[each.uid].labels[constraints.JOB]].append(nodes[each.node])
    assert sum(map(len, of_job.values())) == 160

    def counts(key):
        return [Counter(labels[key] for labels in job) for job in of_job.values()]

    def even(zones):
        return len(zones) == 3 and max(zones.values()) - min(zones.values()) <= 1

    racks, zones = counts(constraints.RACK), counts(constraints.ZONE)
    kept = {
        "exclusive": sum(map(len, racks)) == len(set().union(*racks)) == 20,
        "job-anti-affinity": all(len(hosts) == 8 for hosts in counts(pool.HOSTNAME)),
        "job-spread": all(map(even, zones)),
        "app-spread": even(sum(zones, Counter())),
        "prefer-job-apart": all(len(hosts) == 8 for hosts in counts(pool.HOSTNAME)),
        "prefer-job-spread": all(map(even, zones)),
    }
    return {name for name in kept if kept[name]}


@pytest.mark.parametrize(
    "case",
    [
        "exclusive",
        "job-anti-affinity",
        "job-spread",
        "app-spread",
        "prefer-job-apart",
        "prefer-job-spread",
    ],
)
def test_a_constraint_changes_where_pods_go(suite, case):
    modules = suite("constraints"), suite("pool")
    assert case in constraints_kept(*modules, case, gangs=False)
    assert case in constraints_kept(*modules, case, gangs=True)
    assert case not in constraints_kept(*modules, "plain", gangs=False)


def test_the_command_compares_with_an_earlier_release(tmp_path, old_release):
    options = ["--runs", "1", "--scale", "0.01", "--json", tmp_path / "out.json"]
    command = [sys.executable, "-m", "benchmarks.suite", "priorities", *options]
    said = subprocess.check_output(
        [*command, "--against", old_release.version], cwd=ROOT, text=True
    )
    assert f"| this tree | {old_release.version} |" in said
    [result] = json.loads((tmp_path / "out.json").read_text())["results"]
    large = result["comparisons"][1]
    assert large["earlier"]["runs"][0]["work"] == result["lines"][2]["runs"][0]["work"]
    assert large["verdict"]["target"] == "no slower"


def test_the_suite_runs_on_the_earlier_release(old_release):
    program = f"""
import sys
sys.path.append({sysconfig.get_path("purelib")!r})
import fairtide
from benchmarks.suite import broker, changes, constraints, growth, rounds
changes.measure_turnover(25, 4, 4)
changes.measure_idle("held", 60)
changes.measure_weight(5, 200)
constraints.measure("exclusive", 2, True)
growth.measure("gangs", 2)
rounds.measure("preempt", 2)
print(fairtide.__file__)
"""
    said = subprocess.check_output([old_release.python, "-c", program], cwd=ROOT, text=True)
    assert Path(said.strip()).is_relative_to(old_release.folder)


def test_a_release_that_meets_its_limit_is_shown_so_and_is_not_run_again(suite, old_release):
    side = suite("sides").Side(old_release.python, limit_s=0.1)
    call = suite("constraints").measure, "exclusive", 500, False
    ours = suite("process").Run(figures={"step_cpu_s": 1}, cpu_s=1, earlier=side.limited(*call))
    assert side.limited(*call) is None
    report = suite("report")
    lines = [report.line("", "step_cpu_s", [ours], goal=1)]
    [comparison] = suite("comparison").with_earlier(lines)
    assert comparison.verdict.met is None
    result = report.Result("", "", lines, comparison.verdict, [comparison])
    assert "| hit the time limit |" in report.markdown([result], report.machine(), 1, "0.1.0")


@pytest.mark.parametrize(
    ("figure", "goal", "earlier", "placed", "met"),
    [
        ("step_cpu_s", 1, (10, 11, 12), 1000, True),
        ("step_cpu_s", 1, (8, 9, 10), 1000, None),
        ("step_cpu_s", 1, (6, 7, 8), 1000, False),
        ("step_cpu_s", 1, (20, 21, 22), 900, None),
        ("step_cpu_s", 1.5, (11, 12, 13), 1000, False),
        ("step_cpu_s", 1.5, (14, 15, 16), 1000, True),
        ("events_a_second", 1, (6, 7, 8), 1000, True),
        ("events_a_second", 1, (12, 13, 14), 1000, False),
    ],
)
def test_verdicts_against_an_earlier_release(suite, figure, goal, earlier, placed, met):
    def run(value, placed, earlier=None):
        figures, work = {figure: value}, {"placed": placed}
        return suite("process").Run(figures=figures, work=work, earlier=earlier)

    runs = [
        run(now, 1000, run(then, placed)) for now, then in zip((9, 10, 11), earlier, strict=True)
    ]
    [comparison] = suite("comparison").with_earlier([suite("report").line("", figure, runs, goal)])
    assert comparison.verdict.met is met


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
