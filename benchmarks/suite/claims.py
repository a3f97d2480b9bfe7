"""Nodes of 8 GPUs are filled with pods of one GPU each, which ask for it in one of two ways.

The events are made from Kubernetes objects, as a bridge makes them. Each device has a uuid of its
own, and each pod a claim of its own with a selector. The figure is the CPU of all steps from the
nodes' arrival until every pod is placed; reading the objects is timed apart.
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from fairtide.formats.manifests import read_manifests

from .pool import Pool
from .process import BenchError, Run

GPUS_A_NODE = 8
WAYS = {"counted": "nvidia.com/gpu", "claimed": "resource claims"}
_QUEUES = 10
_DRIVER = "gpu.nvidia.com"
_H100 = f"device.attributes['{_DRIVER}'].productName.contains('H100')"


def _object(kind: str, name: str, **fields: object) -> dict:
    return {"kind": kind, "metadata": {"name": name}, **fields}


def _slice(node: str) -> dict:
    devices = [
        {
            "name": f"gpu-{number}",
            "attributes": {
                "productName": {"string": "NVIDIA H100 80GB HBM3"},
                "uuid": {"string": f"GPU-{node}-{number}"},
            },
            "capacity": {"memory": {"value": "81559Mi"}},
        }
        for number in range(GPUS_A_NODE)
    ]
    spec = {"driver": _DRIVER, "pool": {"name": node}, "nodeName": node, "devices": devices}
    return _object("ResourceSlice", node, spec=spec)


def objects_for(way: str, nodes: int) -> list[dict]:
    counted = way == "counted"
    room = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    room |= {WAYS[way]: str(GPUS_A_NODE)} if counted else {}
    names = [f"node-{number:05}" for number in range(nodes)]
    objects = [_object("Node", name, status={"allocatable": room}) for name in names]
    if not counted:
        of_driver = [{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]
        objects += [_object("DeviceClass", _DRIVER, spec={"selectors": of_driver})]
        objects += map(_slice, names)
    exactly = {"deviceClassName": _DRIVER, "selectors": [{"cel": {"expression": _H100}}]}
    claim_spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    for number in range(nodes * GPUS_A_NODE):
        name, requests = f"job-{number:07}", {"cpu": "4", "memory": "32Gi"}
        spec: dict = {"schedulerName": "fairtide"}
        if counted:
            requests[WAYS[way]] = "1"
        else:
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
            objects.append(_object("ResourceClaim", name, spec=claim_spec))
        spec["containers"] = [{"resources": {"requests": requests}}]
        objects.append(pod := _object("Pod", name, spec=spec))
        pod["metadata"]["labels"] = {"fairtide.io/queue": f"team-{number % _QUEUES}"}
    return objects


def measure(way: str, nodes: int) -> Run:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "objects.json")).write_text(json.dumps(objects_for(way, nodes)))
        started_s = time.process_time()
        events = read_manifests([file], now_ms=1_800_000_000_000).events
        read_cpu_s = time.process_time() - started_s
    cost = Pool([]).play(events)
    if cost.placed != nodes * GPUS_A_NODE:
        raise BenchError(f"{cost.placed:,} of {nodes * GPUS_A_NODE:,} pods were placed")
    figures = {"step_cpu_s": cost.step_cpu_s, "decide_s": cost.decide_s, "read_cpu_s": read_cpu_s}
    return Run(figures=figures, work=cost.work())
