import json

import pytest

from fairtide.formats.manifests import read_manifests


@pytest.fixture
def read_objects(tmp_path):
    def read(*objects, **options):
        (file := tmp_path / "f").write_text(json.dumps(objects))
        return read_manifests([file], now_ms=10_000, **options)

    return read
