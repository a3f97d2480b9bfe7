"""Other schedulers' gang markers, and pods of one gang name that have several owners."""

import json

import pytest

from fairtide.model.events import GangSpec
from support.manifests import blockers_in, gangs_in, pod, pods_in, roles_in, template, workload

VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2"
IN_GROUP = {"scheduling.k8s.io/group-name": "g"}
KOORDINATOR, LWS = "gang.scheduling.koordinator.sh/", "leaderworkerset.sigs.k8s.io/"


def group(api_version=VOLCANO, **spec):
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": spec}


@pytest.mark.parametrize("place", ["labels", "annotations"])
@pytest.mark.parametrize(
    ("markers", "gang"),
    [
        (IN_GROUP, GangSpec("g")),
        *(
            (
                {
                    name: "g",
                    KOORDINATOR + "min-available": "3",
                    KOORDINATOR + "total-number": total,
                },
                GangSpec("g", size, 3),
            )
            for name in (KOORDINATOR + "name", "pod-group.scheduling.sigs.k8s.io/name")
            for total, size in (("0", 0), ("2", 0), ("4", 4))
        ),
        ({"scheduling.volcano.sh/group-name": "g"}, GangSpec("g")),
        ({"pod-group-name": "g"}, GangSpec("g")),
        ({"pod-group.scheduling.sigs.k8s.io": "g"}, GangSpec("g")),
        ({"godel.bytedance.com/pod-group-name": "g"}, GangSpec("g")),
        (
            {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"},
            GangSpec("g", 3),
        ),
        (
            {
                KOORDINATOR + "name": "g",
                KOORDINATOR + "min-available": "2",
                KOORDINATOR + "total-number": "3",
                KOORDINATOR + "groups": '["default/g"]',
            },
            GangSpec("g", 3, 2),
        ),
        (
            {
                "armadaproject.io/gangId": "g",
                "armadaproject.io/gangCardinality": "3",
                "armadaproject.io/gangNodeUniformityLabel": "zone",
            },
            GangSpec("g", 3, 0, "zone"),
        ),
    ],
)
def test_a_marker_names_the_gang(read_objects, place, markers, gang):
    (event,) = pods_in(read_objects(pod("p", **{place: markers})))
    assert (event.gang, event.shape.blockers) == (gang, ())


@pytest.mark.parametrize(
    ("markers", "reason", "words"),
    [
        ({"kueue.x-k8s.io/pod-group-name": "g"}, "invalid-annotation", "pod-group-total-count"),
        ({"armadaproject.io/gangId": "g"}, "invalid-annotation", "gangCardinality"),
        ({"armadaproject.io/gangCardinality": "3"}, "invalid-annotation", "needs armadaproject"),
        ({"yunikorn.apache.org/task-group-name": "a"}, "invalid-annotation", "applicationId"),
        (
            {KOORDINATOR + "name": "g", KOORDINATOR + "groups": '["a/b"]'},
            "unsupported-constraint",
            "ties",
        ),
        ({"fairtide.io/gang-scheduling": "maybe"}, "invalid-annotation", "not true or false"),
        ({"fairtide.io/gang-scheduling": "true"}, "invalid-annotation", "is for a Job"),
    ],
)
def test_a_marker_that_cannot_be_honoured_is_never_ignored(read_objects, markers, reason, words):
    ((found, detail),) = blockers_in(read_objects(pod("p", annotations=markers)))
    assert found == reason
    assert words in detail


@pytest.mark.parametrize(
    ("made", "minimum"),
    [
        (group("scheduling.x-k8s.io/v1alpha1", minMember=3), 3),
        (group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"gang": {"minCount": 3}}), 3),
        (group(minMember=3, minTaskMember={"ps": 1, "Worker": 2}), {"ps": 1, "worker": 2}),
        (group(minMember=2, minTaskMember={"ps": 1, "worker": 2}), 2),
        (group(minMember=2, networkTopology={"mode": "soft"}), 2),
        (
            group(KAI, subGroups=[{"name": "all"}, {"name": "a", "parent": "all", "minMember": 2}]),
            {"a": 2},
        ),
        (group(minMember=2, networkTopology={"highestTierAllowed": 1}), None),
        (group(KAI, minSubGroup=1, subGroups=[{"name": "a"}, {"name": "b"}]), None),
    ],
)
def test_a_group_gives_the_minimum(read_objects, made, minimum):
    manifests = read_objects(made, pod("p", annotations=IN_GROUP))
    assert gangs_in(manifests) == {"g": minimum}
    assert bool(blockers_in(manifests)) is (minimum is None)


