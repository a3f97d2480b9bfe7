"""Fractions of GPUs in a trace, and the devices that the runs file names."""

import csv
import random
from collections import Counter
from fractions import Fraction

import pytest

import fairtide
from support.command import in_process


def simulate(folder, jobs, *options):
    (folder / "nodes.csv").write_text("name,cpu,gpu\na,64,4\nb,64,2\n")
    header = "name,queue,submit_seconds,run_seconds,gpu,priority,pods\n"
    (folder / "jobs.csv").write_text(header + "".join(f"{job}\n" for job in jobs))
    files = ("--nodes", "nodes.csv", "--jobs", "jobs.csv", "--runs", "runs.csv")
    done = in_process("simulate", *files, *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))


@pytest.mark.parametrize("seed", range(4))
def test_no_gpu_is_ever_more_than_full(tmp_path, seed):
    chance, gpus, jobs = random.Random(seed), {}, []
    for number in range(80):
        # Whole GPUs come first, so some runs have no numbers from the scheduler.
        sizes = ["1", "2", *(["0.25", "0.4", "0.6"] * 2 if number > 8 else [])]
        gpus[f"j{number}"] = Fraction(size := chance.choice(sizes))
        times = f"{number * 20},{chance.randint(30, 400)}"
        rest = f"{chance.choice([0, 0, 1])},{chance.choice([1, 1, 2])}"
        jobs.append(f"j{number},q{number % 3},{times},{size},{rest}")
    runs = simulate(tmp_path, jobs, "--log", "log")
    assert {run["job"] for run in runs if run["outcome"] == "finished"} == set(gpus)
    assert any(run["outcome"] == "preempted" for run in runs)
    for moment in {float(run["start_seconds"]) for run in runs}:
        used = Counter()
        for run in runs:
            if float(run["start_seconds"]) <= moment < float(run["end_seconds"]):
                devices = run["devices"].split("|")
                assert len(set(devices)) == max(1, gpus[run["job"]])
                used.update({(run["node"], int(n)): min(1, gpus[run["job"]]) for n in devices})
        assert max(used.values(), default=0) <= 1
        assert all(number < {"a": 4, "b": 2}[node] for node, number in used)
    assert in_process("replay", "--log", "log", cwd=tmp_path).returncode == 0


def test_a_run_without_a_gpu_names_none(tmp_path):
    assert [run["devices"] for run in simulate(tmp_path, ["j,q,0,1,0,0,1"])] == [""]


def test_decisions_name_devices_only_once_a_pool_has_had_a_fraction(tmp_path):
    simulate(
        tmp_path, ["early,q,0,9,2,0,1", "part,q,1,9,0.5,0,1", "late,q,2,9,2,0,1"], "--log", "log"
    )
    with fairtide.open_folder(tmp_path / "log") as pool:
        starts = [each for whole in pool.rounds(start=1, follow=False) for each in whole.starts]
    assert [[grant.device for grant in each.devices] for each in starts] == [[], ["0"], ["1", "2"]]
