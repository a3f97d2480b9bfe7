"""Preempted and timed-out Jobs, under the real controllers of Jobs and of disruption budgets."""

import time
from pathlib import Path

import pytest
import yaml

from control_plane import JobController
from fairtide.model.events import Mode
from support.kube import (
    PODS,
    Deployment,
    audit,
    bound,
    clear,
    condition,
    events,
    node,
    patch,
    pod,
    pods,
    remove,
    set_phase,
    succeeds,
    terminating,
    thing,
    timestamp,
    waits,
)
from support.pools import eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "kubernetes"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
CRON_JOBS = "/apis/batch/v1/namespaces/default/cronjobs"
LIMIT = "fairtide.io/time-limit"
MARK = "fairtide.io/suspended-by"
FINALIZER = "batch.kubernetes.io/job-tracking"


@pytest.fixture(scope="module")
def controller(control_planes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("controllers")
    with JobController(folder, control_planes[0].kubeconfig()) as started:
        yield started


@pytest.fixture(scope="module")
def shared(control_planes, controller, kafka, tmp_path_factory):
    with Deployment(kafka, "jobs", tmp_path_factory.mktemp("jobs")) as deployment:
        deployment.last_bridge = None
        yield deployment


@pytest.fixture
def live(shared, cluster):
    shared.set_policy(binding={"backoff_seconds": 0.05, "max_backoff_seconds": 0.2})
    if not shared.last_bridge or shared.last_bridge.process.poll() is not None:
        restart(shared, cluster).wait_to_work()
    eventually(lambda: shared.mirrors(cluster))
    yield shared
    for each in (CRON_JOBS, JOBS):
        cluster.request("DELETE", each, {"propagationPolicy": "Background"})
    eventually(lambda: clear(cluster) or not pods(cluster))


def restart(live, cluster, dies_after=None):
    if live.last_bridge:
        live.last_bridge.kill()
    live.last_bridge = live.bridge(cluster.bridge_config, dies_after=dies_after)
    return live.last_bridge


def job(size, name="train", *, gang=True, indexed=True, owner=None, **spec):
    annotations = {"fairtide.io/gang": name, "fairtide.io/gang-size": str(size)}
    template = {
        "metadata": {"labels": {"app": "train"}, "annotations": annotations if gang else {}},
        "spec": pod(name, restartPolicy="Never")["spec"],
    }
    spec |= {"completions": size, "parallelism": size, "backoffLimit": 0, "template": template}
    spec["completionMode"] = "Indexed" if indexed else "NonIndexed"
    made = thing("batch/v1", "Job", name, "default", spec=spec)
    if owner:
        api_version, _, kind = owner.rpartition("/")
        reference = {"apiVersion": api_version, "kind": kind, "name": "top", "uid": "1"}
        made["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return made


def read(cluster, name="train"):
    return cluster.request("GET", f"{JOBS}/{name}")


def is_suspended(cluster, name="train"):
    return read(cluster, name)["spec"]["suspend"]


def counted(cluster, name="train"):
    """Successes and failures, with those that are still being counted."""
    status = read(cluster, name)["status"]
    uncounted = status.get("uncountedTerminatedPods", {})
    return tuple(status.get(k, 0) + len(uncounted.get(k, ())) for k in ("succeeded", "failed"))


def start(live, cluster, count, *made):
    """Returns the names of the pods that then run."""
    cluster.create(*made)
    names = set(eventually(lambda: len(found := bound(cluster)) == count and found))
    for name in names:
        set_phase(cluster, name, "Running")
    known = live.ledger.pods.by_id.values
    eventually(lambda: live.ledger and sum(p.event.phase == "running" for p in known()) == count)
    return names


def exit_with(cluster, code, names):
    """As a kubelet does: it reports a pod's end, and then removes it."""
    state = {"terminated": {"exitCode": code, "finishedAt": timestamp()}}
    container = {"name": "main", "image": "none", "imageID": "", "ready": False, "state": state}
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
    for name in names:
        cluster.request("PATCH", f"{PODS}/{name}/status", {"status": status})


def stop(cluster, names, code=0):
    eventually(lambda: terminating(cluster) == names)
    exit_with(cluster, code, names)
    remove(cluster, *names)


def urgent(cpu, name="urgent"):
    return pod(name, cpu, priorityClassName="urgent")


def add_younger_pod(cluster):
    time.sleep(1)  # creation times are in whole seconds
    cluster.create(pod("a-younger"))


def runs_again(cluster, old, count=None):
    """Returns the Job's new pods, which alone hold room."""
    new = set(eventually(lambda: len(found := bound(cluster)) >= (count or len(old)) and found, 30))
    assert all(name.startswith("train") for name in new - old)
    assert counted(cluster) == (0, 0)
    eventually(lambda: MARK not in read(cluster)["metadata"]["labels"])
    return new


def budget(live, cluster, **spec):
    selector = {"matchLabels": {"app": "train"}}
    made = thing("policy/v1", "PodDisruptionBudget", "train", "default")
    cluster.create(made | {"spec": {"selector": selector, **spec}})
    eventually(lambda: budget_status(cluster).get("disruptionsAllowed"))
    eventually(lambda: live.budgets.get("train"))


def budget_status(cluster):
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/train"
    return cluster.request("GET", path)["status"]


FAILS_BUT_FOR_DISRUPTIONS = {
    "rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
    ]
}


@pytest.mark.parametrize(
    ("made", "code"),
    [
        pytest.param(job(6), 0, id="gang"),
        pytest.param(job(1, gang=False, indexed=False), 0, id="one-pod"),
        pytest.param(job(6, indexed=False, owner="batch/v1/CronJob"), 143, id="failing-cron-run"),
        pytest.param(job(2, podFailurePolicy=FAILS_BUT_FOR_DISRUPTIONS), 143, id="failure-policy"),
    ],
)
def test_a_preempted_job_counts_nothing_and_returns_ahead_of_younger_pods(
    live, cluster, controller, made, code
):
    size = made["spec"]["parallelism"]
    old = start(live, cluster, size, node("n", cpu=size), made)
    add_younger_pod(cluster)
    cluster.create(urgent(size))
    eventually(lambda: terminating(cluster) == old)
    assert "for default/urgent" in eventually(lambda: events(cluster, min(old)).get("Preempted"))
    exit_with(cluster, code, sorted(old)[1:])
    eventually(lambda: read(cluster)["status"].get("terminating") == 1)  # it has seen how they end
    assert is_suspended(cluster)
    with controller.frozen():  # so the room comes free before the new pods are there
        stop(cluster, old, code)
        eventually(lambda: "urgent" in bound(cluster))
        remove(cluster, "urgent")
        time.sleep(0.5)
    new = runs_again(cluster, old)
    assert not new & old
    exit_with(cluster, 0, new)
    eventually(lambda: "completionTime" in read(cluster)["status"])
    assert counted(cluster) == (size, 0)


@pytest.mark.parametrize("size", [6, 1])
def test_a_bridge_may_be_killed_after_each_step(live, cluster, size):
    old = start(live, cluster, size, node("n", cpu=size), job(size))
    budget(live, cluster, minAvailable=0)
    add_younger_pod(cluster)
    live.last_bridge.kill()
    cluster.create(urgent(size))
    for step in ("disruptedPods", "DisruptionTarget", '"suspend": true'):
        assert restart(live, cluster, dies_after=step).process.wait(90) == -9
    eventually(lambda: terminating(cluster) == old)
    restart(live, cluster).wait_to_work().kill()
    assert is_suspended(cluster)
    stop(cluster, old)
    remove(cluster, "urgent")  # the room comes free while no bridge works
    for step in ("startTime", '"suspend": false'):
        assert restart(live, cluster, dies_after=step).process.wait(90) == -9
    restart(live, cluster).wait_to_work()
    runs_again(cluster, old)


def test_room_that_came_free_while_no_bridge_worked_is_the_jobs(live, cluster, controller):
    old = start(live, cluster, 2, node("n", cpu=2), job(2))
    add_younger_pod(cluster)
    cluster.create(urgent(2))
    eventually(lambda: terminating(cluster) == old)
    live.last_bridge.kill()
    stop(cluster, old)
    remove(cluster, "urgent")
    with controller.frozen():
        assert restart(live, cluster, dies_after='"suspend": false').process.wait(90) == -9
        restart(live, cluster).wait_to_say("listing")
        time.sleep(1)
    runs_again(cluster, old)


def test_what_its_owner_suspended_stays_so(live, cluster, controller):
    jobs = [job(1, name) for name in ("before", "meanwhile", "train")]
    old = start(live, cluster, 3, node("n", cpu=3), *jobs)
    with controller.frozen():
        patch(cluster, jobs[0], {"spec": {"suspend": True}})
        cluster.create(urgent(3))
        eventually(lambda: is_suspended(cluster, "meanwhile") and is_suspended(cluster))
        live.last_bridge.kill()
        for suspend in (False, True):
            patch(cluster, jobs[1], {"spec": {"suspend": suspend}})
        patch(cluster, jobs[2], {"spec": {"activeDeadlineSeconds": 999}})  # no word on suspending
    stop(cluster, old)
    restart(live, cluster).wait_to_work()
    eventually(lambda: MARK not in read(cluster, "meanwhile")["metadata"]["labels"])
    eventually(lambda: not is_suspended(cluster))
    assert is_suspended(cluster, "before")
    assert is_suspended(cluster, "meanwhile")
    assert counted(cluster, "before") == (0, 0)


def test_a_pod_that_never_goes_holds_its_job_up_only_until_the_deadline(live, cluster):
    live.set_policy(preemption={"eviction_deadline_seconds": 1})
    made = job(1, gang=False)
    made["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    old = start(live, cluster, 1, node("dead", cpu=1), made)
    cluster.create(urgent(1))
    eventually(lambda: terminating(cluster) == old)
    eventually(lambda: pods(cluster).keys() - old - {"urgent"})
    assert (terminating(cluster), counted(cluster)) == (old, (0, 0))


@pytest.mark.parametrize(("code", "cpu"), [(0, 3), (143, 1)], ids=["others-run", "others-wait"])
def test_a_job_that_loses_only_some_pods_counts_none_of_them(live, cluster, code, cpu):
    old = start(live, cluster, cpu, node("n", cpu=cpu), job(3, gang=False))
    others = set(eventually(lambda: len(found := pods(cluster)) == 3 and found))
    add_younger_pod(cluster)
    cluster.create(urgent(1))
    (victim,) = eventually(lambda: terminating(cluster))
    assert condition(cluster, victim, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    eventually(lambda: len(pods(cluster)) == 6)  # with its replacement
    stop(cluster, {victim}, code)
    eventually(lambda: "urgent" in bound(cluster))
    remove(cluster, "urgent")
    runs_again(cluster, old)
    assert pods(cluster).keys() >= others - {victim}


def test_a_pod_that_is_kept_after_all_is_counted_again(live, cluster):
    old = start(live, cluster, 2, node("n", cpu=2), job(2, gang=False))
    mortal = restart(live, cluster, dies_after="untracked-for").wait_to_work()
    cluster.create(urgent(1))
    assert mortal.process.wait(90) == -9

    def tracked():
        return sum(FINALIZER in p["metadata"].get("finalizers", ()) for p in pods(cluster).values())

    assert tracked() == 1
    remove(cluster, "urgent")
    restart(live, cluster)
    eventually(lambda: tracked() == 2)
    assert not any(condition(cluster, name, "DisruptionTarget") for name in old)
    exit_with(cluster, 0, old)
    eventually(lambda: counted(cluster) == (2, 0))


def test_peers_that_exit_when_the_first_is_evicted_are_not_counted(live, cluster):
    made = job(3, podFailurePolicy=FAILS_BUT_FOR_DISRUPTIONS)
    made["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "any"}
    old = start(live, cluster, 3, node("n", cpu=3), made)
    mortal = restart(live, cluster, dies_after="/eviction").wait_to_work()
    cluster.create(urgent(3))
    assert mortal.process.wait(90) == -9
    (first,) = terminating(cluster)
    exit_with(cluster, 1, old - {first})
    restart(live, cluster).wait_to_work()
    stop(cluster, {first}, 143)
    eventually(lambda: "urgent" in bound(cluster))
    eventually(lambda: len(pods(cluster).keys() - old) == 4 or any(counted(cluster)))
    assert counted(cluster) == (0, 0)
    assert not read(cluster)["status"].get("conditions")
    assert not any(
        each["metadata"].get("finalizers") for each in map(pods(cluster).get, old - {first})
    )


def test_a_refusal_midway_has_the_remaining_pods_counted_again(live, cluster):
    api = "admissionregistration.k8s.io/v1"
    made = job(3)
    made["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "any"}
    old = start(live, cluster, 3, node("n", cpu=3), made, pod("probe", 99))
    first = min(old, key=lambda name: pods(cluster)[name]["metadata"]["uid"])
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    allowed = f"request.name == '{first}' || (request.dryRun && request.name != 'probe')"
    rules = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/eviction"]}]},
        "validations": [{"expression": allowed}],
    }
    enforced = {"policyName": "midway", "validationActions": ["Deny"]}
    cluster.create(
        thing(api, "ValidatingAdmissionPolicy", "midway", spec=rules),
        thing(api, "ValidatingAdmissionPolicyBinding", "midway", spec=enforced),
    )
    try:
        probe = thing("policy/v1", "Eviction", "probe")
        eventually(
            lambda: not succeeds(cluster, "POST", f"{PODS}/probe/eviction?dryRun=All", probe)
        )
        cluster.create(urgent(3, "refused"))
        eventually(lambda: "victims-stayed" in [each[2] for each in live.decisions("refused")])
        remove(cluster, "refused")
        assert terminating(cluster) == {first}
        for name in old - {first}:
            eventually(lambda name=name: pods(cluster)[name]["metadata"].get("finalizers"))
            assert not condition(cluster, name, "DisruptionTarget")
    finally:
        cluster.request("DELETE", f"/apis/{api}/validatingadmissionpolicybindings/midway")
    eventually(lambda: succeeds(cluster, "POST", f"{PODS}/probe/eviction?dryRun=All", probe))


def test_the_last_pod_of_a_job_that_would_replace_none_is_kept(live, cluster):
    made = job(3, gang=False, indexed=False)
    del made["spec"]["completions"]
    done, *workers = start(live, cluster, 3, node("n", cpu=3), made)
    exit_with(cluster, 0, [done])
    cluster.create(urgent(3, "too-large"))
    eventually(lambda: "victims-stayed" in [each[2] for each in live.decisions("too-large")])
    assert not terminating(cluster)
    remove(cluster, "too-large")
    cluster.create(urgent(2, "smaller"))
    (victim,) = eventually(lambda: terminating(cluster))
    stop(cluster, {victim})
    eventually(lambda: "smaller" in bound(cluster))
    assert "completionTime" not in read(cluster)["status"]
    exit_with(cluster, 0, set(workers) - {victim})
    eventually(lambda: "completionTime" in read(cluster)["status"])
    assert counted(cluster) == (2, 0)


def test_a_job_of_another_controller_is_only_evicted(live, cluster):
    made = job(1, owner="argoproj.io/v1alpha1/Workflow")
    old = start(live, cluster, 1, node("n", cpu=1), made)
    cluster.create(urgent(1))
    eventually(lambda: terminating(cluster) == old)
    eventually(lambda: counted(cluster) == (0, 1))  # which is how its owner learns of it
    assert read(cluster)["metadata"]["generation"] == 1


def test_a_job_that_may_not_be_suspended_is_evicted_and_counts_nothing(live, cluster):
    api = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    rules = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["jobs"]}]},
        "validations": [{"expression": "object.metadata.name != 'train-on'"}],
    }
    enforced = {"policyName": "running", "validationActions": ["Deny"]}
    cluster.create(
        thing(api, "ValidatingAdmissionPolicy", "running", spec=rules),
        thing(api, "ValidatingAdmissionPolicyBinding", "running", spec=enforced),
    )
    queued = job(1, "train")
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "any"}
    old = start(live, cluster, 2, node("n", cpu=2), job(1, "train-on"), queued)
    change = {"spec": {"suspend": True}}
    eventually(lambda: not succeeds(cluster, "PATCH", f"{JOBS}/train-on?dryRun=All", change))
    cluster.create(urgent(2))
    stop(cluster, old)
    remove(cluster, "urgent")
    runs_again(cluster, old)
    assert counted(cluster, "train-on") == (0, 0)
    assert [read(cluster, n)["metadata"]["generation"] for n in ("train", "train-on")] == [1, 1]
    cluster.request("DELETE", f"/apis/{api}/validatingadmissionpolicybindings/running")


