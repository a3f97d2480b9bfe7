"""Workloads in files: the pods that they would create, and the gangs that those are."""

import pytest
import yaml

from fairtide.formats.node_selector import parse_selector, parse_toleration
from fairtide.formats.workloads.kinds import known_kinds, read_kinds
from fairtide.formats.workloads.opt_in import Destination, pass_label_on
from fairtide.model.errors import InputError
from fairtide.model.shape import Toleration
from support.manifests import (
    QUEUE,
    blockers_in,
    gangs_in,
    pod,
    pods_in,
    roles_in,
    template,
    workload,
)

GANG = {"fairtide.io/gang-scheduling": "true"}
ROLE = "training.kubeflow.org/replica-type"


def job(name="w", annotations=None, **spec):
    return workload("batch/v1", "Job", name, annotations, **{"template": template(), **spec})


def replicas(count, cpu=1, **spec):
    return {"replicas": count, "template": template(cpu, **spec)}


def pytorch(annotations=None, **spec):
    roles = {"Master": replicas(1), "Worker": replicas(3, 2)}
    return workload(
        "kubeflow.org/v1", "PyTorchJob", "w", annotations, pytorchReplicaSpecs=roles, **spec
    )


def mpi(**spec):
    roles = {
        "Launcher": replicas(1, priorityClassName="high"),
        "Worker": replicas(2, 2, priorityClassName="low"),
    }
    return workload("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs=roles, **spec)


def replicated(name, jobs, width, **more):
    spec = {"parallelism": width, "template": template()}
    return {"name": name, "replicas": jobs, "template": {"spec": spec}, **more}


def job_set(*roles, annotations=None, **spec):
    return workload(
        "jobset.x-k8s.io/v1alpha2", "JobSet", "w", annotations, replicatedJobs=list(roles), **spec
    )


def ray(autoscales=False, **group):
    workers = [{"groupName": "gpu", "template": template(2), **group}]
    return {
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": workers,
        "enableInTreeAutoscaling": autoscales,
    }


def spark(**spec):
    return workload("sparkoperator.k8s.io/v1beta2", "SparkApplication", **spec)


def lws(**spec):
    group = {"size": 3, "leaderTemplate": template(), "workerTemplate": template(2)}
    return workload(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", leaderWorkerTemplate=group, **spec
    )


def priority_class(name, value):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}


HEAD, WORKERS = ("headgroup", "1"), ("gpu", "2")


@pytest.mark.parametrize(
    ("made", "roles", "gangs"),
    [
        (job(parallelism=4, completions=3), {("", "1"): 3}, {}),
        (job(annotations=GANG, parallelism=3), {("", "1"): 3}, {"job/w": 3}),
        (
            job(annotations=GANG | {"fairtide.io/gang-min": "2"}, parallelism=3),
            {("", "1"): 3},
            {"job/w": 2},
        ),
        (
            job(annotations={"scheduling.volcano.sh/group-min-member": "2"}, parallelism=3),
            {("", "1"): 3},
            {"job/w": 2},
        ),
        (
            workload(
                "batch/v1", "CronJob", "w", GANG, jobTemplate={"spec": job(parallelism=2)["spec"]}
            ),
            {("", "1"): 2},
            {"job/w": 2},
        ),
        (workload("apps/v1", "Deployment", **replicas(2)), {("", "1"): 2}, {}),
        (pytorch(), {("master", "1"): 1, ("worker", "2"): 3}, {"pytorchjob/w": 4}),
        (pytorch({"fairtide.io/gang-scheduling": "False"}), {("", "1"): 1, ("", "2"): 3}, {}),
        (
            pytorch(elasticPolicy={"minReplicas": 2}),
            {("master", "1"): 1, ("worker", "2"): 3},
            {"pytorchjob/w": {"master": 1, "worker": 2}},
        ),
        (
            pytorch(runPolicy={"schedulingPolicy": {"minAvailable": 2}}),
            {("master", "1"): 1, ("worker", "2"): 3},
            {"pytorchjob/w": 2},
        ),
        (mpi(), {("launcher", "1"): 1, ("worker", "2"): 2}, {"mpijob/w": 3}),
        (
            job_set(replicated("a", 1, 1), replicated("b", 2, 3)),
            {("a", "1"): 1, ("b", "1"): 6},
            {"jobset/w": 7},
        ),
        (
            workload("ray.io/v1", "RayCluster", **ray(replicas=1, minReplicas=2, numOfHosts=2)),
            {HEAD: 1, WORKERS: 4},
            {"raycluster/w": 5},
        ),
        (
            workload("ray.io/v1", "RayCluster", **ray(True, replicas=3, minReplicas=1)),
            {("headgroup", "1500m"): 1, WORKERS: 3},
            {"raycluster/w": {"headgroup": 1, "gpu": 1}},
        ),
        (
            workload(
                "ray.io/v1",
                "RayJob",
                rayClusterSpec=ray(replicas=2),
                submitterPodTemplate=template(3),
            ),
            {HEAD: 1, WORKERS: 2, ("submitter", "3"): 1},
            {"rayjob/w": 4},
        ),
        (lws(replicas=2), {("leader", "1"): 2, ("worker", "2"): 4}, {"w-0": 3, "w-1": 3}),
        (
            spark(driver={"coreRequest": "500m"}, executor={"instances": 2, "cores": 4}),
            {("driver", "500m"): 1, ("executor", "4"): 2},
            {"sparkapplication/w": 3},
        ),
    ],
)
def test_a_labelled_workload_is_its_pods(read_objects, made, roles, gangs):
    manifests = read_objects(made)
    assert (roles_in(manifests), gangs_in(manifests)) == (roles, gangs)
    assert {each.queue for each in pods_in(manifests)} == {"q"}
    assert not blockers_in(manifests)
    assert not pods_in(manifests, placeholders=True)


