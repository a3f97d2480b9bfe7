import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import in_process

FAIRTIDE = Path(sys.executable).with_name("fairtide")
EXAMPLE = Path(__file__).parents[2] / "examples" / "trace"
TRACE = ("--nodes", "nodes.csv", "--jobs", "jobs.csv")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "trace")


def fairtide(folder, *words):
    return in_process(*words, cwd=folder)


def process(folder, *words):
    return subprocess.run(
        [FAIRTIDE, *words], cwd=folder, capture_output=True, text=True, check=False
    )


def test_the_example_runs_and_says_why_one_job_cannot(folder):
    more = ("--policy", "policy.yaml", "--usage", "usage.csv", "--runs", "runs.csv")
    result = process(folder, "simulate", *TRACE, *more)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("6 of 7 jobs finished")
    assert "too-big never ran: no node could hold it" in result.stdout
    assert "4 nodes: too small" in result.stdout
    runs = list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))
    assert [list(run.values())[3:] for run in runs if run["job"] == "retrain"] == [
        ["1800", "5400", "finished", "0|1|2|3"]
    ]


def test_a_log_changes_no_figure_and_replays(folder):
    plain = fairtide(folder, "simulate", *TRACE, "--output", "json")
    logged = process(folder, "simulate", *TRACE, "--output", "json", "--log", "log")
    assert json.loads(plain.stdout) == json.loads(logged.stdout)
    assert "needs --usage and `reclaim" in plain.stderr
    assert fairtide(folder, "replay", "--log", "log").returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--log", "."), "needs a new or empty folder"),
        (("--log", "jobs.csv"), "needs a new or empty folder"),
        (("--log", "log", "--runs", "jobs.csv"), "is also the file of --jobs"),
        (("--log", "log", "--runs", "x", "--report", "./x"), "is also the file of --runs"),
        (("--log", "log", "--runs", "log/jobs.avro"), "overlaps the folder of --log"),
        (("--log", "log", "--report", "missing/page.html"), "its folder doesn't exist"),
        (("--runs", "."), "it is a folder"),
        (("--log", "log", "--usage", "jobs.csv"), "jobs.csv: "),
    ],
)
def test_a_bad_path_is_refused_before_anything_is_written(folder, options, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = fairtide(folder, "simulate", *TRACE, *options)
    assert result.returncode == 2
    assert message in result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_users_text_stays_text_in_the_page_and_the_runs(folder):
    (folder / "jobs.csv").write_text(
        "name,queue,submit_seconds,run_seconds,cpu\n"
        '=1+1,"<b id=""x"">",0,60,1\n'
        "<script>,@q,0,60,999\n"
    )
    fairtide(folder, "simulate", *TRACE, "--report", "page.html", "--runs", "runs.csv")
    page = (folder / "page.html").read_text()
    assert "&lt;script&gt; never ran" in page
    assert "&lt;b id=&quot;x&quot;&gt;" in page
    assert re.search(r'd="M0 (?!200V200h240)[^"]*"><title>entitled', page)
    assert not re.search(r"<b |<script|<link|src=|href=|url\(", page)
    assert (folder / "runs.csv").read_text().splitlines()[1].startswith("'=1+1,")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Where the demo was run, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    done = process(folder, "demo", "--dir", "my demo")
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_the_views_manuals_example_is_what_the_demo_shows(demo):
    manual = (Path(__file__).parents[2] / "docs/explain.md").read_text()
    command, _, shown = manual.split("```console\n$ fairtide ")[1].split("```")[0].partition("\n")
    arguments = [each.replace(".build/demo", "my demo") for each in shlex.split(command)]
    assert fairtide(demo[0], *arguments).stdout.split() == shown.split()


def test_the_demo_preempts_replays_and_prints_commands_that_work(demo):
    folder, output = demo
    assert re.search(r"^(\d+) of \1 jobs finished", output, re.MULTILINE)
    for expected in ("fair-share", "reservation", "all identical"):
        assert expected in output
    commands = re.findall(r"^    (\S*fairtide .*)", output, re.MULTILINE)
    assert len(commands) >= 2
    assert " serve --log " in commands.pop()  # it runs until stopped; tests/web starts it
    for command in commands:
        subprocess.run(command, shell=True, cwd=folder, check=True)
    assert fairtide(folder, "demo", "--dir", "my demo").returncode == 2
