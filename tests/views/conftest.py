import pytest

from fairtide.engine.advice import search
from fairtide.processors import allowance
from fairtide.views.live import node_counts, prospects, tabulator
from servers import Redis
from support.views import Views


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def views(redis, pool, monkeypatch):
    # No budget of time, so that a busy machine changes nothing.
    for module, name in [(node_counts, "_REFRESH_SHARE"), (node_counts, "_FIRST_COUNT_SHARE")]:
        monkeypatch.setattr(module, name, 1e9)
    monkeypatch.setattr(prospects, "_SHARE", 1e9)
    # Advice for every pod in every round would take minutes. `test_advice.py` allows it.
    monkeypatch.setattr(search, "MOST_PODS_AND_NODES", -1)
    for module in (allowance, tabulator):
        monkeypatch.setattr(module, "_LONGEST_TURN_S", 1e3)
    return Views(redis.url, pool)
