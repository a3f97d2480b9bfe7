"""Workloads with only the label, under the real webhook and controllers, and stand-ins."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from control_plane import Cluster, JobController, collection_path, render_chart
from support.kube import (
    Deployment,
    clear,
    events,
    node,
    patch,
    pod,
    pods,
    remove,
    terminating,
    thing,
    waits,
)
from support.operators import (
    WORKLOADS,
    Kubelets,
    Operators,
    has_failed,
    install_kinds,
    is_suspended,
    remove_workloads,
)
from support.operators.workloads import jobset_depends_on
from support.pools import eventually
from support.webhook import Webhook, path_of

EXAMPLES = Path(__file__).parents[2] / "examples" / "kubernetes"
QUEUE, MARK = "fairtide.io/queue", "fairtide.io/suspended-by"
GANG = {"fairtide.io/gang-scheduling": "true"}
TAINT = [{"key": "pool", "value": "batch", "effect": "NoSchedule"}]
BINDING = {"backoff_seconds": 0.05, "max_backoff_seconds": 0.2}
NODES = "bridge.managedNodes=pool=batch"


def job(name, workers):
    template = {"spec": {"restartPolicy": "Never", "containers": pod(name)["spec"]["containers"]}}
    size = 1 + workers
    spec = {"parallelism": size, "completions": size, "backoffLimit": 0, "template": template}
    made = thing("batch/v1", "Job", name, "default", spec=spec)
    made["metadata"]["annotations"] = dict(GANG)
    return [made]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder))
        install_kinds(cluster)
        cluster.create(thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
        cluster.bridge_config = cluster.install_bridge_role("hooked")
        stack.enter_context(JobController(folder / "kcm", cluster.kubeconfig(), for_operators=True))
        stack.enter_context(Webhook(cluster, folder, NODES))
        cluster.operators = stack.enter_context(Operators(cluster))
        cluster.kubelets = stack.enter_context(Kubelets(cluster, stop_seconds=0.2))
        yield cluster


@pytest.fixture(scope="module")
def shared(cluster, kafka, tmp_path_factory):
    with Deployment(kafka, "workloads", tmp_path_factory.mktemp("pool")) as deployment:
        deployment.last_bridge = None
        deployment.set_policy(binding=BINDING)
        yield deployment


@pytest.fixture
def live(shared, cluster):
    """One tainted node of 4.5 CPUs: room for one workload of 3 pods, and half another."""
    if not shared.last_bridge or shared.last_bridge.process.poll() is not None:
        restart(shared, cluster).wait_to_work()
    cluster.create(node("n", "4500m", {"pool": "batch", "rack": "a"}) | {"spec": {"taints": TAINT}})
    yield shared
    cluster.request("DELETE", "/apis/batch/v1/namespaces/default/cronjobs")
    remove_workloads(cluster)
    eventually(lambda: clear(cluster) or not pods(cluster))
    eventually(lambda: not shared.ledger.pods.by_id)
    assert not shared.ledger.groups


def restart(live, cluster, dies_after=None, kubeconfig=None):
    if live.last_bridge:
        live.last_bridge.kill()
    options = (kubeconfig or cluster.bridge_config, "--node-selector=pool=batch")
    live.last_bridge = live.bridge(*options, dies_after=dies_after)
    return live.last_bridge


def submit(cluster, objects, **annotations):
    metadata = objects[-1]["metadata"]
    metadata["labels"] = {QUEUE: "research"}
    metadata["annotations"] = metadata.get("annotations", {}) | annotations
    return cluster.create(*objects)[-1]


def members(cluster, name):
    """Whether each of a workload's pods is bound, by uid."""
    return {
        raw["metadata"]["uid"]: "nodeName" in raw["spec"]
        for its_name, raw in pods(cluster).items()
        if its_name.startswith(f"{name}-")
    }


def runs(cluster, name, size, but=()):
    def all_new_and_bound():
        found = members(cluster, name)
        return sum(found.values()) == size and found.keys().isdisjoint(but) and found

    return set(eventually(all_new_and_bound, 30))


