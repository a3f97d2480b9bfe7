"""Write a fixture for a release: a small log, and golden bytes for each record type in it.

    .build/venv/bin/python tools/write_format_fixture.py tests/fixtures/NAME

The folder must be new. A fixture stands for its release's logs, which later ones must read.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.rounds import RoundReader
from fairtide.log.schemas import ALL_TYPES
from fairtide.log.topics import Topic
from fairtide.model import events
from fairtide.model.policy import MINUTE_MS, parse_policy
from fairtide.model.rounds import Fragment
from fairtide.model.shape import HostPort, Shape, Taint, Toleration
from fairtide.processors.scheduler import Scheduler

POLICY = {
    "queues": {"speech": {"weight": 2}, "vision": {"reservation": {"cpu": "2"}}},
    "reclaim": {"enabled": True},
}


class Author:
    def __init__(self, log):
        self.now_ms = 1_800_000_000_000
        self._log = log
        self._scheduler = Scheduler(log, lambda: self.now_ms, min_snapshot_work=1)

    def event(self, kind_, **fields):
        return kind_(source="fixture", time_ms=self.now_ms, **fields)

    def pod(self, name, queue, requests, priority=0, **fields):
        shape = Shape(
            requests=requests, priority=priority, tolerations=(Toleration("batch", "Exists"),)
        )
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


def write_log(log):
    author = Author(log)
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


def samples(log):
    codec = Codec(log)
    yield Fragment(data=b"a slice of a large record", last=True)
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


def golden(log):
    """The fullest record of each type; of those that hold other records as bytes, the shortest."""
    by_type = {kind.__name__: [] for kind in sorted(ALL_TYPES, key=lambda kind: kind.__name__)}
    for record in samples(log):
        by_type[type(record).__name__].append(record)
    if missing := [name for name, records in by_type.items() if not records]:
        raise SystemExit(f"the log has no {', '.join(missing)}; add to write_log")
    chosen = {}
    for name, records in by_type.items():
        pick = min if name in {"RoundEnvelope", "SchemaRecord", "SnapshotChunk"} else max
        record = pick(records, key=lambda record: len(encode(record)))
        chosen[name] = {"hex": encode(record).hex(), "value": msgspec.to_builtins(record)}
    return chosen


def main(fixture):
    fixture.mkdir()
    with closing(FolderLog.create(fixture / "log", "fixture")) as log:
        write_log(log)
        lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in golden(log).items()]
    (fixture / "golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {fixture}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
