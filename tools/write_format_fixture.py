"""Write a release's fixture: a small log, a pool restored from it, and each record type's bytes.

    .build/venv/bin/python tools/write_format_fixture.py tests/fixtures/NAME

The folder must be new. A fixture stands for its release's logs, which later ones must read.
"""

import json
import sys
from contextlib import closing
from itertools import chain
from pathlib import Path

import msgspec

from fairtide.audit.restore import read_source, restore
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.rounds import RoundReader
from fairtide.log.schemas import ALL_TYPES
from fairtide.log.topics import Topic
from fairtide.model import events
from fairtide.model.devices import Device
from fairtide.model.policy import HOUR_MS, MINUTE_MS, parse_policy
from fairtide.model.quantity import GPU
from fairtide.model.rounds import Fragment
from fairtide.model.shape import (
    Claimed,
    DeviceClaim,
    DeviceOption,
    DeviceRequest,
    HostPort,
    Shape,
    Taint,
    Toleration,
    TopologyRule,
)
from fairtide.processors.scheduler import Scheduler
from fairtide.views.usage import carry

POLICY = {
    "queues": {"speech": {"weight": 2}, "vision": {"reservation": {"cpu": "2"}}},
    "reclaim": {"enabled": True},
}
GPU_POLICY = {
    "flavors": {"h100": {"node_labels": {"model": ["h100"]}}},
    "topology": {"levels": ["rack"]},
    "queues": {"speech": {"aliases": ["voice"]}, "vision": {"limit": {f"{GPU}@h100": 8}}},
    "teams": {"speech": {}},
}


class Author:
    def __init__(self, log, now_ms):
        self.now_ms = now_ms
        self._log = log
        self._scheduler = Scheduler(log, lambda: self.now_ms, min_snapshot_work=1)

    def event(self, kind_, **fields):
        return kind_(source="fixture", time_ms=self.now_ms, **fields)

    def pod(self, name, queue, requests, priority=0, wishes=None, **fields):
        tolerations = (Toleration("batch", "Exists"),)
        shape = Shape(requests=requests, priority=priority, tolerations=tolerations, **wishes or {})
        return self.event(events.PodEvent, uid=name, name=name, queue=queue, shape=shape, **fields)

    def usage(self, system_cpu):
        used = {"cpu": system_cpu, "memory": "1Gi"}
        idle = tuple(events.Measurement(namespace="default", name=f"train-{n}") for n in (0, 1))
        return self.event(events.UsageEvent, name="n1", total=used, system=used, pods=idle)

    def round(self, *sent):
        for event in sent:
            self._log.append(Topic(events.topic_of(event)), [Message(encode(event))])
        step = self._scheduler.step()
        self.now_ms += 1_000
        return step

    def until_snapshot(self):
        """Some record types appear only in snapshots."""
        while not self.round(self.event(events.NamespaceEvent, name="default")).record.snapshot:
            pass


def write_cpu_rounds(author, log):
    event, pod, size = author.event, author.pod, {"cpu": "8", "memory": "32Gi"}
    east, gang = {"cluster": "east", "version": 7}, events.GangSpec("train")
    zones = tuple(events.Zone(f"numa-{n}", {"cpu": "4", "memory": "16Gi"}) for n in (0, 1))
    author.round(
        event(events.PolicyEvent, document=parse_policy(POLICY).document()),
        event(events.ControlEvent, mode=events.Mode.RUNNING, note="opening"),
        event(events.NodeEvent, name="n1", allocatable=size, taints=(Taint("batch"),)),
        event(events.TopologyEvent, name="n1", zones=zones),
        event(events.NodeEvent, name="e1", allocatable=size, bridged=True, **east),
        event(events.SyncEvent, kind=events.ObjectKind.NODE, **east),
        event(events.NamespaceEvent, name="default", labels={"team": "vision"}, **east),
        pod("serve", "speech", {"cpu": "8"}, owner="deployment", node="e1", **east),
        event(events.SyncEvent, kind=events.ObjectKind.POD, **east),
        event(events.BudgetEvent, name="all", selector=(), disruptions_allowed=1, **east),
        event(events.GroupEvent, cluster="", name="train", minimum=2),
        *(pod(f"train-{n}", "vision", {"cpu": "3"}, gang=gang) for n in (0, 1)),
    )
    log.append(Topic.JOBS, [Message(b"not an event")])
    author.round(author.usage("100m"), pod("large", "vision", {"cpu": "8"}))
    author.round(pod("spare", "vision", {"kubernetes.io/batch-cpu": "2000"}))
    (victim, claim) = author.round(pod("urgent", "speech", {"cpu": "4"}, 9, **east)).changes
    author.until_snapshot()
    author.round(event(events.PodEvent, cluster="east", version=8, uid=victim.uid, deleted=True))
    bound = {"uid": claim.uid, "decision": claim.id, "outcome": events.Outcome.BOUND}
    author.round(event(events.OutcomeEvent, cluster="east", **bound))
    author.now_ms += 11 * MINUTE_MS
    author.round(event(events.PodEvent, uid="train-0", phase=events.Phase.SUCCEEDED))
    author.round(author.usage("4"))
    author.until_snapshot()
    author.round(event(events.PodEvent, uid="spare", phase=events.Phase.FAILED))
    ahead = {"source": "fixture", "time_ms": author.now_ms + MINUTE_MS}
    bounded = parse_policy({**POLICY, "round": {"max_nodes_searched": 1}})
    shapes = (
        Shape(host_ports=(HostPort(port),), tolerations=(Toleration("batch", "Exists"),))
        for port in range(1, 4)
    )
    author.round(
        event(events.PolicyEvent, document=bounded.document()),
        events.SyncEvent(kind=events.ObjectKind.POD, **east, **ahead),
        *(
            event(events.PodEvent, uid=f"p{n}", name=f"p{n}", queue="speech", shape=s)
            for n, s in enumerate(shapes)
        ),
    )
    author.until_snapshot()


