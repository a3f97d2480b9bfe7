"""Files written for Kueue or Volcano, with a namespace that is labelled to be taken over."""

import json

import pytest

from fairtide.formats.workloads.kinds import known_kinds
from fairtide.formats.workloads.paths import copied
from fairtide.formats.workloads.take_over import take_workload
from fairtide.model.errors import InputError
from fairtide.model.queue_aliases import queue_for
from support.manifests import QUEUE, blockers_in, gangs_in, pods_in, template
from support.operators import WORKLOADS

KUEUE = "kueue.x-k8s.io/"
THEIRS = {KUEUE + "queue-name": "theirs"}
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def namespace(labels=None):
    labels = {"fairtide.io/take-over": "true"} | (labels or {})
    return {"kind": "Namespace", "metadata": {"name": "default", "labels": labels}}


def made(api_version, kind, labels=THEIRS, annotations=None, **spec):
    metadata = {"name": "w", "labels": dict(labels), "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def job(labels=THEIRS, annotations=None, **spec):
    spec = {"suspend": True, "parallelism": 3, "template": template(), **spec}
    return made("batch/v1", "Job", labels, annotations, **spec)


def pod(**more):
    raw = template(**more)
    raw["metadata"]["name"] = "p"
    return {"kind": "Pod", **raw}


def volcano_job(**spec):
    tasks = [
        {"name": "ps", "replicas": 1, "template": template()},
        {"name": "worker", "replicas": 3, "minAvailable": 2, "template": template()},
    ]
    return made("batch.volcano.sh/v1alpha1", "Job", {}, tasks=tasks, **spec)


def queues_in(manifests):
    return [each.queue for each in pods_in(manifests) if not each.shape.foreign]


@pytest.mark.parametrize(
    ("annotations", "gangs"),
    [
        ({}, {"job/w": 3}),
        ({KUEUE + "job-min-parallelism": "2"}, {"job/w": 2}),
        ({"fairtide.io/gang-scheduling": "false"}, {}),
    ],
)
def test_kueues_job_is_resumed_in_its_queue_and_starts_whole(read_objects, annotations, gangs):
    read = read_objects(namespace(), job(annotations=annotations))
    assert (queues_in(read), gangs_in(read), read.notes) == (["theirs"] * 3, gangs, [])


@pytest.mark.parametrize(
    "kind", ["jobset", "trainjob", "pytorchjob", "mpijob", "raycluster", "rayjob", "spark"]
)
def test_each_kinds_own_switch_is_turned_off(read_objects, kind):
    is_kubeflows = kind in ("pytorchjob", "mpijob")
    switch = {"runPolicy": {"suspend": True}} if is_kubeflows else {"suspend": True}
    *needed, workload = WORKLOADS[kind]("w", 2, **switch)
    workload["metadata"]["labels"] = THEIRS
    assert not queues_in(read_objects(*needed, workload))
    assert set(queues_in(read_objects(namespace(), *needed, workload))) == {"theirs"}


@pytest.mark.parametrize(("suspend", "count"), [(False, 3), (True, 0)])
def test_a_cron_jobs_runs_are_resumed_but_its_own_switch_stays(read_objects, suspend, count):
    cron = made("batch/v1", "CronJob", {}, suspend=suspend, jobTemplate=job())
    assert queues_in(read_objects(namespace(), cron)) == ["theirs"] * count


def test_what_is_suspended_on_purpose_stays_so(read_objects):
    child, dumped = job(), job(THEIRS | {"fairtide.io/taken-over": "true"})
    owner = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "s"}
    child["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    dumped["metadata"]["uid"] = "1"
    for each in (child, dumped, job({QUEUE: "ours"}), job({}, {VOLCANO_QUEUE: "theirs"})):
        assert read_objects(namespace(), each).notes == [
            "Job default/w is suspended, so it has no pods"
        ]


def test_our_label_comes_before_theirs_and_theirs_before_the_namespaces(read_objects):
    place = namespace({QUEUE: "team"})
    assert set(queues_in(read_objects(place, job(THEIRS | {QUEUE: "ours"})))) == {"ours"}
    assert set(queues_in(read_objects(place, job()))) == {"theirs"}
    assert set(queues_in(read_objects(place, job({}, suspend=False)))) == {"team"}


def test_unlabelled_work_is_kueues_only_where_the_namespaces_queue_is_default(read_objects):
    assert not queues_in(read_objects(namespace(), job({}, suspend=False), pod()))
    assert not queues_in(read_objects(namespace({QUEUE: "team"}), job({})))
    read = read_objects(namespace({QUEUE: "default"}), job({}))
    assert (queues_in(read), gangs_in(read)) == (["default"] * 3, {"job/w": 3})


def test_a_deployment_passes_on_their_queue_and_class(read_objects):
    labels = THEIRS | {KUEUE + "priority-class": "high"}
    read = read_objects(namespace(), made("apps/v1", "Deployment", labels, template=template()))
    assert [(p.queue, p.shape.priority_class) for p in pods_in(read)] == [("theirs", "kueue/high")]


def test_only_kueues_gates_are_lifted(read_objects):
    gates = [{"name": KUEUE + "admission"}, {"name": "example.com/own"}]
    read = read_objects(namespace(), pod(labels=THEIRS, schedulingGates=gates))
    assert blockers_in(read) == {("scheduling-gated", "example.com/own")}


@pytest.mark.parametrize(
    ("more", "queues"),
    [
        ({"schedulerName": "volcano"}, ["default"]),
        ({"schedulerName": "volcano", "annotations": {VOLCANO_QUEUE: "a"}}, ["a"]),
        ({"schedulerName": "another", "labels": THEIRS}, []),
    ],
)
def test_a_pod_is_taken_from_volcano_but_from_no_other(read_objects, more, queues):
    assert queues_in(read_objects(namespace(), pod(**more))) == queues
    assert not queues_in(read_objects(pod(**more)))


def test_a_pod_groups_queue_comes_before_the_namespaces(read_objects):
    group = made("scheduling.volcano.sh/v1beta1", "PodGroup", {}, queue="theirs")
    member = pod(schedulerName="volcano", annotations={"scheduling.k8s.io/group-name": "w"})
    (event,) = pods_in(read_objects(namespace({QUEUE: "team"}), group, member))
    assert queue_for(event, {"theirs": "a.b"}) == "a.b"


def test_volcanos_job_is_its_group_and_pods(read_objects):
    read = read_objects(namespace(), volcano_job(queue="theirs"))
    assert (queues_in(read), read.notes) == (["theirs"] * 4, [])
    assert gangs_in(read) == {"w": {"ps": 1, "worker": 2}}
    assert gangs_in(read_objects(namespace(), volcano_job(minAvailable=2))) == {"w": 2}
    assert "Job.batch.volcano.sh" in read_objects(volcano_job()).notes[0]
    ended = volcano_job() | {"status": {"state": {"phase": "Completed"}}}
    assert not pods_in(read_objects(namespace(), ended))
    with pytest.raises(InputError, match=r"Job\.batch\.volcano\.sh default/w: spec\.minAvailable"):
        read_objects(namespace(), volcano_job(minAvailable="many"))


def admitted(raw, before=None):
    raw, kinds = copied(raw), known_kinds()
    take_workload(kinds.find(raw["kind"], raw["apiVersion"]), raw, before, kinds, None)
    return raw


def as_applied(raw, way, *, says_so):
    """With the records that an API server gives a webhook, of a manifest that may say `suspend`."""
    fields = {"f:metadata": {"f:labels": {f"f:{KUEUE}queue-name": {}}}}
    if says_so or way != "server":  # otherwise a client owns the server's default too
        fields["f:spec"] = {"f:suspend": {}}
    manager = {"operation": "Apply" if way == "server" else "Update", "fieldsV1": fields}
    raw = copied(raw)
    raw["metadata"]["managedFields"], raw["spec"]["suspend"] = [manager], True
    if way == "client":
        manifest = json.dumps({"spec": {"suspend": True} if says_so else {}})
        raw["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = (
            manifest
        )
    return raw


@pytest.mark.parametrize(
    ("way", "said_so", "is_suspended"),
    [
        ("client", True, False),
        ("client", False, True),
        ("server", True, False),
        ("server", False, True),
        ("create", True, False),
    ],
)
def test_a_manifest_suspends_what_only_kueues_webhook_had_at_first(way, said_so, is_suspended):
    created = admitted(as_applied(job(), way, says_so=said_so))
    assert created["spec"]["suspend"] is False
    again = admitted(as_applied(created, way, says_so=True), created)
    assert again["spec"]["suspend"] is is_suspended


def test_a_deployments_pods_lose_the_class_that_it_gives_up():
    key = KUEUE + "priority-class"
    created = admitted(made("apps/v1", "Deployment", THEIRS | {key: "high"}, template=template()))
    assert admitted(created, created) == created
    del (edited := copied(created))["metadata"]["labels"][key]
    assert key not in admitted(edited, created)["spec"]["template"]["metadata"]["labels"]
