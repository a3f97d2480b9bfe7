"""Two releases in one cluster, an upgrade, and a release whose pool has come back empty."""

import json

from fairtide.log.topics import Topic
from support.command import in_process
from support.kube import LEASES, Deployment, bound, node, pod, terminating, thing
from support.pools import eventually


def test_a_second_pool_stops_unless_it_has_a_name_of_its_own(
    deployment, cluster, kafka, pool, tmp_path
):
    first = deployment.bridge(cluster.bridge_config, "--node-selector=of=first").wait_to_work()
    (tmp_path / "second").mkdir()
    with Deployment(kafka, f"{pool}-2", tmp_path / "second") as second:
        rival = second.bridge(cluster.bridge_config)
        assert rival.process.wait(60) == 2
        assert (
            "fairtide: the scheduler name 'fairtide' is in use in this cluster by the bridge "
            f"'main' of pool '{pool}'"
        ) in rival.said
        assert not second.ledger.versions.syncs

        kubeconfig = cluster.install_bridge_role("second", "bridge.schedulerName=other")
        second.bridge(kubeconfig, "--scheduler-name=other", "--node-selector=of=second")
        cluster.create(*(node(name, labels={"of": name}) for name in ("first", "second")))
        cluster.create(pod("usual"), pod("named", schedulerName="other"))
        eventually(lambda: bound(cluster) == {"usual": "first", "named": "second"})
        assert (deployment.decisions("named"), second.decisions("usual")) == ([], [])

        first.kill()  # once its lease has lapsed, the name is free
        lapsed = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        cluster.request("PATCH", f"{LEASES}/fairtide-fairtide", lapsed)
        second.bridge(cluster.bridge_config, cluster="renamed").wait_to_work()


def test_nothing_is_evicted_until_the_pool_has_its_policy(deployment, cluster):
    cluster.create(node("n"), pod("victim", 4, nodeName="n"))
    bridge = deployment.bridge(cluster.bridge_config, "--require-policy").wait_to_work()
    cluster.create(pod("claimant", 4, priorityClassName="urgent"))
    bridge.wait_to_say("can't evict: the pool had been sent no policy")
    bridge.kill()
    deployment.catch_up(Topic.PODS)

    def victim_is(state):
        return any(each.state == state for each in deployment.ledger.pods.by_id.values())

    # A preemption under the default policy is still owed when the real one arrives.
    eventually(lambda: victim_is("preempted"))
    deployment.set_policy(preemption={"mode": "none"})
    deployment.bridge(cluster.bridge_config, "--require-policy").wait_to_work()
    eventually(lambda: not victim_is("preempted"))
    assert not terminating(cluster)
    deployment.set_policy()
    eventually(lambda: terminating(cluster) == {"victim"})


def test_what_an_old_leader_could_not_read_is_kept_for_the_new_one(
    old_release, cluster, kafka, pool, tmp_path
):
    budget = thing("policy/v1", "PodDisruptionBudget", "db", "default", spec={"minAvailable": 1})
    limit = {"fairtide.io/time-limit": "1h"}
    early = [pod("limited", annotations=limit), pod("deadline", activeDeadlineSeconds=600)]
    cluster.create(node("n"), budget, *early, pod("large", 8, annotations=limit))
    with Deployment(kafka, pool, tmp_path, old_release.program) as live:
        live.set_policy()  # so that a round shows which release leads
        bridge = live.bridge(cluster.bridge_config).wait_to_work()
        eventually(lambda: bound(cluster) == {"limited": "n", "deadline": "n"})
        assert len(live.decisions("limited")) == 1  # and nothing was rejected
        assert not live.budgets
        live.leader.process.terminate()
        live.leader.process.wait()
        live.scheduler()
        bridge.wait_to_say("in step", times=2)
        cluster.create(node("m", 8))
        eventually(lambda: bound(cluster) == {"limited": "n", "deadline": "n", "large": "m"})
        assert live.budgets == {"db": 0}
        assert ("main", "budget") in live.ledger.versions.syncs
        limits = {
            each.event.name: each.time_limit_seconds for each in live.ledger.pods.by_id.values()
        }
        assert limits == {"limited": 0, "deadline": 0, "large": 3_600}


def test_plan_reads_the_pods_of_the_name_that_it_is_given(tmp_path):
    items = [node("n"), pod("usual"), pod("named", schedulerName="other")]
    (tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": items}))
    planned = in_process("plan", tmp_path / "all.json", "--scheduler-name=other")
    assert "default/named" in planned.stdout
    assert "`schedulerName: other`, left to another scheduler: default/usual" in planned.stderr