def write_gpu_rounds(author):
    """Flavors, a rack, fractions, a claim, an array, a hold with a guest, and a time limit."""
    event, pod, size = author.event, author.pod, {"cpu": "8", GPU: "2"}
    card = Device("card-0", matches={"cards": {}}, classes={"cards": ""})
    claim = DeviceClaim("card", (DeviceRequest((DeviceOption("any", "cards"),)),))
    claiming = {"claims": (claim,), "claimed": (Claimed("cards", "", 1000, 1000),)}
    in_a_rack = {"topology": (TopologyRule("rack"),), "role": "worker"}
    labels, gang = {"model": "h100", "rack": "r1"}, events.GangSpec("ranked", size=2)
    author.round(
        event(events.PolicyEvent, document=parse_policy(GPU_POLICY).document()),
        *(event(events.NodeEvent, name=f"g{n}", allocatable=size, labels=labels) for n in (0, 1)),
        event(events.NodeEvent, name="d1", allocatable={"cpu": "1"}, devices=(card,)),
        pod("claiming", "speech", {"cpu": "1"}, wishes=claiming),
        pod("halves", "speech", {GPU: "500m"}, array_size=2),
        pod("limited", "speech", {GPU: "1"}, wishes={"time_limit_seconds": 6 * 3_600}),
    )
    author.round(
        *(pod(f"ranked-{n}", "vision", {GPU: "2"}, wishes=in_a_rack, gang=gang) for n in (0, 1))
    )
    author.now_ms += 5 * HOUR_MS
    author.round(event(events.NamespaceEvent, name="default"))
    author.round(pod("guest", "speech", {GPU: "1"}))
    author.until_snapshot()
    author.now_ms += HOUR_MS
    author.round()
    author.until_snapshot()


def write_restored(log, export, now_ms):
    restore(read_source(export, carry), log, lambda: now_ms)
    author = Author(log, now_ms + 1_000)
    author.round(author.event(events.ControlEvent, mode=events.Mode.RUNNING))


def samples(log):
    codec = Codec(log)
    for topic in Topic:
        for value in (message.value for message in log.read(topic)):
            if value != b"not an event":
                yield (record := codec.decode(value))
                if shape := getattr(record, "shape", None):
                    yield shape
    with closing(RoundReader(log)) as reader:
        for whole in reader.read():
            yield whole.record
            yield from whole.snapshot()


def golden(logs):
    """The fullest record of each type; of those that hold other records as bytes, the shortest."""
    by_type = {kind.__name__: [] for kind in sorted(ALL_TYPES, key=lambda kind: kind.__name__)}
    by_type["Fragment"].append(Fragment(data=b"a slice of a large record", last=True))
    for record in chain.from_iterable(map(samples, logs)):
        by_type[type(record).__name__].append(record)
    if missing := [name for name, records in by_type.items() if not records]:
        raise SystemExit(f"the log has no {', '.join(missing)}; add rounds that write them")
    chosen = {}
    for name, records in by_type.items():
        pick = min if name in {"RoundEnvelope", "SchemaRecord", "SnapshotChunk"} else max
        record = pick(records, key=lambda record: len(encode(record)))
        chosen[name] = {"hex": encode(record).hex(), "value": msgspec.to_builtins(record)}
    return chosen


def main(fixture):
    fixture.mkdir()
    with closing(FolderLog.create(fixture / "log", "fixture")) as log:
        author = Author(log, 1_800_000_000_000)
        write_cpu_rounds(author, log)
        write_gpu_rounds(author)
    with closing(FolderLog.create(fixture / "restored", "fixture")) as restored:
        write_restored(restored, fixture / "log", author.now_ms + HOUR_MS)
        with closing(FolderLog(fixture / "log")) as log:
            chosen = golden([log, restored])
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in chosen.items()]
    (fixture / "golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {fixture}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
