"""The topic rules and the login of managed services, on a real broker that enforces them."""

import base64
import os
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from fairtide.log.contract import LogError, Message, Unavailable
from fairtide.log.kafka import msk, provision
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.processors.election import Election, Load
from fairtide.sdk import Pool
from support.managed_kafka import ManagedKafka, isolate_aws
from support.pools import Run, eventually, job, node, send

UNCLEAN = "unclean.leader.election.enable"


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    with ManagedKafka(tmp_path_factory.mktemp("managed")) as server:
        yield server


@pytest.fixture
def iam(managed, pool, monkeypatch):
    isolate_aws(monkeypatch)
    msk._sign.cache_clear()
    return KafkaSettings(managed.iam_brokers, pool, properties=managed.iam_properties)


def config_of(admin, name):
    (answer,) = admin.client.describe_configs([ConfigResource(ResourceType.TOPIC, name)]).values()
    return answer.result()


@pytest.mark.parametrize(
    ("service", "compression", "sets_replication"),
    [
        ("open", "uncompressed", True),
        ("confluent", "producer", True),
        ("serverless", "producer", False),
    ],
)
def test_a_pool_gets_all_the_settings_that_a_service_allows(
    managed, service, compression, sets_replication
):
    settings = KafkaSettings(managed.brokers, service)
    with closing(KafkaLog(settings, create=True)) as log:
        log.append(Topic.JOBS, [Message(b"job")])
        assert [record.value for record in log.read(Topic.JOBS)] == [b"job"]
    config = config_of(Admin(settings), settings.name(Topic.JOBS))
    assert (config["retention.ms"].value, config["compression.type"].value) == ("-1", compression)
    assert config[UNCLEAN].is_default != sets_replication


def test_a_changelog_is_compacted_even_where_its_tuning_is_refused(managed):
    admin = Admin(KafkaSettings(managed.brokers, "p"))
    spec = TopicSpec(
        "confluent-changelog",
        partitions=4,
        exactly={"cleanup.policy": "compact"},
        tuning={"segment.bytes": str(16 << 20)},
    )
    assert provision.create_missing(admin, [spec]) == [spec.name]
    provision.check(admin, [spec])
    assert admin.partitions(spec.name) == 4
    assert config_of(admin, spec.name)["cleanup.policy"].value == "compact"


def test_a_service_where_history_would_expire_is_refused_and_gets_no_topic(managed):
    settings = KafkaSettings(managed.brokers, "event-hubs")
    with pytest.raises(LogError, match=r"could lose records: retention\.ms can't be -1 here"):
        KafkaLog(settings, create=True)
    assert not any(Admin(settings).partitions(settings.name(topic)) for topic in Topic)


def test_an_unsafe_value_that_a_service_fixes_is_refused(managed):
    settings = KafkaSettings(managed.brokers, "unclean-serverless")
    admin = Admin(settings)

    def set_default(value):
        entry = ConfigEntry(UNCLEAN, value, incremental_operation=AlterConfigOpType.SET)
        broker = ConfigResource(ResourceType.BROKER, "1", incremental_configs=[entry])
        admin.client.incremental_alter_configs([broker])[broker].result()

    set_default("true")
    try:
        with pytest.raises(LogError, match=f"could lose records with {UNCLEAN}=true"):
            KafkaLog(settings, create=True)
    finally:
        set_default("false")


def test_a_scheduler_and_a_submitter_log_in_with_iam(iam, tmp_path):
    properties = {name.replace(".", "_"): value for name, value in iam.properties.items()}
    with (
        Run(iam.brokers, iam.pool, tmp_path / "run.log", **properties),
        closing(KafkaLog(iam)) as log,
    ):
        send(log, node("n"), job("a"))
        assert next(Pool(log).rounds(0)).starts[0].uid == "a"


def test_a_client_that_nobody_polls_renews_its_token(iam, monkeypatch):
    signed, token = [], msk.token

    def short_lived(region):
        signed.append(token(region)[0])
        return signed[-1], time.time() + 2

    monkeypatch.setattr(msk, "token", short_lived)
    admin = Admin(iam)
    at_first = len(signed)
    eventually(lambda: len(signed) >= at_first + 2)
    assert admin.partitions("none") == 0
    assert os.environ["AWS_ROLE_SESSION_NAME"] == "fairtide"


def test_an_unknown_key_is_refused(iam, monkeypatch):
    isolate_aws(monkeypatch, "OTHER")
    with pytest.raises(LogError, match=r"^can't log in to Kafka at .*access_denied"):
        KafkaLog(iam)


def test_an_election_waits_for_missing_credentials(iam, monkeypatch, caplog):
    KafkaLog(iam, create=True).close()
    isolate_aws(monkeypatch, None)
    msk._sign.cache_clear()
    with pytest.raises(Unavailable, match="no AWS credentials were found"):
        KafkaLog(iam)
    election = Election(iam, Load())
    with election.running():
        election.stand()
        eventually(lambda: "no AWS credentials were found; trying again" in caplog.text)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KNOWN")
        eventually(lambda: election.term)


@pytest.mark.parametrize(
    ("brokers", "region"),
    [
        ("b-1.gpu.abc123.c2.kafka.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("boot-abc.c1.kafka-serverless.cn-north-1.amazonaws.com.cn:9098", "cn-north-1"),
        ("kafka.internal:9098", "eu-west-1"),
    ],
)
def test_a_token_is_for_the_brokers_region(iam, brokers, region):
    token, expiry_s = KafkaSettings(brokers, "p", properties=iam.properties).msk_token()  # no dial
    assert f"%2F{region}%2Fkafka-cluster%2F" in base64.urlsafe_b64decode(token + "==").decode()
    assert 800 < expiry_s - time.time() <= 900


def test_what_iam_lacks_is_named(iam, monkeypatch):
    with pytest.raises(InputError, match=r"needs the Kafka property security\.protocol=SASL_SSL"):
        KafkaSettings(iam.brokers, "p", properties={"sasl.mechanism": "AWS_MSK_IAM"})
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", None)
    with pytest.raises(InputError, match=r"fairtide\[msk\]"):
        KafkaLog(iam)
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(InputError, match="needs AWS_REGION"):
        KafkaLog(iam)
