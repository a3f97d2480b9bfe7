"""On a broker with ACLs, and exactly the manual's rights, a team reaches only its own work."""

import json
import re
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

import fairtide
from fairtide.log.codec import encode
from fairtide.log.contract import LogError, Message
from fairtide.log.kafka.group import Membership
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.side_topics import FEED, team_topic
from fairtide.log.topics import Topic
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from servers import HOST, Kafka, free_ports
from support import pools
from support.command import in_process
from support.daemons import Daemons
from support.gateway import end, job
from support.pools import eventually

TEAMS = ("red", "red-2")
KINDS = {
    "topics": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional id": ResourceType.TRANSACTIONAL_ID,
}
POD = """
apiVersion: v1
kind: Pod
metadata: {name: mine}
spec: {schedulerName: fairtide, containers: [{name: c}]}
"""


def documented_rights():
    manual = (Path(__file__).parents[2] / "docs" / "gateway.md").read_text()
    section = manual.partition("### Rights")[2].partition("\n#")[0]
    for role, rights, on in re.findall(
        r"^\| (\w+) \| ([A-Z].+) \| (.+) \|$", section, re.MULTILINE
    ):
        (kind,) = (KINDS[words] for words in KINDS if words in on)
        users, names = TEAMS if role == "team" else [role], re.findall("`(.+?)`", on) or [""]
        for user, name, right in product(users, names, rights.split(", ")):
            pattern = ResourcePatternType.LITERAL if name else ResourcePatternType.PREFIXED
            operation = AclOperation[re.sub("(?<=.)(?=[A-Z])", "_", right).upper()]
            resource = kind, f"fairtide.gpu.{name.replace('QUEUE', user)}", pattern
            yield AclBinding(*resource, f"User:{user}", "*", operation, AclPermissionType.ALLOW)


def login(user):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": f"{user}-secret",
    }


@pytest.fixture
def brokers(tmp_path):
    port, controller, internal = ports = free_ports(3)
    passwords = " ".join(f'user_{user}="{user}-secret"' for user in ("admin", "gateway", *TEAMS))
    properties = {
        "listeners": f"SASL_PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller},"
        f"PLAINTEXT://{HOST}:{internal}",
        "listener.security.protocol.map": (
            "SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {passwords};"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
    }
    with Kafka(tmp_path / "kafka", properties, ports) as server:
        admin = AdminClient(settings_of(server.brokers, "admin").client_config())
        bindings = list(documented_rights())
        for answer in admin.create_acls(bindings).values():
            answer.result()
        any_resource = ResourceType.ANY, None, ResourcePatternType.ANY
        everything = AclBindingFilter(
            *any_resource, None, None, AclOperation.ANY, AclPermissionType.ANY
        )
        eventually(lambda: len(admin.describe_acls(everything).result()) == len(bindings))
        yield server.brokers


def settings_of(brokers, user):
    return KafkaSettings(brokers, "gpu", properties=login(user))


def test_a_team_cannot_submit_to_bill_or_end_anothers_work_by_any_topic(brokers, tmp_path):
    def config(user):
        path = tmp_path / f"{user}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in login(user).items()))
        return path

    def connect(team):
        return fairtide.connect(brokers, "gpu", team=team, kafka_config=config(team))

    def schedule_until(condition):
        return eventually(lambda: daemons.check() or (scheduler.step(0.1), condition())[1])

    own = settings_of(brokers, "red")
    admin = AdminClient(settings_of(brokers, "admin").client_config())
    with (
        closing(KafkaLog(settings_of(brokers, "admin"), create=True)) as log,
        closing(Scheduler(log)) as scheduler,
        closing(Daemons(brokers, "gpu", tmp_path)) as daemons,
    ):
        trusted, sections = fairtide.Pool(log), {team: {} for team in TEAMS}
        trusted.set_policy({"queues": sections, "teams": sections})
        trusted.add_node("n", {"cpu": 8})
        trusted.submit_job("trusted", {"cpu": 1}, queue="red-2", uid="train")
        daemons.start("gateway", "--kafka-config", config("gateway"))
        schedule_until(lambda: own.name("submit.red-2") in admin.list_topics(timeout=30).topics)
        with connect("red-2") as victim:
            victim.submit_job("train", {"cpu": 1}, uid="train")
            assert victim.confirm() == []
            (placed,) = schedule_until(lambda: list(victim.feed(follow=False)))

        # Every topic but its own refuses it, and so do the gateway's group and transactional id.
        names = [name for name in admin.list_topics(timeout=30).topics if name.startswith("fair")]
        others = [
            name.removeprefix(own.name("")) for name in names if name != own.name("submit.red")
        ]
        assert set(others) == {*Topic, "feed", "gateway", "submit.red-2"}
        with closing(KafkaLog(own, home=FEED)) as reds:
            for topic in others:
                with pytest.raises(LogError, match=r"^not authorised to"):
                    reds.append(topic, [Message(json.dumps(end("train")).encode())])
            theirs = "fairtide:red-2:train"
            answer = {"kind": "outcome", "decision": placed.decision.id, "outcome": "failed"}
            refused = [job("j", queue="red-2"), end(theirs), job(theirs), answer | {"uid": theirs}]
            harmless = [end("train"), end("red-2:train"), answer | {"uid": "train"}]
            values = [json.dumps(each).encode() for each in (*refused, *harmless)]
            values += [encode(pools.end("train")), encode(pools.end(theirs))]
            reds.append(
                team_topic("red"), [Message(each, b"fairtide:red-2 x 0 0") for each in values]
            )
        with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
            Producer(
                own.producer_config() | {"transactional.id": own.name("gateway")}
            ).init_transactions(30)
        with (
            closing(Membership(own, 0, "gateway")) as member,
            pytest.raises(LogError, match="not auth"),
        ):
            eventually(lambda: member.poll(0.1))
        reds_admin, new = AdminClient(own.client_config()), own.name("submit.red-2.sub")
        with pytest.raises(KafkaException, match="AUTHORIZATION_FAILED"):
            reds_admin.create_topics([NewTopic(new)])[new].result()

        as_red = [*daemons.where, "--team", "red", "--kafka-config", config("red")]
        assert in_process("submit", *as_red, "-", stdin=POD).returncode == 0
        schedule_until(lambda: "placed" in in_process("watch", *as_red, "--no-follow").stdout)
        shown = in_process("watch", *as_red, "--no-follow", "--output", "json").stdout.splitlines()
        assert sorted(json.loads(line)["kind"] for line in shown) == ["placed", *["refused"] * 8]
        with closing(Replica(log)) as replica:
            decisions = [each for whole in replica.follow() for each in whole.changes()]
            assert [bool(pod.node) for pod in replica.state.ledger.pods.values()] == [True] * 3
    assert sorted((each.kind, each.queue, each.uid) for each in decisions) == [
        ("placed", "red", "fairtide:red:default.mine"),
        ("placed", "red-2", "fairtide:red-2:train"),
        ("placed", "red-2", "train"),
    ]
