"""Binds a second on a real API server: Fairtide, through Kafka and its bridge, and kube-scheduler.

python benchmarks/binding.py [--nodes 1000] [--pods 5000] [--runs 5]

Each scheduler gets a new cluster in which the same nodes and pods already exist. Its clock runs
from when its program has loaded and starts to list them, until a watch has seen the last pod
bound. So listing and deciding are counted for both. Everything shares this machine's cores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tools"))

from control_plane import Cluster, KubeScheduler, Object
from servers import Kafka, ServerError, wait_until

TARGET_RATIO = 1.5
PODS_A_NODE = 32  # by CPU
FAIRTIDE = str(Path(sys.executable).with_name("fairtide"))

Processes = dict[str, int]  # pids, by name


@dataclass
class Result:
    launched: float = 0.0
    loaded: float = 0.0
    first_bound: float = 0.0
    last_bound: float = 0.0
    cpu_seconds: dict[str, float] | None = None


def node(index: int) -> Object:
    name = f"node-{index}"
    resources = {"cpu": str(PODS_A_NODE), "memory": "256Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def pod(index: int, scheduler: str) -> Object:
    resources = {"requests": {"cpu": "1", "memory": "1Gi"}}
    labels = {"fairtide.io/queue": f"team-{index % 10}"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{index}", "namespace": "default", "labels": labels},
        "spec": {
            "schedulerName": scheduler,
            "containers": [{"name": "main", "image": "none", "resources": resources}],
        },
    }


@contextmanager
def kube_scheduler(cluster: Cluster, result: Result) -> Iterator[Processes]:
    result.launched = time.monotonic()
    with KubeScheduler(cluster.folder / "scheduler", cluster.kubeconfig()) as server:
        yield {"kube-scheduler": server.pid}


@contextmanager
def command(folder: Path, until: str, *arguments: object) -> Iterator[int]:
    """A `fairtide` process, once it has said those words."""
    log = folder / f"{arguments[0]}.log"
    with log.open("w") as stderr:
        process = subprocess.Popen([FAIRTIDE, *map(str, arguments)], stderr=stderr)
    try:
        wait_until(lambda: until in log.read_text() or process.poll() is not None, 300)
        if until not in log.read_text():
            raise ServerError(f"fairtide {arguments[0]} didn't start:\n{log.read_text()}")
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def fairtide(cluster: Cluster, result: Result) -> Iterator[Processes]:
    folder, kubeconfig = cluster.folder, cluster.install_bridge_role("bench")
    with ExitStack() as stack:
        kafka = stack.enter_context(Kafka(folder / "kafka"))
        where = ["--brokers", kafka.brokers, "--pool", "bench"]
        run = stack.enter_context(command(folder, "leading", "run", *where))
        result.launched = time.monotonic()
        options = [*where, "--cluster", "main", "--kubeconfig", kubeconfig]
        bridge = stack.enter_context(command(folder, "listing", "bridge", *options))
        yield {"fairtide bridge": bridge, "fairtide run": run, "Kafka": kafka.pid}


def cpu_seconds(processes: Processes) -> dict[str, float]:
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in processes.items()}


def binds(cluster: Cluster, version: str) -> Iterator[None]:
    """Yields for each pod that is bound. The server ends a watch that falls behind."""
    headers = {
        "Authorization": f"Bearer {cluster.api.admin_token}",
        "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    }
    while True:
        query = f"watch=1&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
        with closing(cluster.connect()) as connection:
            connection.request("GET", f"/api/v1/pods?{query}", headers=headers)
            for event in map(json.loads, connection.getresponse()):
                if event.get("type", "ERROR") == "ERROR":
                    raise ServerError(f"the watch for binds failed: {event}")
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "ADDED":  # it has just come to match the selector
                    yield


def measure(start: Callable, scheduler_name: str, nodes: int, pods: int) -> Result:
    result = Result()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        cluster.create_many(map(node, range(nodes)))
        cluster.create_many(pod(index, scheduler_name) for index in range(pods))
        version = cluster.request("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        with start(cluster, result) as processes:
            result.loaded = time.monotonic()
            processes |= {"kube-apiserver": cluster.api.pid, "etcd": cluster.etcd.pid}
            before = cpu_seconds(processes)
            times = [time.monotonic() for _ in islice(binds(cluster, version), pods)]
            result.first_bound, result.last_bound = times[0], times[-1]
            result.cpu_seconds = {
                name: used - before[name] for name, used in cpu_seconds(processes).items()
            }
        listed = cluster.request("GET", "/api/v1/pods")["items"]
        by_node = Counter(each["spec"]["nodeName"] for each in listed)
        if by_node.total() != pods or max(by_node.values()) > PODS_A_NODE:
            raise ServerError(f"{scheduler_name} lost a pod or overbooked a node")
    return result


def report(name: str, result: Result, pods: int) -> float:
    rate = pods / (result.last_bound - result.loaded)
    print(f"{name}: {rate:,.0f} binds a second")
    print(f"  counting the program's start: {pods / (result.last_bound - result.launched):,.0f}")
    print(
        f"  from first bind to last: {(pods - 1) / (result.last_bound - result.first_bound):,.0f}"
    )
    costs = {**result.cpu_seconds, "in all": sum(result.cpu_seconds.values())}
    each = (f"{process} {1000 * seconds / pods:.2f}" for process, seconds in costs.items())
    print(f"  CPU ms a pod: {', '.join(each)}", flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1_000)
    parser.add_argument("--pods", type=int, default=5_000)
    parser.add_argument("--runs", type=int, default=5, help="of each")
    options = parser.parse_args()
    nodes, pods = options.nodes, options.pods
    if not 2 <= pods <= nodes * PODS_A_NODE:
        parser.error(f"--pods must be from 2 to {PODS_A_NODE} for each node")
    print(f"{nodes:,} nodes, {pods:,} pods, {psutil.cpu_count()} cores", flush=True)
    theirs, ours = [], []
    try:
        for _ in range(options.runs):  # in turns, so that a slow spell slows both
            result = measure(kube_scheduler, "default-scheduler", nodes, pods)
            theirs.append(report("kube-scheduler", result, pods))
            ours.append(report("Fairtide", measure(fairtide, "fairtide", nodes, pods), pods))
    except ServerError as error:
        sys.exit(str(error))
    print(f"Medians: kube-scheduler {median(theirs):,.0f} a second, Fairtide {median(ours):,.0f}")
    ratio = median(ours) / median(theirs)
    print(f"Fairtide binds {ratio:.2f} times as fast; the target is {TARGET_RATIO}")


if __name__ == "__main__":
    main()
