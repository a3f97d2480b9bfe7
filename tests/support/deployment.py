"""The containers of the compose file and the chart, run as plain processes on loopback."""

import http.client
import json
import os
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
_CODE_UNDER_TEST = {
    name: os.environ[name] for name in ("PYTHONPATH", "PYTHONPYCACHEPREFIX") if name in os.environ
}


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
        for each in filter(None, yaml.load_all(text, yaml.CSafeLoader))
    }


def refusal(values):
    return tool("helm", "template", CHART, "--values=-", stdin=json.dumps(values), status=1)


def pod_of(workload, name=None):
    """A workload's pod, and its first container or the one of that name."""
    spec = workload["spec"]
    pod = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]
    return pod, next(each for each in pod["containers"] if name in {None, each["name"]})


def start(folder, objects, key, secrets, places, name=None):
    """Do as a kubelet would: resolve the variables and mount the volumes."""
    pod, container = pod_of(objects[key], name)
    environment = {}
    for source in container.get("envFrom", ()):
        environment |= secrets[source["secretRef"]["name"]]
    for each in container.get("env", ()):
        reference = each.get("valueFrom", {}).get("secretKeyRef")
        value = secrets[reference["name"]][reference["key"]] if reference else each["value"]
        environment[each["name"]] = value
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    maps = {o["metadata"]["name"]: o["data"] for o in objects.values() if o["kind"] == "ConfigMap"}
    for mount in container.get("volumeMounts", ()):
        match volumes[mount["name"]]:
            case {"configMap": {"name": source}}:
                texts = maps[source]
            case {"secret": {"secretName": source, "items": items}}:
                texts = {each["path"]: secrets[source][each["key"]] for each in items}
            case _:
                continue
        (files := folder / mount["name"]).mkdir(parents=True)
        for file, text in texts.items():
            (files / file).write_text(text)
        places = places | {mount["mountPath"]: str(files)}
    entrypoint = [str(program("oauth2-proxy"))] if "oauth2-proxy" in container["image"] else None
    return Container(folder, entrypoint, container["args"], environment, places)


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
        self._environment |= _CODE_UNDER_TEST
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