def told(cluster, made, reason):
    place = (made["metadata"]["name"], collection_path(made))
    return eventually(lambda: events(cluster, *place).get(reason), 30)


def queued_for_room(cluster, made):
    """All that can be created of it before it runs is there, and none of that is bound."""
    name = made["metadata"]["name"]

    def first_is_unschedulable():  # a pod of an earlier attempt may be collected at any time
        own = {key: raw for key, raw in pods(cluster).items() if key.startswith(f"{name}-")}
        conditions = own[min(own)]["status"].get("conditions", ()) if own else ()
        return any(each.get("reason") == "Unschedulable" for each in conditions)

    eventually(first_is_unschedulable)
    assert "in queue research" in told(cluster, made, "Queued")
    assert not any(members(cluster, name).values())


def ordinary(cluster, name, cpu, **spec):
    cluster.create(pod(name, cpu, queue="research", **spec))


def preempt_all(cluster):
    ordinary(cluster, "urgent", 4, priorityClassName="urgent")


def is_bound(cluster, name):
    return "nodeName" in pods(cluster)[name]["spec"]


def is_unmarked(cluster, made):
    return MARK not in cluster.request("GET", path_of(made))["metadata"]["labels"]


@pytest.mark.parametrize("kind", ["job", *WORKLOADS])
def test_a_workload_waits_starts_is_preempted_and_comes_back_whole(live, cluster, kind):
    build, size = WORKLOADS.get(kind, job), 3 + (kind == "rayjob")
    ordinary(cluster, "filler", 2)
    eventually(lambda: is_bound(cluster, "filler"))
    first = submit(cluster, build("a", 2))
    queued_for_room(cluster, first)
    second = submit(cluster, build("b", 2))
    queued_for_room(cluster, second)

    remove(cluster, "filler")
    old = runs(cluster, "a", size)
    assert not any(members(cluster, "b").values())
    assert "Started in queue research" in told(cluster, first, "Started")

    preempt_all(cluster)
    eventually(lambda: is_bound(cluster, "urgent"), 30)
    assert "for default/urgent" in told(cluster, first, "Preempted")
    eventually(lambda: members(cluster, "a").keys().isdisjoint(old), 30)
    queued_for_room(cluster, first)
    eventually(lambda: is_unmarked(cluster, first))
    remove(cluster, "urgent")
    runs(cluster, "a", size, but=old)
    assert not any(members(cluster, "b").values())
    assert not has_failed(cluster, first)

    cluster.request("DELETE", path_of(first), {"propagationPolicy": "Background"})
    runs(cluster, "b", size)


def test_the_guides_jobs_run_and_are_valid_in_a_cron_job(live, cluster):
    made = {path.name: yaml.safe_load(path.read_text()) for path in EXAMPLES.iterdir()}
    cluster.create(made["job.yaml"], made["gang.yaml"])
    runs(cluster, "evaluate", 1)
    runs(cluster, "train", 4)
    assert [each.title for each in live.ledger.pods.gangs.by_id.values()] == ["default/job/train"]
    for each in made.values():
        spec = {"schedule": "@daily", "jobTemplate": {"spec": each["spec"]}}
        cron_job = thing("batch/v1", "CronJob", "daily", "default", spec=spec)
        cluster.request("POST", f"{collection_path(cron_job)}?dryRun=All", cron_job)


def test_overlapping_runs_of_a_cron_job_are_a_gang_each(live, cluster):
    template = {"spec": job("nightly", 2)[0]["spec"]}
    made = thing(
        "batch/v1",
        "CronJob",
        "nightly",
        "default",
        spec={"schedule": "0 0 1 1 *", "jobTemplate": template},
    )
    made = submit(cluster, [made], **GANG)
    for count, minutes_ago in ((3, 20), (6, 10)):  # its controller starts a run that it has missed
        due = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        patch(cluster, made, {"spec": {"schedule": f"{due.minute} * * * *"}})
        before = f"{due - timedelta(minutes=5):%Y-%m-%dT%H:%M:%SZ}"
        patch(cluster, made, {"status": {"lastScheduleTime": before}}, "/status")
        eventually(lambda count=count: len(pods(cluster)) == count)
    names = sorted(pods(cluster))
    for name in names[3:]:
        waits(cluster, name, "Unschedulable")
    assert [is_bound(cluster, name) for name in names] == [True] * 3 + [False] * 3


