"""Kueue's and Volcano's objects, imported, and what a round then admits of their pods."""

import json
from collections import Counter

import pytest

from fairtide.cli.render.plan_result import make_plan
from fairtide.formats.imports.importer import imported_from
from fairtide.model.errors import InputError
from support.manifests import pod

GPU = "nvidia.com/gpu"


def kueue(kind, name, namespace=None, version="v1beta2", **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": f"kueue.x-k8s.io/{version}",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def group(resource="cpu", **flavors):
    """Each flavor's nominal quota, or all its fields."""
    quotas = {
        name: q if isinstance(q, dict) else {"nominalQuota": q} for name, q in flavors.items()
    }
    listed = [{"name": name, "resources": [{"name": resource, **q}]} for name, q in quotas.items()]
    return {"coveredResources": [resource], "flavors": listed}


def team(name, *groups, **spec):
    """A ClusterQueue, and its LocalQueue `main` in the namespace of that name."""
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | spec
    return kueue("ClusterQueue", name, **spec), kueue("LocalQueue", "main", name, clusterQueue=name)


def member(name, nominal, cohort="org", spec=None, **limits):
    return team(
        name, group(any={"nominalQuota": nominal, **limits}), cohortName=cohort, **spec or {}
    )


def flavor(name, **labels):
    return kueue("ResourceFlavor", name, nodeLabels=labels)


def volcano(name, annotations=None, **spec):
    metadata = {"name": name, "annotations": annotations or {}}
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": metadata,
        "spec": spec,
    }


def namespace_for(queue):
    annotations = {"scheduling.volcano.sh/queue-name": queue}
    return {"kind": "Namespace", "metadata": {"name": "x", "annotations": annotations}}


def node(name="n", cpu=100, gpus=0, **labels):
    allocatable = {"cpu": cpu, "pods": 200} | ({GPU: gpus} if gpus else {})
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": allocatable},
    }


def pods(namespace, count, gpus=0, labels=None, annotations=None, **spec):
    """Of one CPU each, for the LocalQueue `main`."""
    labels = {} if annotations else labels or {"kueue.x-k8s.io/queue-name": "main"}
    made = [pod(f"p{n}", labels=labels, annotations=annotations, **spec) for n in range(count)]
    for each in made:
        each["metadata"]["namespace"] = namespace
        if gpus:
            each["spec"]["containers"][0]["resources"]["limits"] = {GPU: gpus}
    return made


def for_volcano(queue, count, **spec):
    return pods(queue, count, annotations={"scheduling.volcano.sh/queue-name": queue}, **spec)


ANY = flavor("any")