def test_a_released_gang_is_suspended_as_one(live, cluster):
    live.set_policy(gangs={"repair_timeout_seconds": 1})
    ignoring = {"rules": FAILS_BUT_FOR_DISRUPTIONS["rules"][:1]}
    old = start(live, cluster, 3, node("n", cpu=3), job(3, podFailurePolicy=ignoring))
    drained = min(old)  # under that policy, it isn't replaced while it terminates
    cluster.request("POST", f"{PODS}/{drained}/eviction", thing("policy/v1", "Eviction", drained))
    eventually(lambda: terminating(cluster) == old)
    assert live.decisions(max(old))[-1] == ("preempted", "n", "gang-released")
    assert is_suspended(cluster)
    exit_with(cluster, 143, [drained])
    exit_with(cluster, 0, old - {drained})
    eventually(lambda: read(cluster)["status"]["terminating"] == 0 and not is_suspended(cluster))
    assert counted(cluster) == (0, 0)


def lose_for_good(cluster, name):
    """Its Job counts nothing, and makes a replacement that can't be placed."""
    before = pods(cluster).keys()
    patch(cluster, node("n"), {"spec": {"unschedulable": True}})
    cluster.request("PATCH", f"{PODS}/{name}", {"metadata": {"finalizers": None}})
    remove(cluster, name)
    waits(cluster, *eventually(lambda: pods(cluster).keys() - before), "Unschedulable")


