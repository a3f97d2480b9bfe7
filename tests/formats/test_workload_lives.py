"""Workloads that finish in part, grow, or are deleted, and bridges that restart meanwhile."""

import json

import pytest

from support.bridged_pool import BridgedPool, node
from support.manifests import pod, template, workload

GANG = {"fairtide.io/gang-scheduling": "true"}
MARKS = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "4"}
VOLCANO = {"scheduling.k8s.io/group-name": "g"}
GPU = "nvidia.com/gpu"
PAST_REPAIR_S, PAST_TOMBSTONES_S = 400, 4000


def job(name="w", width=4, annotations=None, **spec):
    spec = {"parallelism": width, "completions": width, "template": template(), **spec}
    return workload("batch/v1", "Job", name, annotations, **spec)


def pytorch(annotations=None, **roles):
    roles = roles or {"Worker": {"replicas": 4, "template": template()}}
    return workload("kubeflow.org/v1", "PyTorchJob", "w", annotations, pytorchReplicaSpecs=roles)


def ray_spec(replicas, least, autoscales=True):
    workers = {"groupName": "g", "replicas": replicas, "minReplicas": least, "template": template()}
    head = {"headGroupSpec": {"template": template()}}
    return {"enableInTreeAutoscaling": autoscales, "workerGroupSpecs": [workers], **head}


def ray_cluster(spec, ray_job=None):
    made = workload("ray.io/v1", "RayCluster", "cluster", **spec)
    return owned(made, ray_job) if ray_job else made


def ray_pod(name, cluster, **spec):
    group = "headgroup" if name == "head" else "g"
    return pod(name, labels={"ray.io/group": group}, owner=cluster, **spec)


def owned(made, owner):
    made["metadata"]["ownerReferences"] = pod("", owner=owner)["metadata"]["ownerReferences"]
    return made


def pod_group(**spec):
    return workload("scheduling.volcano.sh/v1beta1", "PodGroup", "g", **spec)


def pods(names, owner=None, annotations=None, **spec):
    return [pod(name, annotations=annotations, owner=owner, **spec) for name in names]


def started(owner, *, marks=None, cpu=16, **how):
    world = BridgedPool(node("n1", cpu), **how)
    world.put(owner, *pods("abcd", owner, marks))
    world.run()
    assert world.named("running") == set("abcd")
    return world


@pytest.mark.parametrize("pods_first", [False, True])
@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize(
    ("owner", "marks"), [(job, MARKS), (lambda: job(annotations=GANG), None), (pytorch, None)]
)
def test_a_success_outlasts_a_restart_of_the_bridge(owner, marks, first_release, pods_first):
    world = started(owner(), marks=marks, first_release=first_release)
    world.set_status("a", phase="Succeeded")
    world.run(PAST_TOMBSTONES_S)
    world.restart(pods_first=pods_first)
    world.run(PAST_REPAIR_S)
    assert (world.named("running"), world.stopped) == (set("bcd"), [])


@pytest.mark.parametrize(("cpu", "running"), [(3, "xyz"), (2, "")])
def test_a_job_needs_no_pod_for_a_success_that_was_collected(cpu, running):
    world, owner = BridgedPool(node("n1", cpu)), job(annotations=GANG)
    world.put(owner | {"status": {"succeeded": 1}}, *pods("xyz", owner))
    world.run(PAST_REPAIR_S)
    assert world.named("running") == set(running)


def test_a_success_that_both_a_job_and_its_pod_tell_of_counts_once():
    world = started(job(annotations=GANG), cpu=4)
    world.set_status("a", phase="Succeeded")
    world.set_status("w", succeeded=1)
    world.put(pod("urgent", 2, priority=1))
    world.run()
    assert set(world.stopped) == set("bcd")


def test_successes_in_a_running_job_have_no_pod_sent_again():
    world = started(job(annotations=GANG))
    before = world.sent
    world.set_status("w", succeeded=1, ready=3)
    assert world.sent == before


def test_a_success_that_its_operator_runs_again_counts_no_more():
    world = started(owner := pytorch(), cpu=4)
    world.set_status("a", phase="Succeeded")
    world.put(pod("urgent", 4, priority=1))
    world.run()
    world.drop(*"abcd", "urgent")
    world.put(pod("small", priority=1), *pods("efgh", owner))
    world.run()
    assert world.named("running") == {"small"}


def test_an_earlier_run_that_failed_lends_the_next_no_success():
    world = started(pytorch(), marks=MARKS, cpu=4)
    for name, phase in zip("abcd", ("Succeeded", "Succeeded", "Failed", "Failed"), strict=True):
        world.set_status(name, phase=phase)
    second = pytorch()
    second["metadata"]["name"] = "second"
    world.put(pod("small", priority=1), second, *pods("efgh", second, MARKS))
    world.run()
    assert world.named("running") == {"small"}