def test_room_is_kept_for_executors_through_a_bridges_death(live, cluster):
    with cluster.kubelets.frozen():  # so the driver doesn't yet run
        submit(cluster, WORKLOADS["spark"]("a", 2))
        runs(cluster, "a", 1)
        ordinary(cluster, "eager", 2)
        waits(cluster, "eager", "Unschedulable")
        restart(live, cluster).wait_to_work()
    runs(cluster, "a", 3)
    assert not is_bound(cluster, "eager")
    eventually(lambda: live.mirrors(cluster))
    assert live.decisions("a-executor-placeholder-00001")[-2:] == [
        ("placed", "n", ""),
        ("withdrawn", "n", "handed-over"),
    ]


def test_jobs_that_wait_for_one_to_complete_hold_nothing_meanwhile(live, cluster):
    submit(cluster, jobset_depends_on("a", 4, "Complete"))
    runs(cluster, "a", 1)
    (leader,) = pods(cluster).values()
    ordinary(cluster, "filler", 3)
    eventually(lambda: is_bound(cluster, "filler"))
    patch(
        cluster,
        thing("v1", "Pod", leader["metadata"]["name"], "default"),
        {"status": {"phase": "Succeeded"}},
        "/status",
    )
    eventually(lambda: len(members(cluster, "a")) == 5)
    waits(cluster, max(name for name in pods(cluster) if "workers" in name), "Unschedulable")
    assert sum(members(cluster, "a").values()) == 1
    remove(cluster, "filler")
    runs(cluster, "a", 5)


@pytest.mark.parametrize("kind", ["pytorchjob", "rayjob"])
def test_a_bridge_may_be_killed_after_each_step(live, cluster, kind):
    made, size = submit(cluster, WORKLOADS[kind]("a", 2)), 3 + (kind == "rayjob")
    old = runs(cluster, "a", size)
    live.last_bridge.kill()
    preempt_all(cluster)
    for step in ("DisruptionTarget", '"suspend": true', '"suspend": false'):
        assert restart(live, cluster, dies_after=step).process.wait(90) == -9
    remove(cluster, "urgent")
    restart(live, cluster).wait_to_work()
    runs(cluster, "a", size, but=old)
    eventually(lambda: is_unmarked(cluster, made))
    assert not has_failed(cluster, made)


def test_what_its_owner_has_suspended_stays_so(live, cluster):
    theirs, ours = (submit(cluster, WORKLOADS["raycluster"](name, 1)) for name in "ab")
    runs(cluster, "a", 2)
    old = runs(cluster, "b", 2)
    with cluster.operators.frozen():  # so both still run when they are preempted
        patch(cluster, theirs, {"spec": {"suspend": True}})
        preempt_all(cluster)
        eventually(lambda: not is_unmarked(cluster, ours))
        restart(live, cluster).wait_to_work()
    eventually(lambda: is_bound(cluster, "urgent"))
    remove(cluster, "urgent")
    runs(cluster, "b", 2, but=old)
    assert is_suspended(cluster, theirs)
    assert not members(cluster, "a")


@pytest.fixture
def budget(live, cluster):
    """It lets all pods go, once."""
    spec = {"selector": {}, "minAvailable": 0}
    yield cluster.create(thing("policy/v1", "PodDisruptionBudget", "all", "default", spec=spec))[0]
    live.set_policy(binding=BINDING)


def wait_for_victims(live, seconds):
    """An operator has half as long to act on a suspension."""
    live.set_policy(binding=BINDING, preemption={"eviction_deadline_seconds": seconds})


def is_switched_off(cluster, made):
    """A PyTorchJob's spec, whatever its operator has done about it."""
    return cluster.request("GET", path_of(made))["spec"].get("runPolicy", {}).get("suspend")


