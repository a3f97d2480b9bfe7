"""The containers of the compose file and the chart, run as plain processes on loopback."""

import http.client
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from servers import BUILD

ROOT = BUILD.parent
CHART = ROOT / "deploy/helm/fairtide"
_TOOL_FOLDERS = ("deploy/bin", "kubernetes/bin", "promtool/usr/bin")


def program(name):
    places = [*(BUILD / folder / name for folder in _TOOL_FOLDERS), name]
    found = next(filter(None, map(shutil.which, places)), None)
    assert found, f"{name} isn't installed. Run `make test`."
    return found


def tool(name, *arguments, stdin=None, status=0):
    """What it printed or, if it is meant to fail, its complaint."""
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def compose_services():
    text = tool("docker-compose", "--file", ROOT / "docker-compose.yml", "config", "--format=json")
    return json.loads(text)["services"]


def render(values):
    """The chart's objects, by kind and component."""
    options = ("--namespace=default", "--values=-")
    text = tool("helm", "template", "test", CHART, *options, stdin=json.dumps(values))
    return {
        (each["kind"], each["metadata"].get("labels", {}).get("app.kubernetes.io/component")): each
        for each in filter(None, yaml.safe_load_all(text))
    }


def image(instruction):
    """The arguments of each such instruction in the Dockerfile's last stage."""
    stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    return re.findall(rf"^{instruction} (.*)", stage, re.MULTILINE)


def get(port, path):
    """The status and text of an answer, with status 0 while nothing listens."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        try:
            connection.request("GET", path)
        except ConnectionRefusedError:
            return 0, ""
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def samples(text):
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


class Container:
    """A process with only the image's and the given environment. `places` maps what it names.

    Its root stands in for a read-only file system: it is the working and home folder.
    """

    def __init__(self, folder, entrypoint, arguments, environment, places):
        self.root, self._log = folder / "root", folder / "log"
        self.root.mkdir(parents=True)
        (folder / "tmp").mkdir()
        self._places = places | {"/opt/fairtide/bin": str(Path(sys.executable).parent)}
        inherited = dict(each.replace("$PATH", "/usr/bin").split("=") for each in image("ENV"))
        self._environment = {
            name: self._map(value) for name, value in (inherited | environment).items()
        } | {"HOME": str(self.root), "TMPDIR": str(folder / "tmp")}
        self.process = self.spawn([*(entrypoint or json.loads(*image("ENTRYPOINT"))), *arguments])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def spawn(self, command):
        with self._log.open("a") as log:
            command = list(map(self._map, command))
            return subprocess.Popen(
                command, cwd=self.root, env=self._environment, stdout=log, stderr=log
            )

    @property
    def said(self):
        return self._log.read_text()

    @property
    def alive(self):
        assert self.process.poll() is None, self.said
        return True

    def _map(self, text):
        return re.sub("|".join(map(re.escape, self._places)), lambda m: self._places[m[0]], text)
