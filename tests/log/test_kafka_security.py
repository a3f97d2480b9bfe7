"""TLS, SASL and ACLs, on a real broker that demands them."""

import subprocess
from contextlib import closing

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

from fairtide.log.contract import LogError, Message
from fairtide.log.kafka import KafkaLog
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.log.topics import Topic
from servers import HOST, Kafka, free_ports, wait_until

USERS = ("admin", "scheduler", "submitter", "watcher")
TOPIC, TRANSACTION = ResourceType.TOPIC, ResourceType.TRANSACTIONAL_ID
# The rights that docs/log-format.md lists. Each name is taken as a prefix.
ACLS = [
    ("scheduler", TOPIC, "", ["CREATE", "DESCRIBE_CONFIGS", "READ"]),
    *(
        ("scheduler", TOPIC, name, ["WRITE"])
        for name in ("decisions", "rounds", "ledger", "rejects", "snapshots", "schemas")
    ),
    ("scheduler", TRANSACTION, "scheduler", ["WRITE"]),
    ("submitter", TOPIC, "jobs", ["WRITE"]),
    ("submitter", TOPIC, "schemas", ["READ", "WRITE"]),
    ("submitter", TOPIC, "nodes", ["DESCRIBE"]),
    ("watcher", TOPIC, "", ["READ"]),
]


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -days 1"
    options = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    (folder / "store.pem").write_text(key.read_text() + certificate.read_text())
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
    prefixed, allow = ResourcePatternType.PREFIXED, AclPermissionType.ALLOW
    bindings = [
        AclBinding(
            kind, settings.name(name), prefixed, f"User:{user}", "*", AclOperation[right], allow
        )
        for user, kind, name, rights in ACLS
        for right in rights
    ]
    for answer in admin.create_acls(bindings).values():
        answer.result()
    any_of = ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, allow
    everything = AclBindingFilter(*any_of)
    assert wait_until(lambda: len(admin.describe_acls(everything).result()) == len(bindings), 30)


def test_each_role_works_with_its_own_rights(login):
    with closing(KafkaLog(login("submitter"))) as log:
        log.append(Topic.JOBS, [Message(b"job")])
    with closing(KafkaLog(login("scheduler"))) as log:
        assert log.follow({Topic.JOBS: 0}).poll(timeout_s=30) == {Topic.JOBS: [(0, b"job", None)]}
        log.lead().commit({Topic.DECISIONS: [Message(b"placed")]})
    with closing(KafkaLog(login("watcher"))) as log:
        assert list(log.read(Topic.DECISIONS, 0, 1)) == [(0, b"placed", None)]


@pytest.mark.parametrize("topic", [Topic.POLICY, Topic.NODES, Topic.PODS, Topic.DECISIONS])
def test_a_submitter_cannot_write_other_topics(login, topic, capfd):
    with (
        closing(KafkaLog(login("submitter"))) as log,
        pytest.raises(LogError, match=f"^not authorised to .* topic fairtide.gpu.{topic} .*$"),
    ):
        log.append(topic, [Message(b"forged")])
    with closing(KafkaLog(login("watcher"))) as log:
        assert b"forged" not in [record.value for record in log.read(topic)]
    assert capfd.readouterr().err == ""


def test_other_denials_name_what_was_denied(login):
    with closing(KafkaLog(login("submitter"))) as log:
        follower = log.follow({Topic.NODES: 0})
        with pytest.raises(LogError, match=r"not authorised to read topic fairtide\.gpu\.nodes"):
            follower.poll(timeout_s=30)
    with pytest.raises(LogError, match=r"not authorised to lead .* fairtide\.gpu\.scheduler"):
        KafkaLog(login("watcher")).lead()
    with closing(KafkaLog(login("scheduler"))) as log:
        writer = log.lead()
        with pytest.raises(LogError, match=r"not authorised to write topic fairtide\.gpu\.policy"):
            writer.commit({Topic.POLICY: [Message(b"forged")]})


def test_a_wrong_password_is_said_but_not_shown(login, capfd):
    with pytest.raises(LogError, match=r"^can't log in to Kafka at .*$") as caught:
        KafkaLog(login("watcher", **{"sasl.password": "Hunter2"}))
    assert "Hunter2" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_an_untrusted_certificate_is_named(login, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka_topics.PATIENCE_S", 2)
    with pytest.raises(LogError, match="certificate verify failed"):
        KafkaLog(login("watcher", **{"ssl.ca.location": "probe"}))