@pytest.mark.parametrize("whole", [True, False], ids=["suspended", "evicted"])
def test_releasing_a_gang_reads_its_job_a_few_times_only(live, cluster, controller, whole):
    lost, *others = start(live, cluster, 20, node("n", cpu=20), job(20))
    if not whole:
        lose_for_good(cluster, lost)
    before = len(audit(cluster, "live"))
    with controller.frozen():  # so the pods outlast a suspension
        remove(cluster, lost)
        live.set_policy(gangs={"repair_timeout_seconds": 1})
        eventually(lambda: is_suspended(cluster) if whole else terminating(cluster) == set(others))
        time.sleep(0.5)
    assert is_suspended(cluster) == whole
    assert audit(cluster, "live")[before:].count(("get", f"{JOBS}/train")) < 10


def test_a_budget_keeps_only_some_of_a_released_gang(live, cluster):
    lost, *others = start(live, cluster, 4, node("n", cpu=4), job(4))
    lose_for_good(cluster, lost)
    budget(live, cluster, minAvailable=1)
    live.set_policy(gangs={"repair_timeout_seconds": 1})
    eventually(lambda: len(terminating(cluster)) == 2, 30)
    (kept,) = set(others) - terminating(cluster)
    eventually(lambda: any(each.immune_until_ms for each in live.ledger.pods.by_id.values()), 30)
    assert FINALIZER in pods(cluster)[kept]["metadata"]["finalizers"]


