"""Topology annotations, from objects to the nodes that `plan` gives."""

import json
from collections import Counter

import pytest

from fairtide.model.shape import TopologyRule
from support.manifests import blockers_in, gangs_in, pod, pods_in, template, workload

OWN, KUEUE = "fairtide.io/topology-", "kueue.x-k8s.io/podset-"
HOST = "kubernetes.io/hostname"
LEVELS = {"levels": ["rack", HOST]}
IN_GANG = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "1"}


def nodes(**racks):
    """Of 2 CPUs each."""
    return [
        {
            "kind": "Node",
            "metadata": {"name": f"{rack}{n}", "labels": {"rack": rack, HOST: f"{rack}{n}"}},
            "status": {"allocatable": {"cpu": 2, "pods": 110}},
        }
        for rack, count in racks.items()
        for n in range(count)
    ]


def job_spec(pods, annotations=None):
    spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return spec | {"template": template(annotations=annotations)}


def job(pods, annotations=None, on_pods=None):
    return workload("batch/v1", "Job", annotations=annotations, **job_spec(pods, on_pods))


def job_set(**roles):
    jobs = [
        {"name": name, "replicas": replicas, "template": {"spec": job_spec(pods, annotations)}}
        for name, (replicas, pods, annotations) in roles.items()
    ]
    return workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)


def racks_of(plan, part=""):
    return Counter(each.node[0] for each in plan.placed if part in each.pod)


@pytest.mark.parametrize(
    ("annotations", "rules"),
    [
        ({OWN + "required": " rack "}, [TopologyRule("rack")]),
        (
            {OWN + "required": "block", OWN + "preferred": "rack"},
            [TopologyRule("block"), TopologyRule("rack", preferred=True)],
        ),
        (
            {OWN + "slices": f"rack=4, {HOST} = 2,"},
            [TopologyRule("rack", slice_size=4), TopologyRule(HOST, slice_size=2)],
        ),
        (
            {KUEUE + "required-topology": "rack", KUEUE + "group-name": "pair"},
            [TopologyRule("rack", members="pair")],
        ),
        (
            {KUEUE + "slice-required-topology": "rack", KUEUE + "slice-size": "4"},
            [TopologyRule("rack", slice_size=4)],
        ),
        (
            {
                KUEUE + "slice-required-topology-constraints": json.dumps(
                    [{"topology": "rack", "size": 4}, {"topology": HOST, "size": 2}]
                )
            },
            [TopologyRule("rack", slice_size=4), TopologyRule(HOST, slice_size=2)],
        ),
        ({KUEUE + "required-topology": "rack", "kueue.x-k8s.io/workload": "job-w-1a2b3"}, []),
        ({KUEUE + "required-topology": "rack", "fairtide.io/gang-uniform-label": "rack"}, []),
    ],
)
def test_annotations_become_rules(read_objects, annotations, rules):
    (event,) = pods_in(read_objects(pod("p", annotations=IN_GANG | annotations)))
    assert (list(event.shape.topology), event.shape.blockers) == (rules, ())


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({OWN + "required": " "}, "must name a level"),
        ({OWN + "require": "rack"}, "is unknown"),
        ({OWN + "Required": "rack"}, "is unknown"),
        ({OWN + "slices": "4"}, "not such as rack=4"),
        ({OWN + "slices": "rack=four"}, "a size in"),
        ({OWN + "slices": "rack=0"}, "a size in"),
        ({OWN + "slices": "rack="}, "a size in"),
        ({OWN + "slices": "rack=2," * 17}, "more than 16"),
        ({KUEUE + "slice-required-topology": "rack"}, "needs kueue.x-k8s.io/podset-slice-size"),
        ({KUEUE + "slice-required-topology-constraints": "[{"}, "constraints"),
    ],
)
def test_a_malformed_annotation_makes_the_pod_wait(read_objects, annotations, words):
    ((reason, detail),) = blockers_in(read_objects(pod("p", annotations=IN_GANG | annotations)))
    assert reason == "invalid-annotation"
    assert words in detail


def test_a_label_in_place_of_the_annotation_is_not_ignored(read_objects):
    ((_, detail),) = blockers_in(read_objects(pod("p", labels={OWN + "required": "rack"})))
    assert "must be an annotation" in detail


def test_a_controllers_pods_need_a_gang_to_share_a_rack(read_objects):
    owner = workload("apps/v1", "ReplicaSet")
    member = pod("p", annotations={OWN + "required": "rack"}, owner=owner)
    ((_, detail),) = blockers_in(read_objects(member))
    assert "it is in none" in detail


@pytest.mark.parametrize(
    "asking",
    [
        job(6, {OWN + "required": "rack"}),
        job(6, on_pods={OWN + "required": "rack"}),
        job(6, on_pods={KUEUE + "required-topology": "rack"}),
    ],
)
def test_a_job_that_asks_is_a_gang_in_one_rack_by_rank(read_objects, planned, asking):
    assert list(gangs_in(read_objects(asking)).values()) == [6]
    plan = planned(*nodes(a=2, b=3, c=4), asking, topology=LEVELS)
    assert [each.node for each in plan.placed] == ["b0", "b0", "b1", "b1", "b2", "b2"]


def test_kueues_rule_binds_each_role_apart(planned):
    rack = {KUEUE + "required-topology": "rack"}
    asking = job_set(left=(1, 4, rack), right=(1, 6, rack))
    plan = planned(*nodes(a=2, b=3), asking, topology=LEVELS)
    assert (racks_of(plan, "left"), racks_of(plan, "right")) == ({"a": 4}, {"b": 6})


def test_roles_of_one_group_share_a_rack(planned):
    rack = {KUEUE + "required-topology": "rack", KUEUE + "group-name": "both"}
    asking = job_set(left=(1, 4, rack), right=(1, 6, rack))
    plan = planned(*nodes(a=2, b=3), asking, topology=LEVELS)
    assert {each.reason for each in plan.waiting} == {"never-fits"}
    assert racks_of(planned(*nodes(a=2, b=3, c=5), asking, topology=LEVELS)) == {"c": 10}


def test_each_job_of_a_job_set_is_a_slice(planned):
    asking = job_set(work=(2, 3, {KUEUE + "slice-required-topology": "rack"}))
    plan = planned(*nodes(a=2, b=2), asking, topology=LEVELS)
    assert (racks_of(plan, "work-0-"), racks_of(plan, "work-1-")) == ({"a": 3}, {"b": 3})


@pytest.mark.parametrize(
    ("annotations", "detail"),
    [
        ({OWN + "preferred": "row"}, f"don't include row; they are: rack, {HOST}"),
        ({OWN + "slices": "rack=4"}, "slices of 4 don't divide its 6 members"),
    ],
)
def test_what_cannot_be_met_as_written_says_which(planned, annotations, detail):
    plan = planned(*nodes(a=4), job(6, annotations), topology=LEVELS)
    assert [each.reason for each in plan.waiting] == ["invalid-topology"] * 6
    assert detail in plan.waiting[0].detail


def test_a_node_without_the_narrowest_label_takes_no_pod_that_asks(planned):
    (node,) = nodes(a=1)
    del node["metadata"]["labels"][HOST]
    asking = pod("p", annotations=IN_GANG | {OWN + "required": "rack"})
    (waiting,) = planned(node, asking, topology=LEVELS).waiting
    assert [(each.reason, each.detail) for each in waiting.excluded] == [("no-topology", HOST)]


def test_kueues_preference_holds_nothing_back_without_levels(planned):
    asking = job(3, on_pods={KUEUE + "preferred-topology": "rack"})
    assert len(planned(*nodes(a=2), asking).placed) == 3
