"""Flavors, through the commands that need no pool."""

import json

import pytest

from support.command import in_process

POLICY = """
flavors:
  a100: {node_labels: {nvidia.com/gpu.product: [A100]}}
  h100: {node_labels: {nvidia.com/gpu.product: [H100]}}
  again: {node_labels: {nvidia.com/gpu.product: [H100]}}
  t4: {node_labels: {nvidia.com/gpu.product: [T4]}}
queues:
  team: {limit: {nvidia.com/gpu@h100: 2}}
"""
NODES = "name,cpu,gpu,gpu_model\nslow,8,2,A100\nfast,8,8,H100\n"
JOBS = "name,queue,submit_seconds,run_seconds,gpu\n" + "".join(
    f"{n},team,0,3600,2\n" for n in "abc"
)


@pytest.fixture
def simulated(tmp_path):
    for name, text in (("policy.yaml", POLICY), ("nodes.csv", NODES), ("jobs.csv", JOBS)):
        (tmp_path / name).write_text(text)
    files = ("--nodes", "nodes.csv", "--jobs", "jobs.csv", "--policy", "policy.yaml")
    return in_process("simulate", *files, "--log", "log", "--output", "json", cwd=tmp_path)


def test_a_flavor_that_no_node_has_is_named(simulated):
    assert simulated.stderr.splitlines() == [
        "fairtide: flavors.again matches no node that an earlier flavor doesn't",
        "fairtide: flavors.t4 matches no node",
    ]


def test_a_simulation_reports_each_flavor(simulated):
    use = json.loads(simulated.stdout)["utilisation"]
    assert use["nvidia.com/gpu@a100"]["allocated"] == 1
    assert use["nvidia.com/gpu@h100"]["allocated"] == 1 / 8


@pytest.mark.usefixtures("simulated")
def test_its_log_replays_and_shows_flavors(tmp_path):
    def said(*words):
        done = in_process(*words, "--log", "log", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    said("replay")
    assert "gpu@h100 hours" in said("usage")
    assert "fairtide:flavor=h100" in said("nodes")
    assert "gpu@a100=2 gpu@h100=8" in said("queues")