def test_pods_that_a_suspension_leaves_are_evicted_even_by_the_next_bridge(live, cluster, budget):
    made = submit(cluster, WORKLOADS["pytorchjob"]("a", 2))
    old = runs(cluster, "a", 3)
    eventually(lambda: live.budgets == {"all": 3})
    with cluster.operators.frozen():
        began_at = time.monotonic()
        preempt_all(cluster)
        eventually(lambda: is_switched_off(cluster, made), 30)
        restart(live, cluster).wait_to_work()
        assert not terminating(cluster)
        wait_for_victims(live, time.monotonic() - began_at + 10)  # however long that took
        eventually(lambda: is_bound(cluster, "urgent"), 30)
        eventually(lambda: not members(cluster, "a"), 30)
        eventually(lambda: not is_switched_off(cluster, made), 30)
    remove(cluster, "urgent")
    runs(cluster, "a", 3, but=old)
    eventually(lambda: is_unmarked(cluster, made))
    assert not has_failed(cluster, made)


def test_an_ignored_suspension_is_undone_if_a_budget_now_keeps_the_pods(live, cluster, budget):
    made = submit(cluster, WORKLOADS["pytorchjob"]("a", 2))
    old = runs(cluster, "a", 3)
    eventually(lambda: live.budgets == {"all": 3})
    with cluster.operators.frozen():
        preempt_all(cluster)
        eventually(lambda: not is_unmarked(cluster, made))
        patch(cluster, budget, {"spec": {"minAvailable": 1}})
        wait_for_victims(live, 8)
        eventually(lambda: is_unmarked(cluster, made), 30)
    assert "would break disruption budget default/all" in live.last_bridge.said
    assert not is_switched_off(cluster, made)
    assert not terminating(cluster)
    assert runs(cluster, "a", 3) == old


def test_a_ray_job_that_suspending_would_wreck_is_evicted(live, cluster):
    made = submit(cluster, WORKLOADS["rayjob"]("a", 2, shutdownAfterJobFinishes=False))
    runs(cluster, "a", 4)
    preempt_all(cluster)
    eventually(lambda: is_bound(cluster, "urgent"), 30)
    assert not cluster.request("GET", path_of(made))["spec"].get("suspend")


@pytest.mark.parametrize("kind", ["jobset", "pytorchjob"])
def test_a_workload_that_times_out_stays_suspended_until_it_is_resumed(live, cluster, kind):
    made = submit(cluster, WORKLOADS[kind]("a", 2), **{"fairtide.io/time-limit": "3s"})
    old = runs(cluster, "a", 3)
    assert "is suspended until you set" in told(cluster, made, "TimedOut")
    eventually(lambda: not members(cluster, "a"))
    time.sleep(0.5)
    assert is_suspended(cluster, made)
    switch = {"suspend": False} if kind == "jobset" else {"runPolicy": {"suspend": False}}
    patch(
        cluster,
        made,
        {"metadata": {"annotations": {"fairtide.io/time-limit": "1h"}}, "spec": switch},
    )
    runs(cluster, "a", 3, but=old)
    assert not has_failed(cluster, made)


def test_a_kind_that_the_bridge_may_not_read_holds_up_only_its_own_pods(live, cluster):
    wanted = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    rights = [
        each for each in render_chart("blind", "webhook.enabled=false") if each["kind"] in wanted
    ]
    role = next(each for each in rights if each["kind"] == "ClusterRole")
    rules, role["rules"] = (
        role["rules"],
        [r for r in role["rules"] if "kubeflow.org" not in r["apiGroups"]],
    )
    bridge = restart(live, cluster, kubeconfig=cluster.sign_in("blind", rights)).wait_to_work()
    assert "kubeflow" not in bridge.said
    submit(cluster, WORKLOADS["pytorchjob"]("a", 1))
    submit(cluster, job("b", 1))
    runs(cluster, "b", 2)
    eventually(lambda: "a-master-0" in pods(cluster))
    assert "list and watch pytorchjobs.kubeflow.org" in waits(
        cluster, "a-master-0", "UnsupportedConstraint"
    )
    patch(cluster, role, {"rules": rules})
    runs(cluster, "a", 2)
