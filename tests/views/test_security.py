"""Views on a broker that demands TLS, SASL and the ACLs that docs/views.md lists."""

import ssl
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

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.model.errors import InputError
from fairtide.processors.faust_worker.credentials import credentials
from fairtide.views.redis_query import RedisQuery
from servers import HOST, Kafka, free_ports
from support.managed_kafka import ManagedKafka, isolate_aws, self_signed
from support.pools import eventually, node
from support.views import Cluster, shown_round, start_views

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
    certificate = self_signed(tmp_path)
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


def test_views_use_iam_on_a_service_that_refuses_tuning_and_ends_sessions(
    redis, tmp_path, monkeypatch
):
    isolate_aws(monkeypatch)
    pool, session_s = "serverless", 3
    with (
        ManagedKafka(tmp_path, {"connections.max.reauth.ms": session_s * 1000}) as kafka,
        closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log,
        closing(RedisQuery(redis.url, pool)) as query,
        start_views(
            kafka.iam_brokers, pool, redis.url, tmp_path, properties=kafka.iam_properties
        ) as views,
    ):
        cluster = Cluster(log)
        try:
            for pause_s in (0, 2 * session_s):
                time.sleep(pause_s)
                cluster.round(node("n"))
                eventually(
                    lambda: views.poll() or shown_round(query) == cluster.scheduler.ledger.round,
                    300,
                )
                assert views.poll() is None, (tmp_path / "views.log").read_text()
        finally:
            views.kill()


def credentials_of(properties):
    return credentials(KafkaSettings(HOST, "gpu", properties=properties))


def test_brokers_are_verified_unless_the_settings_say_otherwise():
    context = credentials_of({"security.protocol": "SSL"}).context
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    lax = {"security.protocol": "ssl", "ssl.endpoint.identification.algorithm": "none"}
    context = credentials_of(lax).context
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
        credentials_of(properties)