@pytest.mark.parametrize(
    ("spec", "memory"),
    [
        ({"executor": {"memory": "512m"}}, "896Mi"),
        ({"executor": {}}, "1408Mi"),
        ({"type": "Python", "executor": {"memory": "4G"}}, "5734Mi"),
        ({"executor": {"memory": "2g", "memoryOverhead": "100"}}, "2148Mi"),
        ({"sparkConf": {"spark.executor.memory": "10g"}, "memoryOverheadFactor": "0.2"}, "12Gi"),
    ],
)
def test_an_executor_asks_for_what_spark_would(read_objects, spec, memory):
    assert pods_in(read_objects(spark(**spec)))[-1].shape.requests["memory"] == memory


def test_a_train_job_is_its_runtimes_job_set(read_objects):
    step = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}
    node = {"spec": {"template": {"spec": {"containers": [{"name": "node"}]}}}}
    roles = [{"name": "node", "template": step | node}]
    runtime = workload(
        "trainer.kubeflow.org/v1alpha1",
        "ClusterTrainingRuntime",
        "torch",
        mlPolicy={"torch": {}},
        template={"spec": {"replicatedJobs": roles}},
    )
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {"cpu": 5}}}
    made = workload(
        "trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}, trainer=trainer
    )
    manifests = read_objects(made, runtime)
    assert (roles_in(manifests), gangs_in(manifests)) == ({("node", "5"): 3}, {"trainjob/w": 3})
    assert {each.workload for each in pods_in(manifests)} == {"TrainJob/w"}
    with pytest.raises(InputError, match="its ClusterTrainingRuntime 'torch' isn't in the files"):
        read_objects(made)


def test_jobs_that_wait_for_others_to_complete_are_a_later_gang(read_objects):
    made = job_set(
        replicated("init", 2, 1),
        replicated("train", 1, 3, dependsOn=[{"name": "init", "status": "Complete"}]),
    )
    manifests = read_objects(made)
    assert gangs_in(manifests) == {"jobset/w/1": 2, "jobset/w/2": 3}
    assert [bool(each.shape.blockers) for each in pods_in(manifests)] == [False] * 2 + [True] * 3
    with pytest.raises(InputError, match="takes its operator"):
        read_objects(made, jobs=True)


def test_a_launcher_has_its_workers_priority(read_objects):
    classes = [priority_class("high", 100), priority_class("low", 5)]
    assert {each.shape.priority for each in pods_in(read_objects(mpi(), *classes))} == {5}
    members = [pod(f"p{n}", owner=mpi(), priority=each) for n, each in enumerate([100, 5, 5])]
    without_it = read_objects(*members)
    assert {each.shape.priority for each in pods_in(without_it)} == {5}
    assert gangs_in(without_it) == {"mpijob/w": 3}
    assert "aren't in the files" in without_it.notes[0]


def test_a_workload_with_pods_in_the_files_keeps_room_only_for_those_that_come_later(read_objects):
    worker = {"training.kubeflow.org/job-role": "worker"}
    staged = mpi(launcherCreationPolicy="WaitForWorkersReady")
    members = [
        pod(f"p{n}", 2, worker, owner=staged, tolerations=[{"key": "pool"}]) for n in range(2)
    ]
    manifests = read_objects(staged, *members)
    assert (roles_in(manifests), gangs_in(manifests)) == ({("worker", "2"): 2}, {"mpijob/w": 3})
    (launcher,) = pods_in(manifests, placeholders=True)
    assert (launcher.shape.role, launcher.shape.tolerations) == ("launcher", (Toleration("pool"),))
    assert not pods_in(read_objects(mpi(), *members), placeholders=True)


