"""A short history for replay to verify, and the means to tamper with its folder."""

import json
import shutil
import zlib
from contextlib import closing

import fastavro
import pytest
from msgspec.structs import replace

from fairtide.audit.replay import replay
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent, Outcome, OutcomeEvent, Phase, PodEvent, topic_of
from fairtide.model.rounds import round_hash
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import Scheduler


class Pool:
    """A scheduler on a log, and a history of six rounds for it."""

    def __init__(self, log, **settings):
        self.log, self.now_ms, self.steps = log, 1_800_000_000_000, []
        self.scheduler = Scheduler(
            log, lambda: self.now_ms, **{"min_snapshot_work": 25, **settings}
        )

    def job(self, name, cpu="1", priority=0, **fields):
        shape = Shape(requests={"cpu": cpu}, priority=priority)
        return PodEvent(time_ms=self.now_ms, uid=name, name=name, shape=shape, **fields)

    def node(self, name="n1"):
        return NodeEvent(time_ms=self.now_ms, name=name, allocatable={"cpu": "4"})

    def play(self, *events):
        for event in events:
            self.log.append(Topic(topic_of(event)), [Message(encode(event))])
        self.now_ms += 1000
        self.steps.append(self.scheduler.step())
        return self.steps[-1]

    def play_history(self):
        self.play(self.node(), self.job("a", "2"), self.job("b", "1"))
        self.log.append(Topic.JOBS, [Message(b"garbage")])
        self.play(self.job("c"), self.job("huge", "9"))
        victims = [c for c in self.play(self.job("urgent", "2", 9)).changes if c.pending]
        stopped = {"time_ms": self.now_ms, "outcome": Outcome.STOPPED}
        self.play(*(OutcomeEvent(uid=c.uid, decision=c.id, **stopped) for c in victims))
        self.play(self.job("urgent", phase=Phase.SUCCEEDED))
        self.play(self.node("n2"), self.job("d"), self.job("e"))
        return self.steps


class Folder:
    """A log folder, as someone with fastavro and no scruples would edit it."""

    def __init__(self, path, steps):
        self.path, self.steps = path, steps

    def replay(self, **options):
        with closing(FolderLog(self.path)) as log:
            return replay(log, **options)

    def file(self, topic):
        return self.path / f"{topic}.avro"

    def entries(self, topic):
        with self.file(topic).open("rb") as file:
            return list(fastavro.reader(file))

    def rewrite(self, topic, edit, *, mend=False):
        """`edit` changes the file's list of entries in place."""
        manifest = json.loads((self.path / "manifest.json").read_text())
        with self.file(topic).open("rb") as file:
            reader = fastavro.reader(file)
            schema, entries = reader.writer_schema, list(reader)
        edit(entries)
        marker = {"sync_marker": bytes.fromhex(manifest["sync_marker"])} if mend else {}
        with self.file(topic).open("wb") as file:
            fastavro.writer(file, schema, entries, **marker)
        if mend:
            content = self.file(topic).read_bytes()
            manifest["topics"][topic] |= {
                "next_offset": entries[-1]["offset"] + 1 if entries else 0,
                "records": len(entries),
                "length_bytes": len(content),
                "crc32": zlib.crc32(content),
            }
            (self.path / "manifest.json").write_text(json.dumps(manifest))

    def reseal(self, change):
        """Pass each round record through `change`, and mend every hash and link after it."""

        def edit(entries):
            previous = ""
            for entry in entries:
                envelope = Codec().decode(entry["value"])
                record = change(Codec().decode(envelope.record))
                sealed = encode(replace(record, previous_hash=previous))
                previous = round_hash(sealed)
                entry["value"] = encode(replace(envelope, record=sealed, hash=previous))

        self.rewrite("rounds", edit, mend=True)


@pytest.fixture(scope="session")
def pool_on():
    return Pool


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "log"
    with closing(FolderLog.create(path)) as log:
        return Folder(path, Pool(log).play_history())


@pytest.fixture
def folder(original, tmp_path):
    return Folder(shutil.copytree(original.path, tmp_path / "log"), original.steps)
