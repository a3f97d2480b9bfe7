import traceback

import pytest

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError

BROKERS = "127.0.0.1:1"  # never dialled


def test_topics_are_named_by_prefix_and_pool():
    assert KafkaSettings(BROKERS, "gpu-1").name(Topic.PODS) == "fairtide.gpu-1.pods"
    assert KafkaSettings(BROKERS, "a", "corp.batch").name(Topic.JOBS) == "corp.batch.a.jobs"


@pytest.mark.parametrize("pool", ["", "a.b", "a_b", "GPU", "-a", "a\n", "é", "a" * 64])
def test_pool_names_that_could_collide_are_refused(pool):
    with pytest.raises(InputError, match="pool name"):
        KafkaSettings(BROKERS, pool)


@pytest.mark.parametrize("prefix", ["", "a.", "a_b", "a." * 70 + "a"])
def test_a_bad_prefix_is_refused(prefix):
    with pytest.raises(InputError, match="topic prefix"):
        KafkaSettings(BROKERS, "gpu", prefix)


def test_the_environment_overrides_the_file_for_every_client(tmp_path, monkeypatch):
    file = tmp_path / "kafka.properties"
    file.write_bytes(
        b"\xef\xbb\xbf# note\r\n\r\nsasl.username = a\r\nsasl.password=x=#y\r\nacks=all"
    )
    monkeypatch.setenv("FAIRTIDE_KAFKA_CONFIG", str(file))
    monkeypatch.setenv("FAIRTIDE_KAFKA_SASL_USERNAME", "b")
    monkeypatch.setenv("FAIRTIDE_KAFKA_PORT_9092_TCP", "set by Kubernetes")
    monkeypatch.setenv("FAIRTIDE_KAFKA_SERVICE_HOST", "set by Kubernetes")
    settings = KafkaSettings.load(BROKERS, "gpu")
    expected = {"sasl.username": "b", "sasl.password": "x=#y", "acks": "all"}
    assert settings.properties == expected
    configs = settings.client_config(), settings.producer_config(), settings.consumer_config("g")
    assert all(config.items() >= expected.items() for config in configs)
    assert "x=#y" not in repr(settings)


def test_an_oversized_file_is_refused(tmp_path):
    file = tmp_path / "kafka.properties"
    file.write_text("#" * (2**20 + 1))
    with pytest.raises(
        InputError, match=r"kafka\.properties: it is larger than the limit of 1 MiB"
    ):
        KafkaSettings.load(BROKERS, "gpu", config_file=file)


@pytest.mark.parametrize(
    "name", ["acks", "topic.acks", "request.required.acks", "isolation.level", "transactional.id"]
)
def test_properties_that_guarantees_need_are_refused_by_name(name):
    with pytest.raises(InputError, match=f"property {name} can't be changed"):
        KafkaSettings(BROKERS, "gpu", properties={name: "1"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sasl.username=a\nHunter2==", "line 2"),
        ("sasl.pasword=Hunter2", "sasl.pasword"),
        ("sasl.password=Hunter2\nsecurity.protocol=Hunter2", "security.protocol"),
        ("sasl.jaas.config=Module required password='Hunter2';", "JAAS"),
        ("logger=Hunter2\nsecurity.protocol=nonsense", "Kafka settings"),
    ],
)
def test_a_bad_property_is_named_without_its_secret(tmp_path, text, cause):
    file = tmp_path / "kafka.properties"
    file.write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        KafkaLog(KafkaSettings.load(BROKERS, "gpu", config_file=file))
    assert "Hunter2" not in "".join(traceback.format_exception(caught.value))