def test_a_revoked_job_counts_nothing(live, cluster):
    live.set_policy(reclaim={"enabled": True, "grace_minutes": 0})
    made = yaml.safe_load((EXAMPLES / "revocable.yaml").read_text())
    made["metadata"]["name"] = "train"

    def measured(cpu):
        usage = {"resources": {"cpu": cpu, "memory": "1Gi"}}
        status = {"updateTime": timestamp(), "nodeMetric": {"systemUsage": usage}}
        return thing("slo.koordinator.sh/v1alpha1", "NodeMetric", "n", status=status)

    old = start(live, cluster, 1, node("n", cpu=10), measured("1"), made)
    patch(cluster, measured("9"), measured("9"))
    eventually(lambda: terminating(cluster) == old)
    assert "Unconfined" not in eventually(lambda: "Preempted" in (e := events(cluster, *old)) and e)
    stop(cluster, old)
    eventually(lambda: pods(cluster))
    assert counted(cluster) == (0, 0)


def test_suspending_spends_a_budget_as_evicting_does(live, cluster, controller):
    jobs = [job(1, name, gang=False) for name in ("one", "two")]
    start(live, cluster, 2, node("a", cpu=1), node("b", cpu=1), *jobs)
    budget(live, cluster, minAvailable=1)
    with controller.frozen():  # so nothing but the bridge updates the budget
        cluster.create(urgent(1, "first"))
        waits(cluster, "first", "AwaitingVictims")
        eventually(lambda: live.budgets == {"train": 0})
        live.misjudge_budgets()
        cluster.create(urgent(1, "second"))
        eventually(lambda: "victims-stayed" in [each[2] for each in live.decisions("second")])
        assert sorted(is_suspended(cluster, name) for name in ("one", "two")) == [False, True]
    eventually(lambda: terminating(cluster) and not budget_status(cluster).get("disruptedPods"))
    assert len(terminating(cluster)) == 1


