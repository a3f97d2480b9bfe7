import gc
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from releases import RELEASES
from servers import BUILD, Kafka, KafkaCluster

pytest.register_assert_rewrite("support")

set_hypothesis_home_dir(BUILD / "cache" / "hypothesis")
settings.register_profile(
    "fairtide",
    derandomize=True,
    database=None,
    # A busy machine must not fail a test.
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fairtide")

# A shell's background jobs ignore SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# As the command sets them. With the defaults, collecting takes a tenth of the tests' time.
gc.set_threshold(100_000, 20, 20)

_COSTLY_FIXTURES = {"audit", "kube", "upgrade", "views", "web"}
_WITH_THEIR_OWN_CLUSTER = {"test_beside_them", "test_moving_in", "test_scores", "test_webhook"}
# With the rest of their folder, they would keep one worker busy long after the others.
_KILLING_BRIDGES = {"test_devices", "test_failures", "test_jobs"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep on one worker the tests that share servers or logs, and start the longest first."""
    for item in items:
        folder = item.path.parent.name
        is_shared = folder in _COSTLY_FIXTURES and item.path.stem not in _WITH_THEIR_OWN_CLUSTER
        group = folder if is_shared else f"{folder}-{item.path.stem}"
        if folder == "kube" and item.path.stem in _KILLING_BRIDGES:
            group = "kube-kills"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.path.name != "test_random_clusters.py")
    items.sort(key=lambda item: item.path.parent.name not in {"kube", "upgrade", "views"})


def pytest_collection_finish():
    """Modules and tests stay to the end, so the garbage collector needn't look at them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker that all tests share. To stop or reconfigure one, make your own `Kafka`."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="module")
def _running_kafka_cluster(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("kafka-cluster")) as cluster:
        yield cluster


@pytest.fixture
def kafka_cluster(_running_kafka_cluster):
    """Three brokers that a file's tests share and may harm. Each test finds them whole."""
    _running_kafka_cluster.restore()
    return _running_kafka_cluster


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.version)
def old_release(request):
    """Each earlier release, installed."""
    request.param.install()
    return request.param


@pytest.fixture
def pool():
    """A pool name that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"
