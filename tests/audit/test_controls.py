"""`pause`, `resume`, and what `submit --policy` shows before it sends."""

import getpass
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from fairtide.audit.preview import preview_policy
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import ControlEvent, Mode, ObjectKind, PodEvent, SyncEvent, UsageEvent
from fairtide.model.shape import Shape
from servers import Kafka
from support.memory_log import MemoryLog
from support.pools import eventually, fairtide, send
from support.stories import Story, answer_of

NONE = {"mode": "none"}


def crowd(story, **at):
    """Queue a holds the whole node, and b waits because preemption is off."""
    node = {"cluster": at["cluster"], "bridged": True} if at else {}
    running = [story.pod(f"a{n}", queue="a", node="n1", **at) for n in range(4)]
    story.play(story.policy(preemption=NONE), story.node(**node), *running, then_s=1)
    story.play(*(story.pod(f"b{n}", queue="b", **at) for n in range(4)), then_s=1)
    return story


def preview(story, *others, **policy):
    victims = preview_policy(story.log, story.policy(**policy), others, story.now_ms)
    return [(victim.queue, victim.reason) for victim in victims]


@pytest.fixture
def story():
    return Story(MemoryLog())


def test_the_preview_names_the_pods_that_then_are_preempted(story):
    policy = crowd(story).policy(queues={"a": {}, "b": {"weight": 3}})
    foreseen = preview_policy(story.log, policy, [], story.now_ms)
    assert len(foreseen) == 3
    assert [each.uid for each in foreseen] == [
        each.uid for each in story.play(policy) if each.pending
    ]


def test_a_harmless_policy_preempts_nothing(story):
    assert preview(story, queues={"a": {}}) == []
    assert preview(crowd(story), preemption=NONE, queues={"a": {}, "b": {"weight": 3}}) == []


def test_what_would_be_preempted_anyway_is_left_out(story):
    story.play(story.node(), *(story.pod(f"a{n}", queue="a") for n in range(4)))
    send(story.log, story.pod("b0", queue="b"))  # no round has read it
    others = [story.pod(f"b{n}", queue="b") for n in (1, 2)]
    assert preview(story, *others, queues={"a": {}, "b": {}}) == []
    assert preview(story, *others, queues={"a": {}, "b": {"weight": 3}}) == [("a", "fair-share")]


def test_a_run_that_times_out_is_no_victim_of_a_policy(story):
    story.play(story.node(), story.pod("limited", limit_s=3_000), story.pod("endless"))
    strict = {"default": {"max_time_limit_hours": 0.01}}
    assert preview(story, queues=strict, reclaim={"grace_minutes": 60}) == []


def test_a_pause_or_a_rate_limit_hides_nothing(story):
    crowd(story, cluster="east")
    kinds = (ObjectKind.NODE, ObjectKind.POD)
    syncs = [story.event(SyncEvent, cluster="east", kind=kind, version=0) for kind in kinds]
    story.play(*syncs, story.event(ControlEvent, mode=Mode.PAUSED), then_s=600)
    slow = {"max_evictions_per_minute": 1}
    assert len(preview(story, preemption=slow, queues={"a": {}, "b": {"weight": 3}})) == 3


def test_a_revocation_after_its_grace_is_foreseen(story):
    usage = story.event(UsageEvent, name="n1", total={"cpu": "0"})
    story.play(story.policy(reclaim={"enabled": True}), story.node(cpu="10"), usage)
    shape = Shape(requests={"kubernetes.io/batch-cpu": "5000"})
    assert story.play(story.event(PodEvent, uid="spare", name="spare", shape=shape))
    lower = {"enabled": True, "cpu_threshold_percent": 20, "grace_minutes": 60}
    assert preview(story, reclaim=lower) == [("default", "revoked")]


@pytest.fixture
def live(kafka, pool):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        yield Story(log, time.time_ns() // 1_000_000), ["--brokers", kafka.brokers, "--pool", pool]


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text("queues: {a: {}, b: {}}")
    return tmp_path / "policy.yaml"


def test_pause_and_resume_take_effect_and_record_their_sender(live):
    story, where = live
    assert fairtide("pause", "--note", "upgrade", *where).returncode == 0
    assert story.play(story.node(), story.pod("low", "4")) == []
    control = story.scheduler.ledger.control
    assert (control.source.partition("@")[0], control.note) == (getpass.getuser(), "upgrade")
    assert answer_of("pause", "--evictions-only", *where)["mode"] == "evictions_paused"
    assert [each.uid for each in story.play()] == ["low"]
    assert story.play(story.pod("high", "4", 9)) == []
    assert fairtide("resume", *where).returncode == 0
    assert [each.kind for each in story.play()] == ["preempted", "placed"]


def test_a_policy_that_preempts_needs_yes(live, policy):
    story, where = live
    crowd(story)
    refused = fairtide("submit", "--policy", policy, *where)
    assert (refused.returncode, "--yes" in refused.stderr) == (1, True)
    assert refused.stdout.startswith("The policy would preempt 2 running pods: 2 of a.")
    assert story.log.span(Topic.POLICY).end == 1
    sent = answer_of("submit", "--policy", policy, "--yes", *where)
    assert sent["sent"] == {"policy": 1}
    preempted = [each.uid for each in story.play() if each.pending]
    assert [each["uid"] for each in sent["would_preempt"]] == preempted


def test_a_policy_goes_to_a_new_pool_without_yes(kafka, pool, policy):
    for _ in range(2):  # without topics, and then without rounds
        sent = answer_of("submit", "--policy", policy, "--brokers", kafka.brokers, "--pool", pool)
        assert (sent["sent"], sent["would_preempt"]) == ({"policy": 1}, [])


def test_an_operator_who_may_not_read_the_pool_is_told(policy, tmp_path):
    acls = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Kafka(tmp_path / "kafka", acls) as kafka:
        settings, where = KafkaSettings(kafka.brokers, "p"), ["--brokers", kafka.brokers]
        with closing(KafkaLog(settings, create=True)) as log:
            crowd(Story(log))
            admin = AdminClient(settings.client_config())
            only_another = AclBinding(
                *(ResourceType.TOPIC, settings.name("snapshots"), ResourcePatternType.LITERAL),
                *("User:scheduler", "*", AclOperation.READ, AclPermissionType.ALLOW),
            )
            admin.create_acls([only_another])[only_another].result()
            submit = ["submit", "--policy", policy, *where, "--pool", "p"]
            said = eventually(lambda: "authorised" in (r := fairtide(*submit).stderr) and r)
            assert "can't tell what the policy would preempt" in said
            assert "topic fairtide.p.snapshots" in said
            assert log.span(Topic.POLICY).end == 1
            assert answer_of(*submit, "--yes")["would_preempt"] is None
            assert log.span(Topic.POLICY).end == 2