def limited(made, limit):
    made["metadata"]["annotations"] = {LIMIT: limit}
    return made


def resume(cluster, limit):
    change = {"metadata": {"annotations": {LIMIT: limit}}, "spec": {"suspend": False}}
    cluster.request("PATCH", f"{JOBS}/train", change)


def time_limits(live):
    return [each.time_limit_seconds for each in live.ledger.pods.by_id.values()]


def test_a_job_past_its_limit_stays_suspended_until_its_owner_resumes_it(live, cluster):
    guard = {"selector": {"matchLabels": {"app": "train"}}, "minAvailable": 2}
    cluster.create(thing("policy/v1", "PodDisruptionBudget", "train", "default", spec=guard))
    made = limited(job(2, podFailurePolicy=FAILS_BUT_FOR_DISRUPTIONS), "3s")
    old = start(live, cluster, 2, node("n", cpu=2), made)
    assert "limit of 3s" in eventually(lambda: events(cluster, min(old)).get("TimedOut"))
    assert "until you set spec.suspend to false" in events(cluster, "train", JOBS)["TimedOut"]
    stop(cluster, old, 143)
    cluster.create(pod("next", 2))
    eventually(lambda: bound(cluster) == {"next": "n"})
    remove(cluster, "next")
    eventually(lambda: "startTime" not in read(cluster)["status"])
    assert is_suspended(cluster)
    resume(cluster, "1h")
    new = runs_again(cluster, old)
    eventually(lambda: time_limits(live) == [3_600] * 2)
    exit_with(cluster, 0, new)
    eventually(lambda: "completionTime" in read(cluster)["status"])


