import json
import re
import shlex
from pathlib import Path

from fairtide.formats.traces import sacct
from support.command import in_process

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/traces.md").read_text().replace("\\\n  ", "")
EXAMPLE = shlex.split(re.search(r"^fairtide (simulate .*examples/.*)", PAGE, re.MULTILINE)[1])
# On one processor: the second job waits for the first, and the third never fits.
LOG = """\
; MaxProcs: 1
1 0 10 100 1 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
2 0 300 50 1 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
3 0 900 50 2 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
4 500 -1 5 1 -1 -1 -1 -1 -1 1 1 2 -1 -1 -1 -1 -1
5 500 -1 -1 1 -1 -1 -1 -1 -1 5 1 2 -1 -1 -1 -1 -1
"""


def test_the_page_gives_the_commands_advice_and_what_its_example_prints(tmp_path):
    result = in_process(*EXAMPLE, "--report", tmp_path / "report.html", cwd=ROOT)
    assert result.returncode == 0
    assert sacct.COMMAND in PAGE
    for line in re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        assert line == "..." or line in (result.stderr + result.stdout).splitlines()
    report = (tmp_path / "report.html").read_text()
    assert "Recorded mean" in report
    assert "skipped 1 row" in report


def test_waits_are_compared_for_the_jobs_that_have_both():
    result = in_process("simulate", "--jobs", "-", "--output", "json", stdin=LOG)
    summary = json.loads(result.stdout)
    compared = summary["queues"]["group-1"]["jobs"]["compared_waits"]
    assert compared["jobs"] == 2
    assert (compared["recorded"]["mean_seconds"], compared["simulated"]["mean_seconds"]) == (
        155,
        50,
    )
    assert summary["jobs"]["compared_waits"] == compared
    assert "compared_waits" not in summary["queues"]["group-2"]["jobs"]
    assert summary["trace"] == {
        "format": "swf",
        "rows": 5,
        "jobs": 4,
        "skipped": [{"reason": "never-started", "count": 1, "first_line": 6}],
        "adjusted": [],
    }


def test_accounts_that_the_policy_lacks_are_named(tmp_path):
    (tmp_path / "policy.yaml").write_text("queues: {physics: {aliases: [group-1]}}")
    result = in_process(
        "simulate", "--jobs", "-", "--policy", "policy.yaml", stdin=LOG, cwd=tmp_path
    )
    assert "1 job won't start, since the policy has no leaf queue for group-2;" in result.stderr


def test_a_job_runs_in_the_queue_that_it_is_reported_in(tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "queues: {a: {aliases: [group-1, group-2]}, shut: {aliases: [default/a], limit: {cpu: 0}}}"
    )
    result = in_process(
        "simulate", "--jobs", "-", "--policy", "policy.yaml", stdin=LOG, cwd=tmp_path
    )
    assert "3 of 4 jobs" in result.stdout


def test_a_heterogeneous_job_starts_whole_and_its_log_replays(tmp_path):
    (tmp_path / "nodes").write_text("NodeName=c CPUs=8\nNodeName=g CPUs=2 Gres=gpu:1\n")
    (tmp_path / "jobs").write_text(
        "JobID|Submit|ElapsedRaw|AllocTRES\n1|1000000000|60|cpu=8,node=1\n"
        "2+0|1000000001|5|cpu=8,node=1\n2+1|1000000001|5|cpu=1,gres/gpu=1,node=1\n"
    )
    words = ("--jobs", "jobs", "--nodes", "nodes", "--runs", "runs.csv", "--log", "log")
    assert in_process("simulate", *words, cwd=tmp_path).returncode == 0
    runs = [line.split(",") for line in (tmp_path / "runs.csv").read_text().splitlines()]
    assert sorted(run[2:4] for run in runs if run[0] == "2") == [[n, "1000000060"] for n in "cg"]
    assert in_process("replay", "--log", "log", cwd=tmp_path).returncode == 0