def test_room_is_kept_for_what_min_resources_has_beyond_the_members(read_objects):
    made = group(minMember=1, minResources={"cpu": 7, "limits.cpu": 99, "count/pods": 4})
    members = [pod(name, 2, annotations=IN_GROUP) for name in "abcde"]
    alone = read_objects(made, members[0])
    assert sum(roles_in(alone, placeholders=True).values()) == 3
    assert {each.shape.requests["cpu"] for each in pods_in(alone, placeholders=True)} == {
        "1667m",
        "1666m",
    }
    assert roles_in(read_objects(made, *members[:3]), placeholders=True) == {("(rest)", "1"): 1}
    whole = read_objects(made, *members)
    assert (gangs_in(whole), pods_in(whole, placeholders=True)) == ({"g": 4}, [])


def test_yunikorns_task_groups_keep_room_for_those_that_have_no_pod_yet(read_objects):
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": 1}},
        {"Name": "executor", "MinMember": 2, "MinResource": {"cpu": 3}},
    ]

    def member(name, role, **more):
        annotations = {"yunikorn.apache.org/task-group-name": role, **more}
        return pod(name, labels={"applicationId": "app"}, annotations=annotations)

    driver = member("d", "driver", **{"yunikorn.apache.org/task-groups": json.dumps(groups)})
    alone = read_objects(driver)
    assert gangs_in(alone) == {"app": {"driver": 1, "executor": 2}}
    assert roles_in(alone, placeholders=True) == {("executor", "3"): 2}
    partial = read_objects(driver, member("e", "executor"))
    assert (gangs_in(partial), pods_in(partial, placeholders=True)) == (gangs_in(alone), [])


def test_a_leader_alone_keeps_room_for_workers_like_itself(read_objects):
    labels = {LWS + "name": "llm", LWS + "group-index": "1", LWS + "worker-index": "0"}
    manifests = read_objects(pod("llm-1", 2, labels, {LWS + "size": "3"}))
    assert gangs_in(manifests) == {"llm-1": 3}
    assert roles_in(manifests, placeholders=True) == {("worker", "2"): 2}
    assert not pods_in(
        read_objects(pod("llm-1", 2, labels, {LWS + "size": "3"}), jobs=True), placeholders=True
    )


@pytest.mark.parametrize(
    ("counts", "widths", "runs"),
    [
        ((2, 2), None, 2),
        ((2, 1), None, 1),
        ((1, 1), None, 1),
        ((2, 1), (2, 2), 2),  # the second Job has yet to create its other pod
        ((2, 1), (2, 1), 1),
    ],
)
def test_owners_are_gangs_apart_only_if_each_makes_a_whole_one(read_objects, counts, widths, runs):
    marks = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "2"}
    jobs = [
        workload("batch/v1", "Job", name, parallelism=width, template=template())
        for name, width in zip("ab", widths or counts, strict=True)
    ]
    pods = [
        pod(f"{job['metadata']['name']}{index}", annotations=marks, owner=job)
        for job, count in zip(jobs, counts, strict=True)
        for index in range(count)
    ]
    events = pods_in(read_objects(*(jobs if widths else ()), *pods))
    assert len({each.gang_run for each in events}) == runs
    assert {each.gang.name for each in events} == {"g"}


def test_koordinators_minimum_goes_with_a_pod_groups_label(read_objects):
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    made = pod("p", labels=labels, annotations={KOORDINATOR + "min-available": "3"})
    assert gangs_in(read_objects(made)) == {"g": 3}