@pytest.mark.parametrize(("operator", "gangs"), [("mpi-operator", {"mpijob/w": 2}), ("other", {})])
def test_a_launcher_whose_job_is_not_in_the_files_is_known_by_its_labels(
    read_objects, operator, gangs
):
    labels = {
        "training.kubeflow.org/job-name": "w",
        "training.kubeflow.org/operator-name": operator,
    }
    members = (pod(name, 1, labels, owner=job("w-launcher")) for name in "ab")
    assert gangs_in(read_objects(*members)) == gangs


def test_a_role_that_is_left_to_another_scheduler_is_no_part_of_the_gang(read_objects):
    made = pytorch()
    made["metadata"]["labels"] = {}
    made["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["schedulerName"] = "fairtide"
    manifests = read_objects(made)
    assert (roles_in(manifests), gangs_in(manifests)) == ({("worker", "2"): 3}, {"pytorchjob/w": 3})


def test_a_namespaces_label_sends_its_new_pods_to_fairtides_nodes(read_objects):
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {QUEUE: "team"}}}
    made, bare, theirs = job(), pod("bare"), pod("theirs")
    made["metadata"]["labels"], theirs["spec"]["schedulerName"] = {}, "another-pool"
    named, volcanos = pod("named"), pod("volcanos")
    volcanos["spec"]["schedulerName"] = "volcano"
    del bare["spec"]["schedulerName"]
    sent_to = Destination(
        node_selector=parse_selector("pool=batch"),
        tolerations=(parse_toleration("gpu:NoSchedule"),),
    )
    *ours, other = pods_in(
        read_objects(namespace, made, bare, named, volcanos, theirs, destination=sent_to)
    )
    assert other.shape.foreign
    for each in ours:
        assert (each.queue, each.shape.node_selector) == ("team", {"pool": "batch"})
        assert {toleration.key for toleration in each.shape.tolerations} == {"pool", "gpu"}


def test_a_workload_that_would_create_no_pod_of_fairtides_is_noted(read_objects):
    unlabelled, done = (
        job("b"),
        job("c") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
    )
    unlabelled["metadata"]["labels"] = {}
    manifests = read_objects(job("a", suspend=True), unlabelled, done)
    assert (manifests.events, manifests.notes) == (
        [],
        [
            "Job default/a is suspended, so it has no pods",
            f"Job default/b has no label {QUEUE}, so its pods are left to another scheduler",
            "Job default/c is finished, so it has no pods",
        ],
    )


def test_each_generated_name_is_another(read_objects):
    made = job()
    made["metadata"]["generateName"] = made["metadata"].pop("name") + "-"
    names = {each.name for each in pods_in(read_objects(made, made))}
    assert len(names) == 2
    assert all(name.startswith("w-") for name in names)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (job(parallelism="many"), "Job default/w: spec.parallelism"),
        (job(template=template("1 core")), "Job default/w: its Pod default/w-0: spec.containers"),
        (workload("apps/v1", "Deployment", **replicas(2**31 - 1)), "over 200,000 pods"),
        (
            workload(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                leaderWorkerTemplate=[{"size": 2}] * 2,
            ),
            "spec.leaderWorkerTemplate: expected a mapping",
        ),
        (lws(replicas=2**31 - 1), "over 200,000 pods"),
        (spark(driver={"memory": "1.5g"}), "'1.5g' is no size that Spark takes"),
    ],
)
def test_a_malformed_or_huge_workload_is_refused_by_name(read_objects, made, words):
    with pytest.raises(InputError, match=words):
        read_objects(made)


def test_users_can_add_a_kind(read_objects, tmp_path):
    role = {"at": "spec.tasks", "name_at": "id", "count": "copies", "template": "pod"}
    row = {"kind": "Sweep", "group": "example.com", "plural": "sweeps", "roles": [role]}
    (file := tmp_path / "kinds.yaml").write_text(yaml.safe_dump([row | {"role_labels": ["task"]}]))
    tasks = [{"id": "a", "pod": template()}, {"id": "b", "copies": 2, "pod": template(2)}]
    manifests = read_objects(
        workload("example.com/v1", "Sweep", tasks=tasks), kinds=read_kinds(file)
    )
    assert roles_in(manifests) == {("a", "1"): 1, ("b", "2"): 2}
    assert gangs_in(manifests) == {"sweep/w": 3}
    for wrong, words in ((row, "needs role_labels"), (row | {"supend": "x"}, "line .: supend")):
        file.write_text(yaml.safe_dump([wrong]))
        with pytest.raises(InputError, match=words):
            read_kinds(file)


