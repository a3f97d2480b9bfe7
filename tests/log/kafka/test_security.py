"""TLS, SASL and ACLs, on a real broker that demands them."""

import asyncio
import re
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from fairtide.audit.readers import readers_behind, views_position
from fairtide.audit.replay import replay
from fairtide.audit.trim import Drop, TrimPlan
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.orders import Standing
from fairtide.kube.policy_sender import PolicySender
from fairtide.log.contract import LogError, Message
from fairtide.log.kafka.group import Membership
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import ControlEvent, Mode, UsageEvent
from fairtide.model.policy import Policy
from fairtide.processors.replica import Replica
from fairtide.sdk import Pool
from servers import HOST, Kafka, free_ports, wait_until
from support.backups import archive, restored
from support.managed_kafka import self_signed
from support.pools import Run, eventually, foreign_pod, node

KINDS = {
    "topics": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional id": ResourceType.TRANSACTIONAL_ID,
}
MANUAL = Path(__file__).parents[3] / "docs" / "operations.md"


def documented_rights():
    """The manual's table, as (user, kind, name, right). No name means all the pool's topics."""
    section = MANUAL.read_text().partition("### Rights")[2].partition("\n#")[0]
    for role, rights, on in re.findall(r"^\| (.+) \| ([A-Z].+) \| (.+) \|$", section, re.MULTILINE):
        (kind,) = (KINDS[words] for words in KINDS if words in on)
        for name, right in product(re.findall("`(.+?)`", on) or [""], rights.split(", ")):
            operation = AclOperation[re.sub("(?<=.)(?=[A-Z])", "_", right).upper()]
            yield role.replace(" ", "_"), kind, name, operation


ACLS = list(documented_rights())
USERS = {"admin", *(user for user, *_ in ACLS)}


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    certificate = self_signed(folder)
    port, controller, internal = ports = free_ports(3)
    passwords = " ".join(f'user_{user}="{user}-secret"' for user in USERS)
    properties = {
        "listeners": f"SASL_SSL://{HOST}:{port},CONTROLLER://{HOST}:{controller},"
        f"PLAINTEXT://{HOST}:{internal}",
        "listener.security.protocol.map": (
            "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {passwords};"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
    }

    def login(user, **changed):
        client = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(certificate),
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": f"{user}-secret",
        }
        return KafkaSettings(server.brokers, "gpu", properties=client | changed)

    with Kafka(folder, properties, ports) as server:
        grant(login("admin"))
        KafkaLog(login("scheduler"), create=True).close()
        yield login


def grant(settings):
    admin = AdminClient(settings.client_config())
    allow = AclPermissionType.ALLOW
    patterns = ResourcePatternType.PREFIXED, ResourcePatternType.LITERAL
    bindings = [
        AclBinding(
            kind, settings.name(name), patterns[bool(name)], f"User:{user}", "*", right, allow
        )
        for user, kind, name, right in ACLS
    ]
    for answer in admin.create_acls(bindings).values():
        answer.result()
    any_of = ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, allow
    everything = AclBindingFilter(*any_of)
    assert wait_until(lambda: {*admin.describe_acls(everything).result()} >= {*bindings}, 30)