def test_a_lone_pod_joins_the_gang_that_its_workload_grows_into():
    world = BridgedPool(node("n1", 16))
    world.put(owner := job(width=1, annotations=GANG, completions=9), pod("a", owner=owner))
    world.run()
    world.put(job(width=3, annotations=GANG, completions=9), *pods("bc", owner))
    world.run()
    assert world.named("running") == set("abc")


def test_a_ray_cluster_grows_from_no_workers():
    world = BridgedPool(node("n1", 16))
    world.put(cluster := ray_cluster(ray_spec(0, 0)), ray_pod("head", cluster))
    world.run()
    world.put(ray_cluster(ray_spec(1, 0)), ray_pod("a", cluster))
    world.run()
    assert world.named("running") == {"head", "a"}


@pytest.mark.parametrize("has_ray_job", [False, True])
def test_a_ray_head_is_never_spare(has_ray_job):
    world = BridgedPool(node("n1", 2, {"for": "head"}), node("n2", 8, {"for": "workers"}))
    spec, apart = ray_spec(1, 1), {"nodeSelector": {"for": "workers"}}
    more = {"rayClusterSpec": spec, "submissionMode": "HTTPMode"}
    top = world.put(workload("ray.io/v1", "RayJob", **more)) if has_ray_job else None
    cluster = world.put(ray_cluster(ray_spec(3, 1), top))
    head = ray_pod("head", cluster, nodeSelector={"for": "head"})
    world.put(head, *(ray_pod(name, cluster, **apart) for name in "abc"))
    world.run()
    world.set_status("a", phase="Succeeded")
    world.drop("a")
    world.put(pod("urgent", 2, priority=1, nodeSelector={"for": "head"}))
    world.run()
    assert set(world.stopped) == {"head", "b", "c"}


def test_a_cluster_that_outlives_its_ray_job_runs_on():
    world, spec = BridgedPool(node("n1", 16)), ray_spec(1, 1, autoscales=False)
    top = workload("ray.io/v1", "RayJob", rayClusterSpec=spec, submitterPodTemplate=template())
    cluster = ray_cluster(spec, top)
    world.put(top, cluster, ray_pod("head", cluster), ray_pod("a", cluster))
    world.run()
    world.set_status("w", jobDeploymentStatus="Failed")
    world.run(PAST_REPAIR_S)
    assert (world.named("running"), world.stopped) == ({"head", "a"}, [])


def test_the_pods_of_a_gang_that_is_being_deleted_preempt_nothing():
    world = BridgedPool(node("n1", 2))
    world.put(*pods("xy"))
    world.run()
    world.put(owner := job(annotations=GANG), *pods("abcd", owner, priority=1))
    world.terminate("w")
    world.run()
    assert (world.named("running"), world.stopped) == (set("xy"), [])


@pytest.mark.parametrize("marks", [None, MARKS])
def test_the_pods_of_a_gang_that_failed_while_it_waited_do_not_start(marks):
    world = BridgedPool(node("n1", 2))
    world.put(owner := pytorch(), *pods("abcd", owner, marks))
    world.set_status("w", conditions=[{"type": "Failed", "status": "True"}])
    world.run()
    assert world.named("waiting") == set("abcd")


def test_waiting_members_count_toward_the_most_numerous_shape_of_a_running_gang():
    world = BridgedPool(node("n1", 2, {"for": "ps"}), node("n2", 2, {"for": "workers"}))
    servers = pods("ab", None, VOLCANO, nodeSelector={"for": "ps"})
    workers = pods("cdefgh", None, VOLCANO, nodeSelector={"for": "workers"})
    world.put(pod_group(minMember=3), *servers, *workers)
    world.run()
    world.put(pod("urgent", priority=1, nodeSelector={"for": "ps"}))
    world.run()
    assert set(world.stopped) == set("abcd")


def test_the_pod_that_cleans_up_after_a_ray_cluster_starts():
    world = BridgedPool(node("n1", 2))
    world.put(cluster := ray_cluster(ray_spec(3, 3)))
    world.terminate("cluster")
    labels = {"ray.io/group": "headgroup", "ray.io/node-type": "redis-cleanup"}
    world.put(cleaner := owned(job(width=1), cluster), pod("a", labels=labels, owner=cleaner))
    world.run()
    assert world.named("running") == {"a"}


def test_deleting_a_run_leaves_the_next_whole():
    world = started(job(), marks=MARKS, cpu=6)
    world.put(second := job("second"), *pods("efgh", second, MARKS))
    world.drop("w")
    world.terminate("a")
    world.run()
    assert world.named("running") == set("bcd")


def test_owners_that_each_have_one_role_are_one_gang():
    world = BridgedPool(node("n1", 16))
    world.put(pod_group(minMember=2, minTaskMember={"ps": 1, "worker": 1}))
    for role, names in (("ps", "ab"), ("worker", "cd")):
        marks = VOLCANO | {"volcano.sh/task-spec": role}
        world.put(owner := job(role, 2), *pods(names, owner, marks))
    world.run()
    assert world.named("running") == set("abcd")


