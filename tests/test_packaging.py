import shutil
import subprocess
import sys
import zipfile
from importlib import resources
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, because a build litters its source folder."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    for name in ("streams", "schemas"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    page = copy / "streams/fairtide/assets/nested/page.html"
    page.parent.mkdir(parents=True)
    page.write_text("<p>Not Python</p>")
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    """The names in a wheel that was built from the sdist."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    (path,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist())


def test_wheel_holds_every_schema(source, wheel):
    schemas = {f"fairtide/schemas/{path.name}" for path in source.glob("schemas/*.avsc")}
    assert schemas
    assert schemas <= wheel


def test_wheel_holds_every_file_of_the_package(source, wheel):
    assert "fairtide/py.typed" in wheel
    assert files_under(source / "streams") <= wheel


def test_editable_install_reads_the_schemas_in_place():
    assert resources.files("fairtide.schemas") == ROOT / "schemas"
