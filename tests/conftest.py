import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from servers import BUILD, Kafka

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


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker that all tests share. To stop or reconfigure one, make your own `Kafka`."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def pool():
    """A pool name that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"