def test_each_role_works_with_only_its_documented_rights(login, tmp_path):
    def connect(user):
        return Pool(KafkaLog(login(user)))

    scheduler = login("scheduler")
    properties = {name.replace(".", "_"): value for name, value in scheduler.properties.items()}
    with Run(
        scheduler.brokers, "gpu", tmp_path / "run.log", debug="security,conf", **properties
    ) as run:
        with connect("policy_admin") as pool:
            pool.set_policy({"queues": {"vision": {}}})
        with connect("operator") as pool:
            pool.emit([ControlEvent(time_ms=1, mode=Mode.RUNNING)])
        with connect("bridge") as pool:
            usage = UsageEvent(time_ms=1, name="n")
            pool.emit([foreign_pod("f", on="n", cpu="1"), node("n"), usage])
        with connect("pod_producer") as pool:
            pool.emit([foreign_pod("g", on="n", cpu="1")])
        with connect("job_producer") as pool:
            uid = pool.submit_job("train", {"cpu": 1}, queue="vision")
        with connect("consumer") as pool:
            assert next(pool.rounds(0)).starts[0].uid == uid
        run.process.terminate()
        assert run.process.wait(30) == 0
    with closing(KafkaLog(login("bridge"))) as log:
        Replica(log).catch_up()
    with closing(KafkaLog(login("auditor"))) as log:
        verdict = replay(log, settle_s=5)
        written = b"".join(record.value for topic in Topic for record in log.read(topic))
    assert (verdict.verified, verdict.inputs, verdict.rejects) == (True, 7, 0)
    assert b"-secret" not in written
    assert "sasl.password" in run.said
    assert "-secret" not in run.said
    with closing(KafkaLog(login("archivist"))) as log:
        assert archive(log, tmp_path / "archive")[0]
        drop = Drop(topic=Topic.USAGE, before_offset=1, records=1, size_bytes=1)
        rounds = {"first_round": 1, "snapshot_round": 1, "snapshot_offset": 0}
        plan = TrimPlan(pool="gpu", snapshot_hash="", drops=[drop], **rounds)
        assert readers_behind(log.settings, log, plan) == []
        log.trim(Topic.USAGE, 1)
        assert log.span(Topic.USAGE) == (1, 1)
    grant(replace(login("admin"), pool="new"))
    with closing(KafkaLog(replace(scheduler, pool="new"), create=True)) as log:
        assert views_position(log.settings) is None
        assert replay(restored(tmp_path / "archive", 1, log)).links


@pytest.mark.parametrize(
    ("user", "own"), [("pod_producer", Topic.PODS), ("job_producer", Topic.JOBS), ("auditor", None)]
)
def test_a_producer_or_reader_can_write_no_other_topic(login, user, own, capfd):
    others = [topic for topic in Topic if topic not in (own, own and Topic.SCHEMAS)]
    with closing(KafkaLog(login("admin"))) as admin, closing(KafkaLog(login(user))) as log:
        before = admin.ends(others)
        for topic in others:
            with pytest.raises(LogError, match=f"^not authorised to .* fairtide.gpu.{topic} .*$"):
                log.append(topic, [Message(b"forged")])
        assert admin.ends(others) == before
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("user", "reason", "words"),
    [
        ("bridge", "NotSent", "not authorised to write topic fairtide.gpu.policy"),
        ("policy_bridge", "Pending", "has yet to read"),
    ],
)
def test_a_bridge_needs_a_right_to_send_the_policy_and_works_on_without(login, user, reason, words):
    async def send():
        with closing(EventProducer(KafkaLog(login(user)))) as producer:
            condition = await PolicySender(producer, "main").bring_about(Policy(), Standing())
            running = asyncio.create_task(producer.run())
            producer.send(node("n"))
            await asyncio.wait_for(producer.drain(down_to=0), 60)
            running.cancel()
            return condition

    condition = asyncio.run(send())
    assert condition.reason == reason
    assert words in condition.message


def test_other_denials_name_what_was_denied(login):
    with pytest.raises(LogError, match=r"not authorised to lead .* fairtide\.gpu\.scheduler"):
        KafkaLog(login("auditor")).lead()
    with (
        closing(Membership(login("auditor"), 0)) as member,
        pytest.raises(LogError, match=r"not authorised to join group fairtide\.gpu\.scheduler"),
    ):
        eventually(lambda: member.poll(0.1))
    with closing(KafkaLog(login("job_producer"))) as log:
        follower = log.follow({Topic.JOBS: 0})
        with pytest.raises(LogError, match=r"not authorised to read topic fairtide\.gpu\.jobs"):
            follower.poll(timeout_s=30)
    with closing(KafkaLog(login("scheduler"))) as log:
        writer = log.lead()
        with pytest.raises(LogError, match=r"not authorised to write topic fairtide\.gpu\.policy"):
            writer.commit({Topic.POLICY: [Message(b"forged")]})


def test_a_wrong_password_is_said_but_not_shown(login, capfd):
    with pytest.raises(LogError, match=r"^can't log in to Kafka at .*$") as caught:
        KafkaLog(login("auditor", **{"sasl.password": "Hunter2"}))
    assert "Hunter2" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_an_untrusted_certificate_is_named(login, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka.admin.PATIENCE_S", 2)
    with pytest.raises(LogError, match="certificate verify failed"):
        KafkaLog(login("auditor", **{"ssl.ca.location": "probe"}))
