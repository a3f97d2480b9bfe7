"""A trace's columns for topology."""

import pytest

from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.errors import InputError
from fairtide.model.matching import HOSTNAME
from fairtide.model.shape import TopologyRule

BLOCK = "cloud.google.com/gce-topology-block"
LEVELS = (BLOCK, "rack", HOSTNAME)


@pytest.fixture
def labels(tmp_path):
    def labels(text, levels=LEVELS):
        (tmp_path / "nodes.csv").write_text(text)
        return [node.labels for node in read_nodes(tmp_path / "nodes.csv", levels)]

    return labels


@pytest.fixture
def rules(tmp_path):
    def rules(titles, cells, levels=LEVELS):
        text = f"name,submit_seconds,run_seconds,pods,{titles}\ngang,0,60,8,{cells}\n"
        (tmp_path / "jobs.csv").write_text(text)
        return read_jobs(tmp_path / "jobs.csv", levels=levels)[0].shape.topology

    return rules


@pytest.mark.parametrize(
    "text",
    [
        f"name,gpu,{BLOCK},rack\nn,8,b1,r1\n",
        f"Our nodes\n\n RACK ;Name;{BLOCK.upper()};GPU\r\n r1 ;n;b1;8\r\n",
        f"name,gpu,{BLOCK.replace('-', '_')},rack,hostname,rack_power\nn,8,b1,r1,x,9\n",
        f"name,gpu,{BLOCK},rack,{HOSTNAME}\nn,8,b1,r1,\n",
    ],
)
def test_a_levels_column_gives_its_label_and_a_host_needs_none(labels, text):
    assert labels(text) == [{BLOCK: "b1", "rack": "r1", HOSTNAME: "n"}]


@pytest.mark.parametrize("cell", ["", " ", "-", "N/A", "#N/A", "NaN"])
def test_a_node_with_no_value_lacks_the_level(labels, cell):
    assert labels(f"name,rack,gpu\nm,r1,8\nn,{cell},8\n", ["rack"]) == [{"rack": "r1"}, {}]


@pytest.mark.parametrize("level", ["pod", "nvidia.com/gpu.clique", "Row (A", "leafSwitch"])
def test_a_level_may_have_any_name_of_its_own(labels, level):
    assert labels(f"name,cpu,{level},note\nn,8,x,y\n", [level]) == [{level: "x"}]


def test_without_levels_such_columns_are_passed_over(labels, rules):
    assert labels("name,gpu,rack\nn,8,r1\n", ()) == [{}]
    assert rules("topology,slices,required,preferred", "ring,4,yes,no", ()) == ()


@pytest.mark.parametrize(
    ("text", "levels", "cause"),
    [
        ("name,Rack ID\nn,r1\n", LEVELS, "rename it to rack"),
        ("name,racks\nn,r1\n", LEVELS, "rename it to rack"),
        ("name,block\nn,b1\n", LEVELS, f"may not mean {BLOCK}"),
        ("name,zone\nn,z\n", ["topology.kubernetes.io/zone"], "rename it to topology.kube"),
        ("name,rack,Rack\nn,r1,r1\n", LEVELS, "the header has it twice"),
        ("name,rack\nm,r1\nn,R1\n", LEVELS, "line 3, column rack: 'R1' is spelt 'r1' on line 2"),
        ("name,rack\nn,#REF!\n", LEVELS, "a spreadsheet's error"),
        ("name,gpu\nn,8\n", ["GPU"], "can't be told from the column gpu"),
    ],
)
def test_a_nodes_file_that_would_be_misread_is_refused(labels, text, levels, cause):
    with pytest.raises(InputError, match=cause):
        labels(text, levels)


@pytest.mark.parametrize(
    "cells",
    [
        f'{BLOCK},rack,"rack=4,{HOSTNAME}=2"',
        "GCE-Topology-Block, Rack ,Rack = 4 | hostname = 2",
        f"{BLOCK},rack,rack=4;hostname=2;",
    ],
)
def test_a_jobs_cells_give_the_annotations_rules(rules, cells):
    assert rules("Topology Required,topology-preferred,topology_slices", cells) == (
        TopologyRule(BLOCK),
        TopologyRule("rack", preferred=True),
        TopologyRule("rack", slice_size=4),
        TopologyRule(HOSTNAME, slice_size=2),
    )


def test_empty_cells_ask_for_nothing_and_need_no_levels(rules):
    assert rules("topology_required,topology_preferred,topology_slices", ",none,-", ()) == ()


@pytest.mark.parametrize(
    ("title", "cell", "levels", "cause"),
    [
        ("topology_required", "row", LEVELS, "line 2, .*'row' isn't one of the policy's levels"),
        ("topology_preferred", "rack", (), "needs a policy that lists it in topology.levels"),
        ("topology_required", "zone", ("a.io/zone", "b.io/zone"), "isn't one of"),
        ("topology_required", "rack=4", LEVELS, "not such as rack"),
        ("topology_slices", "4", LEVELS, "not such as rack=4"),
        ("topology_slices", "rack=0", LEVELS, "not a whole number"),
        ("topology_slices", "rack=3", LEVELS, "slices of 3 don't divide its size of 8"),
        ("required_topology", "rack", (), "rename it to topology_required"),
        ("fairtide.io/topology-preferred", "rack", (), "rename it to topology_preferred"),
        ("slices", "rack=4", LEVELS, "rename it to topology_slices"),
        ("topology", "rack", LEVELS, "may not mean topology_required"),
    ],
)
def test_a_job_that_would_wait_for_ever_or_lose_its_rule_is_refused(
    rules, title, cell, levels, cause
):
    with pytest.raises(InputError, match=cause):
        rules(title, cell, levels)
