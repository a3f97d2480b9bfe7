"""The plugin behind `make test-core`. It skips a test once that asks for more than Python.

No list of tests is kept, so a new test or server needs no change here.
"""

import os
import sys
from pathlib import Path

import pytest

_PYTHON_PROGRAMS = Path(sys.executable).parent
_SHELL = Path("/bin/sh")
# These look for a program, or install one, before they start it.
_SEEKERS = {
    "servers.Server.__init__": "a server",
    "releases.Release.install": "an earlier release",
    "control_plane.program": "Kubernetes",
    "support.deployment.program": "deployment tools",
    "support.web.program": "a browser",
}


def _skipper(need):
    return lambda *_, **__: pytest.skip(f"needs {need}")


def _skip_other_programs(event, arguments):
    if event == "subprocess.Popen" and "PYTEST_CURRENT_TEST" in os.environ:
        program = Path(os.fsdecode(arguments[0]))
        if program.parent != _PYTHON_PROGRAMS and program != _SHELL:
            pytest.skip(f"needs {program.name}")


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for target, need in _SEEKERS.items():
        patch.setattr(target, _skipper(need))
    sys.addaudithook(_skip_other_programs)