def test_a_bridge_may_be_killed_after_each_step_of_a_timeout(live, cluster):
    live.control(Mode.EVICTIONS_PAUSED)
    old = start(live, cluster, 2, node("n", cpu=2), limited(job(2, gang=False), "1s"))
    live.last_bridge.kill()
    live.control(Mode.RUNNING)
    for step in ("DisruptionTarget", '"kind": "Job"', "last-timeout"):
        assert restart(live, cluster, dies_after=step).process.wait(90) == -9
    stop(cluster, old)
    assert "TimedOut" in events(cluster, "train", JOBS)
    resume(cluster, "1s")  # its new pods are like the old, and the ledger has had no answer
    eventually(lambda: len(pods(cluster)) == 2)
    restart(live, cluster).wait_to_work()
    runs_again(cluster, old)


def test_a_pod_that_succeeds_before_it_is_stopped_holds_up_no_other(live, cluster):
    made = limited(job(1, gang=False), "1s")
    made["spec"]["completions"] = 2
    live.control(Mode.EVICTIONS_PAUSED)
    old = start(live, cluster, 1, node("n", cpu=1), made)
    live.last_bridge.kill()
    live.control(Mode.RUNNING)
    eventually(lambda: ("preempted", "n", "timed-out") in live.decisions(*old))
    exit_with(cluster, 0, old)
    eventually(lambda: len(pods(cluster)) == 2)
    restart(live, cluster)
    eventually(lambda: len(bound(cluster)) == 2)


