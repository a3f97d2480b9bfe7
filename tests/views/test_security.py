"""Views on a broker that demands TLS, SASL and the ACLs that docs/views.md lists."""

import ssl
import subprocess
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

from fairtide.log.kafka import KafkaLog
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.model.errors import InputError
from fairtide.processors.faust_worker.credentials import credentials
from servers import HOST, Kafka, free_ports
from support.pools import eventually, node
from support.views import Cluster, start_views

# Each name is taken as a prefix.
ACLS = [
    (ResourceType.TOPIC, "", "READ"),
    (ResourceType.TOPIC, "", "DESCRIBE_CONFIGS"),
    (ResourceType.TOPIC, "usage", "WRITE"),
    (ResourceType.TOPIC, "schemas", "WRITE"),
    (ResourceType.TOPIC, "samples", "CREATE"),
    (ResourceType.TOPIC, "views-", "CREATE"),
    (ResourceType.TOPIC, "views-", "WRITE"),
    (ResourceType.GROUP, "views", "READ"),
    (ResourceType.TRANSACTIONAL_ID, "views-", "WRITE"),
]


@pytest.fixture
def logins(tmp_path):
    """Settings for the broker's inner listener, which may do anything, and for the user `views`."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -days 1"
    options = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    (tmp_path / "store.pem").write_text(key.read_text() + certificate.read_text())
    inner, controller, outer = ports = free_ports(3)
    broker = {
        "listeners": f"PLAINTEXT://{HOST}:{inner},CONTROLLER://{HOST}:{controller},"
        f"SASL_SSL://{HOST}:{outer}",
        "listener.security.protocol.map": (
            "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_views="hunter2";'
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "store.pem",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    client = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(certificate),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "views",
        "sasl.password": "hunter2",
    }
    with Kafka(tmp_path / "kafka", broker, ports) as server:
        yield (
            KafkaSettings(server.brokers, "gpu"),
            KafkaSettings(f"{HOST}:{outer}", "gpu", properties=client),
        )


def test_views_log_in_as_the_other_commands_do(logins, redis, tmp_path):
    inner, settings = logins
    admin = AdminClient(inner.client_config())
    prefixed, allow = ResourcePatternType.PREFIXED, AclPermissionType.ALLOW
    bindings = [
        AclBinding(
            kind, settings.name(name), prefixed, "User:views", "*", AclOperation[right], allow
        )
        for kind, name, right in ACLS
    ]
    for answer in admin.create_acls(bindings).values():
        answer.result()
    with closing(KafkaLog(inner, create=True)) as log:
        Cluster(log).round(node("n"))
    said, where = tmp_path / "views.log", (settings.brokers, settings.pool, redis.url)
    with start_views(*where, tmp_path, properties=settings.properties) as views:
        try:
            eventually(lambda: "filled Redis" in said.read_text() or views.poll() is not None)
        finally:
            views.kill()
    assert "filled Redis" in said.read_text()
    assert "hunter2" not in said.read_text()


def test_brokers_are_verified_unless_the_settings_say_otherwise():
    context = credentials({"security.protocol": "SSL"}).context
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    lax = {"security.protocol": "ssl", "ssl.endpoint.identification.algorithm": "none"}
    context = credentials(lax).context
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, False)


@pytest.mark.parametrize(
    "properties",
    [
        {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"},
        {"security.protocol": "SSL", "ssl.crl.location": "revoked.pem"},
    ],
)
def test_a_setting_that_faust_lacks_is_refused_and_not_ignored(properties):
    with pytest.raises(InputError, match="views can't"):
        credentials(properties)
