"""The domains that gangs spanned, in `simulate` and `what-if`."""

import json

import pytest

from fairtide.model.events import NodeEvent
from fairtide.simulation.history import Run, RunOutcome
from fairtide.simulation.spans import Span, spans_of
from support.command import in_process

FILES = {
    "policy.yaml": "topology: {levels: [block, rack]}",
    "nodes.csv": "name,gpu,block,rack\na,8,b1,r1\nb,8,b1,r1\nc,8,b2,r1\nd,8,b2,r1\n",
    "jobs.csv": "name,submit_seconds,run_seconds,pods,gpu,topology_preferred\n"
    "single,0,600,1,8,\npair,10,60,2,8,rack\nthree,100,60,3,8,rack\n",
    "plain.csv": "name,submit_seconds,run_seconds,pods,gpu\nsingle,0,600,1,8\npair,10,60,2,8\n",
}


@pytest.fixture
def fairtide(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return lambda words: in_process(*words.split(), cwd=tmp_path)


def node(name, gpus=8, **labels):
    return NodeEvent(time_ms=0, name=name, allocatable={"gpu": str(gpus)}, labels=labels)


def run(on, start_ms=0, end_ms=9, gpus=8, job="gang"):
    requests = {"gpu": str(gpus), "gpu@h100": str(gpus)}
    return Run(job, "q", f"default/{on}", start_ms, end_ms, RunOutcome.FINISHED, "", requests)


def test_a_simulation_reports_each_level_in_text_json_and_its_page(fairtide, tmp_path):
    command = "simulate --nodes nodes.csv --jobs jobs.csv --policy policy.yaml"
    done = fairtide(f"{command} --report page.html")
    assert done.stderr == ""
    assert "rack 2 50.0% 100.0% 1.50 1.50 2" in " ".join(done.stdout.split())
    assert "Domains that gangs spanned" in (tmp_path / "page.html").read_text()
    topology = json.loads(fairtide(f"{command} -o json").stdout)["topology"]
    assert list(topology) == ["block", "rack"]
    assert topology["rack"] == {
        "gangs": 2,
        "within_one": 0.5,
        "at_fewest": 1.0,
        "mean_domains": 1.5,
        "mean_fewest": 1.5,
        "most_domains": 2,
    }


def test_a_pool_without_levels_hears_nothing_of_them(fairtide):
    command = "simulate --nodes nodes.csv --jobs plain.csv"
    assert "Domains" not in fairtide(f"{command} --log log").stdout
    assert "topology" not in json.loads(fairtide(f"{command} -o json").stdout)
    assert "topology" not in json.loads(fairtide("what-if --log log -o json").stdout)


def test_a_level_that_the_policy_lacks_is_explained_at_once(fairtide):
    done = fairtide("simulate --nodes nodes.csv --jobs jobs.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert "jobs.csv: line 3, column topology_preferred: 'rack' needs a policy" in done.stderr


def test_nodes_that_lack_a_level_are_noted(fairtide, tmp_path):
    (tmp_path / "nodes.csv").write_text("name,gpu,rack\na,8,r1\nb,8,\n")
    done = fairtide("simulate --nodes nodes.csv --jobs jobs.csv --policy policy.yaml")
    assert "topology.levels names block, a label that no node has" in done.stderr
    assert "the column rack is empty for b;" in done.stderr
    assert "rack 0 - - - - -" in " ".join(done.stdout.split())


def test_what_if_counts_both_sides_by_the_same_levels(fairtide, tmp_path):
    fairtide("simulate --nodes nodes.csv --jobs jobs.csv --policy policy.yaml --log log")
    assert "rack 2 -> 2 50.0% -> 50.0%" in " ".join(fairtide("what-if --log log").stdout.split())
    (tmp_path / "flat.yaml").write_text("{}")
    said = json.loads(fairtide("what-if --log log --policy flat.yaml -o json").stdout)
    assert {side: span["gangs"] for side, span in said["topology"]["rack"].items()} == {
        "baseline": 2,
        "what_if": 0,
    }


def test_a_gang_counts_once_as_it_last_lay_whole():
    nodes = [node("a", rack="1"), node("b", rack="1"), node("c", rack="2")]
    runs = [run("a", 0, 5), run("c", 0, 5), run("a", 5, 9), run("b", 5, 12)]
    runs += [run("a", 0, 5, job="single"), run("c", 5, 9, job="single")]
    span = spans_of(runs, nodes, ["rack"])["rack"]
    assert (span.gangs, span.most_domains) == (1, 1)


def test_the_fewest_go_by_the_largest_domains_and_whole_pods():
    nodes = [node(name, 6, rack="1") for name in "ab"] + [node(n, rack=n) for n in "cde"]
    runs = [run(on, gpus=4) for on in "abcde"]
    span = spans_of(runs, nodes, ["rack"])["rack"]
    assert (span.mean_domains, span.mean_fewest, span.at_fewest) == (4, 3, 0)


def test_a_gang_on_a_node_outside_a_level_is_left_out_of_that_level():
    nodes = [node("a", block="1", rack="1"), node("b", block="1")]
    spans = spans_of([run("a"), run("b")], nodes, ["block", "rack"])
    assert (spans["block"].within_one, spans["rack"]) == (1, Span(gangs=0))