def cron_run(cluster, concurrency):
    """A CronJob and its run of one second. Its controller starts at most one run a minute."""
    made = job(1, gang=False, owner="batch/v1/CronJob")
    spec = {"schedule": "@every 1s", "suspend": True, "concurrencyPolicy": concurrency}
    spec["jobTemplate"] = {"spec": made["spec"]}
    (cron_job,) = cluster.create(thing("batch/v1", "CronJob", "top", "default", spec=spec))
    made["metadata"]["ownerReferences"][0]["uid"] = cron_job["metadata"]["uid"]
    made["metadata"]["labels"] = {"kueue.x-k8s.io/max-exec-time-seconds": "1"}
    _, run = cluster.create(node("n", cpu=1), made)
    active = {key: run["metadata"][key] for key in ("namespace", "name", "uid")}
    patch(cluster, cron_job, {"status": {"active": [active]}}, "/status")
    return cron_job


@pytest.mark.parametrize("concurrency", ["Allow", "Forbid"])
def test_a_cron_job_goes_on_after_a_run_times_out(live, cluster, concurrency):
    cron_job = cron_run(cluster, concurrency)
    old = eventually(lambda: terminating(cluster))
    assert "limit of 1s" in events(cluster, "train", JOBS)["TimedOut"]
    assert is_suspended(cluster) == (concurrency == "Allow")
    stop(cluster, old, 143)
    patch(cluster, cron_job, {"spec": {"suspend": False}})
    eventually(lambda: any(name.startswith("top-") for name in bound(cluster)))


def test_a_run_that_times_out_while_it_is_preempted_holds_up_no_other(live, cluster, controller):
    live.control(Mode.EVICTIONS_PAUSED)
    cron_run(cluster, "Forbid")
    old = set(eventually(lambda: bound(cluster)))
    with controller.frozen():
        preempted = {"metadata": {"labels": {MARK: "fairtide"}}, "spec": {"suspend": True}}
        cluster.request("PATCH", f"{JOBS}/train?fieldManager=fairtide-bridge", preempted)
        restart(live, cluster).wait_to_work()
        live.control(Mode.RUNNING)
        eventually(lambda: "annotations" in read(cluster)["metadata"])
    stop(cluster, old, 143)

    def has_failed():
        """Its controller may not record the start that the deadline needs until a pod is ready."""
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        for name in pods(cluster):
            succeeds(cluster, "PATCH", f"{PODS}/{name}/status", ready)
        return "DeadlineExceeded" in str(read(cluster)["status"])

    eventually(has_failed)
