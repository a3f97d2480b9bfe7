"""Kubernetes objects, a stand-in for kubelets, and real bridge processes."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

from msgspec.structs import replace

from control_plane import RefusedError, collection_path
from fairtide.log.codec import Codec
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision
from fairtide.model.events import ControlEvent, ObjectKind
from fairtide.model.quantity import parse_amounts
from fairtide.processors.replica import Replica
from fairtide.sdk import Pool
from support.pools import FAIRTIDE, Run, eventually, fairtide

PODS = "/api/v1/namespaces/default/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
ADD_ONS = (
    ("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", "Namespaced"),
    ("slo.koordinator.sh/v1alpha1", "NodeMetric", "nodemetrics", "Cluster"),
    ("topology.node.k8s.io/v1alpha1", "NodeResourceTopology", "noderesourcetopologies", "Cluster"),
    ("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", "Cluster"),
    ("metrics.k8s.io/v1beta1", "PodMetrics", "pods", "Namespaced"),
)


def timestamp():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def thing(api_version, kind, name, namespace=None, /, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu=4, labels=None, **more):
    resources = {"cpu": str(cpu), "memory": "64Gi", "pods": "110", **more}
    made = thing("v1", "Node", name, status={"capacity": resources, "allocatable": resources})
    made["metadata"]["labels"] = labels or {}
    return made


def pod(name, cpu=1, *, queue=None, labels=None, annotations=None, namespace="default", **spec):
    resources = spec.pop("resources", {"requests": {"cpu": str(cpu)}})
    container = {"name": "main", "image": "none", "resources": resources}
    spec = {"schedulerName": "fairtide", "containers": [container], **spec}
    made = thing("v1", "Pod", name, namespace, spec=spec)
    made["metadata"]["labels"] = (labels or {}) | ({"fairtide.io/queue": queue} if queue else {})
    made["metadata"]["annotations"] = annotations or {}
    return made


def foreign_pod(name, cpu=1, **more):
    return pod(name, cpu, schedulerName="default-scheduler", **more)


def gang(name, size, cpu=1, **more):
    annotations = {"fairtide.io/gang": name, "fairtide.io/gang-size": str(size)}
    return [pod(f"{name}-{index}", cpu, annotations=annotations, **more) for index in range(size)]


def install_add_ons(cluster):
    """Custom resources stand in for the add-ons' own, and for the metrics server."""
    for api_version, kind, plural, scope in ADD_ONS:
        group, version = api_version.split("/")
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        }
        made = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}")
        made["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
        cluster.create(made | {"spec": spec})
    for api_version, _, plural, _ in ADD_ONS:
        eventually(lambda path=f"/apis/{api_version}/{plural}": succeeds(cluster, "GET", path))


def succeeds(cluster, *request):
    with suppress(RefusedError):
        return cluster.request(*request)


def patch(cluster, raw, change, part=""):
    path = f"{collection_path(raw)}/{raw['metadata']['name']}{part}"
    return cluster.request("PATCH", path, change)


def pods(cluster):
    return {
        each["metadata"]["name"]: each for each in cluster.request("GET", "/api/v1/pods")["items"]
    }


def bound(cluster):
    """The node of each pod that has one."""
    return {
        n: each["spec"]["nodeName"]
        for n, each in pods(cluster).items()
        if "nodeName" in each["spec"]
    }


def terminating(cluster):
    return {name for name, each in pods(cluster).items() if "deletionTimestamp" in each["metadata"]}


def condition(cluster, name, kind="PodScheduled"):
    conditions = cluster.request("GET", f"{PODS}/{name}")["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def waits(cluster, name, reason):
    """Returns the message, once the pod's condition gives that reason."""
    eventually(lambda: condition(cluster, name).get("reason") == reason)
    return condition(cluster, name)["message"]


def events(cluster, name, among=PODS):
    """The note of each of the object's Events, by reason."""
    uid = cluster.request("GET", f"{among}/{name}")["metadata"]["uid"]
    found = cluster.request("GET", f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")
    return {each["reason"]: each["message"] for each in found["items"]}


def set_phase(cluster, name, phase):
    status = {"phase": phase}
    if phase == "Running":
        scheduled, ready = ({"type": t, "status": "True"} for t in ("PodScheduled", "Ready"))
        status |= {"startTime": timestamp(), "conditions": [scheduled, ready]}
    cluster.request("PATCH", f"{PODS}/{name}/status", {"status": status})


def remove(cluster, *names):
    """As a kubelet does, once a pod's containers have stopped."""
    for name in names:
        succeeds(cluster, "DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")


def clear(cluster):
    for raw in pods(cluster).values():
        path = f"/api/v1/namespaces/{raw['metadata']['namespace']}/pods/{raw['metadata']['name']}"
        if raw["metadata"].get("finalizers"):
            succeeds(cluster, "PATCH", path, {"metadata": {"finalizers": None}})
        if raw["metadata"]["namespace"] != "default":
            succeeds(cluster, "DELETE", f"{path}?gracePeriodSeconds=0")
    cluster.request("DELETE", PODS, {"gracePeriodSeconds": 0})
    cluster.request("DELETE", "/api/v1/nodes")
    succeeds(cluster, "DELETE", f"{LEASES}/fairtide-fairtide")  # or the next pool waits for it
    cluster.request("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets")
    for api_version, _, plural, scope in ADD_ONS:
        place = "/namespaces/default" if scope == "Namespaced" else ""
        succeeds(cluster, "DELETE", f"/apis/{api_version}{place}/{plural}")


def holding(listed):
    return [raw for raw in listed if raw["status"]["phase"] not in ("Succeeded", "Failed")]


def cpu_by_node(listed):
    """The millicores that bound pods hold."""
    held = Counter()
    for raw in holding(listed):
        if name := raw["spec"].get("nodeName"):
            held[name] += parse_amounts(raw["spec"]["containers"][0]["resources"]["requests"])[
                "cpu"
            ]
    return held


def audit(cluster, account):
    """The verb and address of each request that a service account has made."""
    entries = map(json.loads, cluster.api.audit_log.read_text().split("\n")[:-1])
    return [
        (each["verb"], each["requestURI"])
        for each in entries
        if each["stage"] == "RequestReceived" and f":{account}" in each["user"]["username"]
    ]


class BridgeProcess:
    """A `fairtide bridge`, which may be killed just after a write that matches a pattern."""

    def __init__(self, arguments, log_file, dies_after=None):
        mortal = [sys.executable, "-P", Path(__file__).with_name("mortal_bridge.py"), dies_after]
        program = mortal if dies_after else [FAIRTIDE]
        self._log_file = log_file
        with log_file.open("w") as stderr:
            self.process = subprocess.Popen(
                [*program, "bridge", *map(str, arguments)], stderr=stderr
            )

    @property
    def said(self):
        return self._log_file.read_text()

    def wait_to_say(self, words, times=1):
        eventually(lambda: self.said.count(words) >= times or self.process.poll() is not None)
        assert self.said.count(words) >= times, self.said
        return self

    def wait_to_work(self):
        return self.wait_to_say("in step")

    def wait_to_die(self):
        eventually(lambda: self.process.poll() is not None)
        assert self.process.returncode == -signal.SIGKILL, self.said

    def get(self, path):
        """What it serves with `--http`."""
        port = re.search(r"readyz on 127.0.0.1:(\d+)", self.said)[1]
        with closing(HTTPConnection("127.0.0.1", int(port), timeout=60)) as connection:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def kill(self):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.said, self.said


class Deployment(ExitStack):
    """A pool with its scheduler, and any bridges. On a clean exit, `fairtide replay` judges it."""

    def __init__(self, kafka, pool, folder, program=FAIRTIDE):
        super().__init__()
        self._program = program
        self.where = ["--brokers", kafka.brokers, "--pool", pool]
        self._kafka, self._pool, self._folder, self._bridges = kafka, pool, folder, 0

    def __enter__(self):
        self.push(self._replay)
        self.leader = self.scheduler(self._program)
        self.log = KafkaLog(KafkaSettings(self._kafka.brokers, self._pool))
        self.client = self.enter_context(Pool(self.log))
        self._replica = self.enter_context(closing(Replica(self.log)))
        self._rounds = self.enter_context(closing(RoundReader(self.log)))
        self._decisions = []
        return self

    def scheduler(self, program=FAIRTIDE):
        where = (self._kafka.brokers, self._pool, self._folder / "run.log")
        return self.enter_context(Run(*where, program=program))

    def _replay(self, failure, *_):
        if failure is None:
            replayed = fairtide("replay", *self.where, timeout=300)
            assert replayed.returncode == 0, replayed.stdout + replayed.stderr

    def bridge(self, kubeconfig, *options, cluster="main", dies_after=None):
        self._bridges += 1
        arguments = [*self.where, "--cluster", cluster, "--kubeconfig", kubeconfig, *options]
        started = BridgeProcess(arguments, self._folder / f"bridge-{self._bridges}.log", dies_after)
        self.callback(started.kill)
        return started

    @property
    def ledger(self):
        self._replica.catch_up()
        return self._replica.state.core._ledger

    def set_policy(self, **policy):
        self.client.set_policy(policy)
        self.catch_up(Topic.POLICY)

    def catch_up(self, topic):
        end = self.log.span(topic).end
        eventually(lambda: self.ledger and self._replica.state.positions[topic] >= end)

    def control(self, mode):
        self.client.emit([ControlEvent(time_ms=1, mode=mode)])
        self.catch_up(Topic.CONTROL)

    @property
    def budgets(self):
        """How many evictions each allows, as the ledger has it."""
        known = self.ledger.objects[ObjectKind.BUDGET].values()
        return {each.name: each.disruptions_allowed for each in known}

    @property
    def exempt(self):
        """The names of the pods that their budgets let go for nothing, as the ledger has it."""
        ledger = self.ledger
        uids = {uid for each in ledger.objects[ObjectKind.BUDGET].values() for uid in each.exempt}
        return {each.event.name for each in ledger.pods.by_id.values() if each.event.uid in uids}

    def misjudge_budgets(self):
        """Has the ledger think that they allow anything, as it may just after they've changed."""
        known = self.ledger.objects[ObjectKind.BUDGET].values()
        self.client.emit([replace(each, disruptions_allowed=99) for each in known])
        self.catch_up(Topic.PODS)

    def decisions(self, name):
        """Those about one pod, as (kind, node, cause). No input may have been rejected."""
        for whole in self._rounds.read():
            assert not whole.rejects()
            self._decisions += [each for each in whole.changes() if isinstance(each, Decision)]
        about = (each for each in self._decisions if each.pod == f"default/{name}")
        return [(each.kind.value, each.node, each.reason) for each in about]

    def sent(self, topic, start=None):
        codec = Codec(self.log)
        return [codec.decode(record.value) for record in self.log.read(topic, start)]

    def mirrors(self, cluster, name="main"):
        """Whether the ledger has the cluster's nodes, and each pod just where it really is."""
        listed = holding(pods(cluster).values())
        real = {
            raw["metadata"]["uid"]: raw["spec"].get("nodeName", "")
            for raw in listed
            if raw["spec"]["schedulerName"] == "fairtide" or "nodeName" in raw["spec"]
        }
        nodes = {
            raw["metadata"]["name"] for raw in cluster.request("GET", "/api/v1/nodes")["items"]
        }
        ledger = self.ledger
        known = {
            each.event.uid: each.node.name if each.node else ""
            for each in ledger.pods.by_id.values()
            if each.event.cluster == name
        }
        known_nodes = {n.name for n in ledger.nodes.by_id.values() if n.cluster == name and n.event}
        return (known, known_nodes) == (real, nodes)
