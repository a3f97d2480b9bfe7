"""Driving an installed earlier release, and the inputs that later ones treat differently."""

import json
import subprocess
import threading
from pathlib import Path

import msgspec

from fairtide.formats.times import DAY_MS, wall_clock_ms
from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision
from fairtide.model.events import (
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    Phase,
    PodEvent,
    PolicyEvent,
    ReclaimSettings,
    SyncEvent,
    UsageEvent,
)
from fairtide.model.rounds import SchemaRecord
from fairtide.model.shape import Shape
from support.pools import eventually
from support.submitter import POLICY

# Odd jobs ask only for this, so that they and a pool's other work never compete for room.
ODD_RESOURCE = "example.com/odd"
_WORK_BETWEEN_SNAPSHOTS = 20_000


def output_of(program, *arguments):
    line = list(map(str, (program, *arguments)))
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, f"{line}:\n{done.stdout[-2_000:]}{done.stderr[-2_000:]}"
    return done.stdout


def json_of(program, *arguments):
    return json.loads(output_of(program, *arguments, "--output", "json"))


class OldProducer:
    """A `Pool` of an earlier release, in a process of its own. Threads may share it."""

    def __init__(self, release, brokers, pool):
        script = Path(__file__).with_name("old_producer.py")
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [release.python, "-P", script, brokers, pool],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def call(self, method, *arguments, **keywords):
        with self._lock:
            print(json.dumps([method, arguments, keywords]), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        assert answer, f"the old SDK failed in {method}"
        return json.loads(answer)

    def emit(self, events):
        self.call("emit", *((type(each).__name__, msgspec.to_builtins(each)) for each in events))

    def close(self):
        with self._process:
            self._process.kill()


class Rounds:
    """All of a pool's rounds so far."""

    def __init__(self, log):
        self._log = log
        self._reader = RoundReader(log)
        self._read, self._changes = [], []

    def __iter__(self):
        self._catch_up()
        return iter(self._read)

    @property
    def last(self):
        return [*self][-1].record

    def snapshots(self):
        return sum(bool(whole.record.snapshot) for whole in self)

    def changes(self, kind):
        self._catch_up()
        return [each for each in self._changes if isinstance(each, kind)]

    def decisions(self, uid):
        return [each for each in self.changes(Decision) if each.uid == uid]

    def wait_to_read_all(self, *topics):
        """Until a round has decided on all that these topics hold at this call."""
        ends = self._log.ends(list(topics))

        def has_read(record):
            read = {span.topic: span.end for span in record.inputs}
            return record.decided and all(read[topic] >= end for topic, end in ends.items())

        eventually(lambda: any(has_read(whole.record) for whole in self))

    def close(self):
        self._reader.close()

    def _catch_up(self):
        for whole in self._reader.read():
            self._read.append(whole)
            self._changes += whole.changes()


def force_snapshot(log, rounds):
    """A release as installed writes one only after much work, so repeat a harmless event."""
    before = rounds.snapshots()
    message = Message(encode(NamespaceEvent(time_ms=1, cluster="", name="filler")))
    log.append(Topic.JOBS, [message] * _WORK_BETWEEN_SNAPSHOTS)

    def prod():
        log.append(Topic.JOBS, [message])
        rounds.wait_to_read_all(Topic.JOBS)
        return rounds.snapshots() > before

    eventually(prod)
    prod()  # `trim` goes up to a snapshot only if a round follows it


def submit_odd_job(producer, uid, queue="odd"):
    producer.call("submit_job", uid, {ODD_RESOURCE: 1}, namespace="odd", queue=queue, uid=uid)


def send_odd_inputs(producer, log, rounds, tag):
    """Returns how many of them are malformed. The job `again-TAG` is resubmitted after its end."""
    now_ms = wall_clock_ms()
    producer.call("set_policy", POLICY | {"reclaim": {"enabled": True}})
    producer.call("add_node", "odd", {ODD_RESOURCE: 100})
    submit_odd_job(producer, f"again-{tag}")
    eventually(lambda: rounds.decisions(f"again-{tag}"))
    producer.call("report_end", f"again-{tag}")
    rounds.wait_to_read_all(Topic.JOBS)
    submit_odd_job(producer, f"again-{tag}")
    for queue in (f"invented-{tag}", f"invented-{tag}.below.it", f"No Name! {tag}"):
        submit_odd_job(producer, f"in-{queue}", queue)
    producer.emit([*_from_the_future(f"ahead-{tag}", now_ms), _on_an_unseen_node(tag, now_ms)])
    log.append(Topic.SCHEMAS, [Message(encode(SchemaRecord(each))) for each in _UNUSABLE_SCHEMAS])
    malformed = _malformed(now_ms)
    for topic, value in malformed:
        log.append(topic, [Message(value)])
    rounds.wait_to_read_all(Topic.POLICY, Topic.NODES, Topic.PODS, Topic.JOBS, Topic.USAGE)
    return len(malformed)


_UNUSABLE_SCHEMAS = ["not JSON", '{"type": "record", "name": "other.Thing", "fields": []}']


def _from_the_future(cluster, now_ms):
    """A cluster whose heartbeats and measurement are dated a year ahead."""
    ahead = {"cluster": cluster, "time_ms": now_ms + 365 * DAY_MS, "version": 1}
    size = {"cpu": "8", "memory": "32Gi"}
    return [
        NodeEvent(name="n", allocatable=size, bridged=True, reclaim=ReclaimSettings(), **ahead),
        SyncEvent(kind=ObjectKind.NODE, **ahead),
        SyncEvent(kind=ObjectKind.POD, **ahead),
        UsageEvent(name="n", total={"cpu": "1"}, system={"cpu": "1", "memory": "1Gi"}, **ahead),
    ]


def _on_an_unseen_node(tag, now_ms):
    return PodEvent(
        time_ms=now_ms,
        uid=f"adrift-{tag}",
        namespace="odd",
        name=f"adrift-{tag}",
        queue="odd",
        shape=Shape(requests={ODD_RESOURCE: "1000"}),
        phase=Phase.RUNNING,
        node=f"unseen-{tag}",
    )


def _malformed(now_ms):
    node = encode(NodeEvent(time_ms=now_ms, name="bad", allocatable={"cpu": "4321"}))
    return [
        (Topic.JOBS, b"not Avro"),
        (Topic.JOBS, node),  # in the wrong topic
        (Topic.NODES, node[:-3]),
        (Topic.NODES, node[:2] + bytes(8) + node[10:]),  # of an unknown schema
        (Topic.NODES, node.replace(b"4321", b"many")),
        (Topic.NODES, encode(NodeEvent(time_ms=now_ms, name="n" * 400))),
        (Topic.POLICY, encode(PolicyEvent(time_ms=now_ms, document='{"queues": 3}'))),
        (Topic.POLICY, encode(PolicyEvent(time_ms=now_ms, document="{"))),
    ]