@pytest.mark.parametrize(
    ("cpus", "minimum", "least_cpu", "room", "running"),
    [
        ((1, 1), 2, 8, 4, 0),  # placeholders keep the rest
        ((3, 3, 1, 1), 2, 6, 3, 0),  # the two small ones are no minimum
        ((4, 1, 1, 1, 1, 1), 3, 6, 6, 3),  # the unlike one is in every minimum
    ],
)
def test_a_gang_starts_only_with_its_groups_resources(cpus, minimum, least_cpu, room, running):
    world, owner = BridgedPool(node("n1", room)), job(width=len(cpus))
    world.put(pod_group(minMember=minimum, minResources={"cpu": least_cpu}), owner)
    world.put(*(pod(f"p{i}", cpu, None, VOLCANO, owner) for i, cpu in enumerate(cpus)))
    world.run()
    assert len(world.named("running")) == running


def test_the_rest_of_a_groups_devices_are_kept_where_its_member_may_run():
    few, many = node("n1", 8, {"gpu": "new"}, **{GPU: "1"}), node("n2", 8, **{GPU: "8"})
    world, member = BridgedPool(few, many), pod("a", 1, None, VOLCANO, nodeSelector={"gpu": "new"})
    member["spec"]["containers"][0]["resources"]["requests"][GPU] = 1
    world.put(pod_group(minMember=1, minResources={GPU: 4}), member)
    world.run()
    assert world.named("running") == set()


@pytest.mark.parametrize(("resources", "cpu"), [({}, 3), ({"cpu": 4}, 3), ({"cpu": 4}, 1)])
def test_an_unlike_newcomer_that_does_not_fit_is_spare(resources, cpu):
    world = BridgedPool(node("n1", 6))
    world.put(pod_group(minMember=2, minResources=resources), *pods("abc", None, VOLCANO, cpu=2))
    world.run()
    world.put(pod("new", cpu, None, VOLCANO))
    world.run(PAST_REPAIR_S)
    assert (world.named("running"), world.stopped) == (set("abc"), [])


def test_a_number_in_the_workers_template_grants_no_priority():
    world = BridgedPool(node("n1", 1))
    world.put(pod("x", priority=10))
    world.run()
    roles = {"Master": {"template": template()}, "Worker": {"template": template(priority=99)}}
    owner = world.put(pytorch({"fairtide.io/gang-min": "1"}, **roles))
    world.put(pod("a", labels={"training.kubeflow.org/replica-type": "master"}, owner=owner))
    world.run()
    assert (world.named("running"), world.stopped) == ({"x"}, [])


@pytest.mark.parametrize("terms", [{"gang-min": "4"}, {"gang-uniform-label": "rack"}])
def test_a_gangs_terms_make_a_job_one(terms):
    world = BridgedPool(node("n1", 3, {"rack": "1"}))
    owner = job(annotations={f"fairtide.io/{key}": value for key, value in terms.items()})
    world.put(owner, *pods("abcd", owner))
    world.run()
    assert world.named("waiting") == set("abcd")


def test_a_role_with_an_endless_name_only_makes_its_pod_wait():
    groups = [{"name": name, "minMember": 1, "minResource": {}} for name in ("d", "İ" * 200)]
    marks = {"task-group-name": "d", "task-groups": json.dumps(groups), "app-id": "app"}
    world = BridgedPool(node("n1", 3))
    world.put(pod("a", annotations={f"yunikorn.apache.org/{k}": v for k, v in marks.items()}))
    world.run()
    assert world.named("waiting") == {"a"}


def spark_on(world, executors, running):
    spec = {"driver": {"cores": 1}, "executor": {"cores": 1, "instances": executors}}
    app = world.put(workload("sparkoperator.k8s.io/v1beta2", "SparkApplication", **spec))
    names = ["driver", *(f"e{i}" for i in range(running))]
    for name in names:
        role = "driver" if name == "driver" else "executor"
        labels = {"sparkoperator.k8s.io/app-name": "w", "spark-role": role}
        world.put(pod(name, labels=labels, owner=app, nodeName="n1"))
        world.pool.now_ms += 1000
    return names


def test_a_running_driver_is_not_released_while_the_first_release_leads():
    world = BridgedPool(node("n1", 16), first_release=True)
    names = spark_on(world, executors=2, running=1)
    world.run(PAST_REPAIR_S)
    assert (world.named("running"), world.stopped) == (set(names), [])


def test_members_that_go_from_the_oldest_renew_no_placeholder():
    world = BridgedPool(node("n1", 64))
    names = spark_on(world, executors=40, running=40)
    before = world.sent
    world.terminate(*names)
    assert world.sent - before <= 3 * len(names)  # each pod, and its placeholder's start and end