def test_a_namespaces_label_changes_no_pod_that_exists_and_hides_no_annotation(read_objects):
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {QUEUE: "team"}}}
    older = pod("older")
    older["metadata"]["uid"] = "u"
    assert [each.queue for each in pods_in(read_objects(namespace, older))] == ["default"]
    assert blockers_in(read_objects(namespace, pod("p", annotations={QUEUE: "q"}))) == {
        ("invalid-annotation", f"{QUEUE} must be a label, not an annotation")
    }


@pytest.mark.parametrize(
    ("spec", "succeeded", "pods"),
    [({"completions": 4}, 3, 1), ({"completions": 9}, 3, 4), ({}, 1, 0), ({}, 0, 4)],
)
def test_a_job_has_only_the_pods_that_it_still_needs(read_objects, spec, succeeded, pods):
    made = job(parallelism=4, **spec) | {"status": {"succeeded": succeeded}}
    assert len(pods_in(read_objects(made))) == pods


def test_only_its_own_switch_suspends_a_workload(read_objects):
    runs = workload("batch/v1", "CronJob", suspend=True, jobTemplate={"spec": job()["spec"]})
    assert not pods_in(read_objects(runs))
    assert not pods_in(read_objects(pytorch(runPolicy={"suspend": True})))
    assert len(pods_in(read_objects(pytorch(suspend=True)))) == 4


def test_a_stateful_sets_pods_name_their_claims(read_objects):
    claims = [{"metadata": {"name": "data"}}]
    made = workload(
        "apps/v1", "StatefulSet", **replicas(2), volumeClaimTemplates=claims, ordinals={"start": 5}
    )
    assert blockers_in(read_objects(made)) == {
        ("unbound-volume", f"claim data-w-{ordinal} isn't bound") for ordinal in (5, 6)
    }


NAMED_GANG = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "2"}


@pytest.mark.parametrize(
    "make",
    [
        lambda pods: job(annotations=NAMED_GANG, parallelism=2, template=pods),
        lambda pods: workload("apps/v1", "Deployment", "w", NAMED_GANG, replicas=2, template=pods),
        lambda pods: workload(
            "batch/v1", "CronJob", "w", NAMED_GANG, jobTemplate={"spec": {"template": pods}}
        ),
    ],
)
def test_a_gangs_name_and_size_belong_in_the_pod_template(read_objects, make):
    ((reason, detail),) = blockers_in(read_objects(make(template())))
    assert reason == "invalid-annotation"
    assert "belong in the pod template" in detail
    also_there = read_objects(make(template(annotations=NAMED_GANG)))
    assert (gangs_in(also_there), blockers_in(also_there)) == ({"g": 2}, set())


def test_a_deployment_that_is_put_right_no_longer_holds_its_pods_back(read_objects):
    made = workload("apps/v1", "Deployment", "w", NAMED_GANG, **replicas(2))
    pass_label_on(known_kinds().find("Deployment", "apps/v1"), made)
    made["metadata"]["annotations"] = {}
    assert not blockers_in(read_objects(made))


SWEEP = {"kind": "Sweep", "group": "example.com", "plural": "sweeps", "roles": [{"at": "spec"}]}


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"group": "example.com/v1"}, "group: 'example.com/v1' is not a name such as example.com"),
        ({"suspend": "$.spec.paused"}, "suspend: '$.spec.paused' is not a path such as"),
        ({"roles": [{"at": "spec.trials[*]"}]}, "roles[0].at: 'spec.trials[*]' is not a path"),
        ({"roles": [{"at": ".spec"}]}, "roles[0].at: '.spec' is not a path"),
        ({"roles": [{"at": "spec.trials.0"}]}, "roles[0].at: 'spec.trials.0' is not a path"),
        ({"roles": [{"at": "spec", "count": 3}]}, "roles[0].count: '3' is a number"),
    ],
)
def test_a_malformed_row_is_refused_with_key_value_and_form(tmp_path, wrong, words):
    (file := tmp_path / "kinds.yaml").write_text(yaml.safe_dump([SWEEP | wrong]))
    with pytest.raises(InputError) as refusal:
        read_kinds(file)
    assert words in str(refusal.value)


def test_a_path_of_a_users_row_that_finds_nothing_is_noted(read_objects, tmp_path):
    roles = [{"name": "a", "at": "spec", "count": "copies"}, {"name": "b", "at": "spec.trails"}]
    row = SWEEP | {"roles": roles, "role_labels": ["role"], "suspend": "spec.paused"}
    (file := tmp_path / "kinds.yaml").write_text(yaml.safe_dump([row]))
    made = workload("example.com/v1", "Sweep", **replicas(2))
    assert read_objects(made, kinds=read_kinds(file)).notes == [
        f"--kinds: {path} finds nothing in any Sweep in the files"
        for path in ("spec.copies", "spec.trails")
    ]