@pytest.fixture
def imported(tmp_path):
    def run(*objects):
        (file := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": objects}))
        return imported_from([file])

    return run


@pytest.fixture
def plan(imported, read_objects):
    return lambda queues, *objects: make_plan(
        read_objects(*objects).events, imported(*queues).policy, 10_000
    )


def by_namespace(entries):
    return Counter(each.pod.partition("/")[0] for each in entries)


@pytest.mark.parametrize(
    ("queues", "most"),
    [
        (team("a", group(any=9)), 9),
        ((*member("a", 9), *member("b", 12)), 21),
        ((*member("a", 9), *member("b", 12, "other")), 9),
        ((*member("a", 9, borrowingLimit=1), *member("b", 12)), 10),
        ((*member("a", 9), *member("b", 12, borrowingLimit=1)), 21),
        ((*member("a", 9), *member("b", 12, lendingLimit=1)), 10),
        ((*member("a", 9, lendingLimit=0), *member("b", 12)), 21),
        ((*member("a", 0), kueue("Cohort", "org", resourceGroups=[group(any=12)])), 12),
        (
            (
                *member("a", 2, "left"),
                *member("b", 3, "left"),
                *member("c", 10, "right"),
                kueue("Cohort", "left", parentName="org"),
                kueue(
                    "Cohort",
                    "right",
                    parentName="org",
                    resourceGroups=[group(any={"nominalQuota": 0, "lendingLimit": 4})],
                ),
            ),
            9,
        ),
        (
            (
                *member("a", 2, "left"),
                *member("c", 10),
                kueue(
                    "Cohort",
                    "left",
                    version="v1alpha1",
                    parent="org",
                    resourceGroups=[group(any={"nominalQuota": 1, "borrowingLimit": 3})],
                ),
            ),
            6,
        ),
        ((*team("a", group(any=9), cohort="org"), *team("b", group(any=1), cohort="org")), 10),
        (team("a", group(any=9), stopPolicy="Hold"), 0),
        (team("a", group(any=9), namespaceSelector=None), 0),
    ],
)
def test_a_queue_alone_gets_what_kueue_would_admit(plan, queues, most):
    assert len(plan((ANY, *queues), node(), *pods("a", 30)).placed) == most


@pytest.mark.parametrize("order", [("any", "twin"), ("twin", "any")])
@pytest.mark.parametrize(
    ("own", "lenders", "most"),
    [({"borrowingLimit": 0}, {}, 8), ({}, {"lendingLimit": 1}, 9)],
)
def test_a_limit_on_one_of_two_alike_flavors_leaves_the_other_open(plan, order, own, lenders, most):
    def both(nominal, limits):
        quotas = {"any": {"nominalQuota": nominal, **limits}, "twin": {"nominalQuota": nominal}}
        return group(**{name: quotas[name] for name in order})

    lender = team("b", group(twin=4) if own else both(4, lenders), cohortName="org")
    queues = (ANY, flavor("twin"), *team("a", both(2, own), cohortName="org"), *lender)
    assert len(plan(queues, node(), *pods("a", 30)).placed) == most


def test_each_gets_its_nominal_quota_before_any_borrows(plan):
    queues = (ANY, *member("a", 9), *member("b", 12))
    placed = plan(queues, node(), *pods("a", 30), *pods("b", 30)).placed
    assert by_namespace(placed) == {"a": 9, "b": 12}


@pytest.mark.parametrize(("policy", "victims"), [("Never", 0), ("Any", 12)])
def test_lent_quota_comes_back_only_if_kueue_reclaims(plan, policy, victims):
    reclaims = {"preemption": {"reclaimWithinCohort": policy}}
    queues = (ANY, *member("a", 9), *member("b", 12, spec=reclaims))
    result = plan(queues, node(), *pods("a", 21, nodeName="n"), *pods("b", 30))
    assert (len(result.preempted), len(result.placed)) == (victims, victims)


def test_a_queue_keeps_to_its_flavors(plan):
    queues = (
        *(flavor("spot", pay="spot"), flavor("on.demand", pay="full"), flavor("arm", pay="arm")),
        *team("a", group(**{"spot": 3, "on.demand": 2})),
        *team("b", group(arm=1)),
    )
    nodes = [node(name, pay=name) for name in ("spot", "full", "arm", "none")]
    placed = plan(queues, *nodes, *pods("a", 9)).placed
    assert Counter(each.node for each in placed) == {"spot": 3, "full": 2}


def test_cpu_of_no_flavor_goes_with_a_gpu_of_one(plan):
    queues = (
        *(ANY, flavor("h100", model="h100")),
        *team("a", group(any=8), group(GPU, h100=2)),
        *team("b", group(h100=4)),
    )
    nodes = [node(model, gpus=8, model=model) for model in ("h100", "t4")]
    result = plan(queues, *nodes, *pods("a", 4, gpus=1), *pods("b", 1, gpus=1))
    assert [(each.pod[0], each.node) for each in result.placed] == [("a", "h100")] * 2


def test_flavors_of_different_resources_may_meet_on_a_node(plan, imported):
    queues = (
        *(flavor("spot", pay="spot"), flavor("h100", model="h100")),
        *team("a", group(spot=8), group(GPU, h100=2)),
    )
    both = node(gpus=8, pay="spot", model="h100")
    assert len(plan(queues, both, *pods("a", 4, gpus=1)).placed) == 2
    assert any("counts only as h100" in each for each in imported(*queues).notes)


def test_no_label_reaches_a_queue_that_kueue_kept_from_its_namespace(plan):
    queues = (ANY, *team("a", group(any=9)))
    intruders = (*pods("x", 1), *pods("y", 1, labels={"fairtide.io/queue": "a"}))
    waiting = plan(queues, node(), *intruders).waiting
    assert [each.reason for each in waiting] == ["unknown-queue", "not-admitted"]


def test_a_selector_is_applied_to_the_namespaces_in_the_files(imported):
    chosen = {"matchLabels": {"team": "ml"}}
    queues = (ANY, *team("a", group(any=9), namespaceSelector=chosen))
    queues += (kueue("LocalQueue", "main", "b", clusterQueue="a"),)
    namespaces = [
        {"kind": "Namespace", "metadata": {"name": name, "labels": {"team": label}}}
        for name, label in (("a", "ml"), ("b", "web"))
    ]
    assert imported(*queues, *namespaces).policy.queues["a"].namespaces == ("a",)
    assert any("namespaceSelector" in each for each in imported(*queues).notes)


def test_a_workload_priority_class_orders_its_queue(plan):
    urgent = {"kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 100}
    waiting = pods("a", 3)
    waiting[2]["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "urgent"
    placed = plan((ANY, urgent, *team("a", group(any=1))), node(), *waiting).placed
    assert [each.pod for each in placed] == ["a/p2"]


def test_a_dump_with_the_servers_defaults_imports_as_what_was_applied(imported):
    defaults = {
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {"borrowWithinCohort": {"policy": "Never"}, "withinClusterQueue": "Never"},
    }
    assert imported(ANY, *team("a", group(any=9), **defaults)) == imported(
        ANY, *team("a", group(any=9))
    )


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (team("a", group(any=1), queueingStrategy="StrictFIFO"), "StrictFIFO"),
        (team("a", group(any=1), admissionChecks=["x"]), "spec.admissionChecks"),
        (team("a", group(any=1), inventedLater={"x": 1}), "spec.inventedLater"),
        (team("a", group("cpu_credits", any=1)), "cpu_credits"),
        (team("a", group(any=1), preemption={"withinClusterQueue": "Any"}), "withinClusterQueue"),
        ((*member("a", 4, lendingLimit=1), *member("b", 1), *member("c", 1)), "lendingLimit"),
        ((*member("a", 1), *member("b", 1)), "priority: it holds across queues"),
        ((volcano("a"), volcano("b")), "priority: it holds across queues"),
        ((flavor("twin"), *team("a", group(any=1, twin=1))), "quotas are added up"),
        ((flavor("x", x="1"), *team("a", group(any=1, x=1))), "may span several"),
        (
            (
                *(flavor("spot", pay="spot"), flavor("h100", model="h100")),
                *(*team("a", group(spot=1)), *team("b", group(GPU, h100=1))),
            ),
            "queue a: it may use any node of h100",
        ),
        (team("a", group(any=1))[:1], "no LocalQueue"),
        (
            (*team("a", group(any=1)), kueue("LocalQueue", "q", clusterQueue="a")),
            "names no namespace",
        ),
        ((volcano("a"), namespace_for("gone")), "Namespace x"),
        ((volcano("a"), kueue("AdmissionCheck", "check")), "AdmissionCheck check"),
        ((volcano("a"), kueue("LocalQueue", "q", "ns", clusterQueue="gone")), "LocalQueue ns/q"),
        ((volcano("a"), kueue("ResourceFlavor", "f", tolerations=[{}])), "spec.tolerations"),
        ((volcano("a"), volcano("a", weight=2)), "given twice"),
        ((volcano("a", reclaimable=False),), "reclaimable"),
        ((volcano("a", priority=5),), "priority"),
        ((volcano("a", affinity={"nodeGroupAffinity": {}}),), "spec.affinity"),
        ((volcano("a", capability={"cores.deviceclass/x.example.com": 1}),), "cores.deviceclass"),
        ((volcano("a", deserved={"cpu": 4}, guarantee={"resource": {"cpu": 1}}),), "guarantee"),
        ((volcano("a", deserved={"cpu": 4}, capability={"cpu": 1}),), "more than its capability"),
    ],
)
def test_nothing_is_dropped_silently(imported, objects, words):
    assert any(words in each for each in imported(ANY, *objects).notes)


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ((node(),), "no ClusterQueue"),
        (team("a", group(gone=1)), "ResourceFlavor gone is in none of the files"),
        ((ANY, *team("a", group(any="lots"))), "ClusterQueue a: .*lots"),
        ((volcano("a", parent="b"), volcano("b", parent="a")), "each other's parents"),
        ((volcano("a", parent="gone"),), "the Queue gone is in none of the files"),
        ((volcano("a", {"volcano.sh/hierarchy": "root/a"}),), "hierarchy-weights"),
        ((volcano("a", weight="heavy"),), "spec.weight"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(imported, objects, words):
    with pytest.raises(InputError, match=words):
        imported(*objects)


@pytest.mark.parametrize(
    ("queues", "shares"),
    [
        ((volcano("a", weight=3), volcano("b")), {"a": 6, "b": 2}),
        ((volcano("a", capability={"cpu": 2}), volcano("b")), {"a": 2, "b": 6}),
        ((volcano("a", capability={"cpu": 0}), volcano("b", weight=0)), {"a": 4, "b": 4}),
        ((volcano("a", deserved={"cpu": 2}), volcano("b", deserved={"cpu": 6})), {"a": 2, "b": 6}),
        (
            [
                volcano(
                    name,
                    {"volcano.sh/hierarchy": f"{name}-org/x", "volcano.sh/hierarchy-weights": each},
                )
                for name, each in (("a", "1/5"), ("b", "3/5"))
            ],
            {"a": 2, "b": 6},
        ),
        (
            (
                volcano("root"),
                volcano("ml.org", parent="root", capability={"cpu": 4}),
                *(volcano(name, parent="ml.org") for name in "ab"),
            ),
            {"a": 2, "b": 2},
        ),
        (
            [
                volcano(
                    name,
                    {
                        "volcano.sh/hierarchy": f"root/{name}-org/prod",
                        "volcano.sh/hierarchy-weights": f"1/{weight}/5",
                    },
                )
                for name, weight in (("a", 1), ("b", 3))
            ],
            {"a": 2, "b": 6},
        ),
    ],
)
def test_busy_queues_share_as_under_volcano(plan, queues, shares):
    placed = plan(queues, node(cpu=8), *for_volcano("a", 8), *for_volcano("b", 8)).placed
    assert by_namespace(placed) == shares


def test_what_a_queue_deserves_is_lent_and_taken_back(plan):
    queues = (volcano("a", deserved={"cpu": 2}), volcano("b", deserved={"cpu": 6}))
    assert len(plan(queues, node(cpu=8), *for_volcano("a", 8)).placed) == 8
    result = plan(queues, node(cpu=8), *for_volcano("a", 8, nodeName="n"), *for_volcano("b", 8))
    assert (by_namespace(result.preempted), by_namespace(result.placed)) == ({"a": 6}, {"b": 6})


def test_a_guarantee_is_never_lent(plan):
    queues = (volcano("a"), volcano("b", guarantee={"resource": {"cpu": 3}}))
    assert len(plan(queues, node(cpu=8), *for_volcano("a", 8)).placed) == 5


def test_a_namespaces_annotation_takes_its_work_for_volcanos_default(plan):
    queues = (volcano("default"), volcano("a"), namespace_for("a"))
    named = {"scheduling.volcano.sh/queue-name": "default"}
    work = (*pods("x", 1, annotations=named), *pods("y", 1, annotations=named))
    placed = plan(queues, node(), *work).placed
    assert {each.pod: each.queue for each in placed} == {"x/p0": "a", "y/p0": "default"}
