"""`benchmarks/delay.py` measures from the runs file what the simulator's summary says."""

import runpy
from pathlib import Path

import pytest

from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import GPU
from fairtide.simulation.history import format_runs
from fairtide.simulation.simulator import simulate
from fairtide.simulation.summary import summarise
from fairtide.simulation.workload import trace_workload

ROOT = Path(__file__).parents[2]
DELAY = runpy.run_path(str(ROOT / "benchmarks/delay.py"))


def test_the_trace_that_it_writes_differs_only_in_names_and_limits(tmp_path):
    jobs = read_jobs(ROOT / "examples/trace/jobs.csv")
    limits = DELAY["rough_limits"](jobs, 1)
    DELAY["write_jobs"](tmp_path / "jobs.csv", DELAY["shuffled"](jobs, 1), limits)
    written = read_jobs(tmp_path / "jobs.csv")
    assert [job.name for job in written] != [job.name for job in jobs]
    for before, after in zip(jobs, written, strict=True):
        assert (after.queue, after.submit_ms) == (before.queue, before.submit_ms)
        assert after.shape.requests == before.shape.requests
        assert after.shape.node_affinity == before.shape.node_affinity
        assert after.shape.time_limit_seconds * 1000 >= after.run_ms == before.run_ms


def test_the_trace_that_it_writes_keeps_topology(tmp_path):
    (path := tmp_path / "jobs.csv").write_text(
        "name,submit_seconds,run_seconds,pods,topology_required,topology_preferred,topology_slices\n"
        "gang,0,60,4,block,rack,block=4|rack=2\n"
    )
    jobs = read_jobs(path, levels=("block", "rack"))
    DELAY["write_jobs"](path, jobs, [0])
    assert read_jobs(path, levels=("block", "rack")) == jobs


def test_its_figures_are_the_summarys(tmp_path):
    (tmp_path / "nodes.csv").write_text("name,gpu\nm,4\nn,4\n")
    (tmp_path / "jobs.csv").write_text(
        "name,submit_seconds,run_seconds,pods,gpu,priority\n=gang,0,600,2,4,0\nurgent,60,120,1,1,9\n"
    )
    nodes, jobs = read_nodes(tmp_path / "nodes.csv"), read_jobs(tmp_path / "jobs.csv")
    history = simulate(trace_workload(nodes, jobs, parse_policy({})))
    (tmp_path / "runs.csv").write_text(format_runs(history.runs))
    figures, summary = DELAY["measure"](jobs, tmp_path / "runs.csv"), summarise(history)
    assert figures.mean_minutes * 60 == summary.jobs.delay.mean_seconds
    assert figures.large_minutes == figures.worst_minutes == 3
    assert figures.lost_percent == pytest.approx(100 * summary.preempted.fraction[GPU])
