import json

import pytest

from fairtide.cli.render.plan_result import make_plan
from fairtide.formats.manifests import read_manifests
from fairtide.model.policy import parse_policy


@pytest.fixture
def read_objects(tmp_path):
    def read(*objects, **options):
        (file := tmp_path / "f").write_text(json.dumps(objects))
        return read_manifests([file], now_ms=10_000, **options)

    return read


@pytest.fixture
def planned(read_objects):
    def plan(*objects, **policy):
        return make_plan(read_objects(*objects).events, parse_policy(policy), 10_000)

    return plan
