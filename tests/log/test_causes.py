"""Whatever is hashed is in Fairtide's own words."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import fairtide
from fairtide.audit.replay import replay
from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from fairtide.model.errors import quoted
from fairtide.model.events import GangSpec, PolicyEvent
from fairtide.model.shape import HostPort, Shape, Taint
from fairtide.processors.scheduler import Scheduler
from support.memory_log import MemoryLog
from support.pools import job, node, settle


def policy(document):
    text = document if isinstance(document, str) else json.dumps(document)
    return Topic.POLICY, encode(PolicyEvent(time_ms=1, document=text))


def a_node(**fields):
    return Topic.NODES, encode(replace(node("n"), **fields))


def a_job(**fields):
    return Topic.JOBS, encode(replace(job("j"), **fields))


CAUSES = {
    policy("{"): "the policy is not JSON",
    policy([]): "expected a mapping, not a list",
    policy({"queus": {}}): "unknown key `queus`",
    policy({"queues": {"a": {"weight": "2"}}}): "queues.a.weight: expected a number, not '2'",
    policy({"holds": {"max_holds": 1_001}}): "holds.max_holds: it must be at most 1,000",
    policy({"preemption": {"mode": "x"}}): (
        "preemption.mode: 'x' is unknown; expected one of all, none, within-queue"
    ),
    policy({"queues": {"a.b": {}}}): "queues.a.b: its parent, 'a', is not listed",
    a_node(time_ms=-1): "NodeEvent.time_ms: it must be at least 0",
    a_node(labels={"k": "v" * 321}): (
        "NodeEvent.labels.k: its 321 characters are over the limit of 320"
    ),
    a_node(labels={"": "v"}): "NodeEvent.labels: a key: it is empty",
    a_node(taints=(Taint("k"),) * 65): "NodeEvent.taints: its 65 items are over the limit of 64",
    (Topic.NODES, a_node()[1].replace(b"cpu\x024", b"cpu\x02x")): (
        "NodeEvent: cpu: 'x' is not a Kubernetes quantity, such as 2, 500m, 4Gi or 1.5G"
    ),
    a_job(gang=GangSpec("g", 50_001)): "PodEvent.gang.size: it must be at most 50,000",
    a_job(shape=Shape(host_ports=(HostPort(1), HostPort(0)))): (
        "shape: Shape.host_ports[1].port: it must be at least 1"
    ),
}


@pytest.fixture
def log():
    log = MemoryLog()
    for topic, value in CAUSES:
        log.append(topic, [Message(value)])
    settle(Scheduler(log))
    return log


def test_a_cause_names_the_field_and_the_limit(log):
    causes = [reject.cause for whole in RoundReader(log).read() for reject in whole.rejects()]
    assert causes == list(CAUSES.values())


def test_a_log_replays_after_msgspec_has_reworded_its_errors(log, monkeypatch):
    def reworded(function):
        def call(*arguments, **options):
            try:
                return function(*arguments, **options)
            except msgspec.DecodeError as error:
                raise type(error)("some other words") from None

        return call

    monkeypatch.setattr(msgspec, "convert", reworded(msgspec.convert))
    monkeypatch.setattr(msgspec.json, "decode", reworded(msgspec.json.decode))
    assert replay(log).fault is None


def test_quoting_does_not_depend_on_which_characters_python_knows():
    # Unicode 15 added U+1FAE8, so `repr` escapes it in Python 3.11 and not in 3.12.
    assert quoted("é\U0001fae8\xa0\u202e\n'") == "'é\U0001fae8\\xa0\\u202e\\n\\''"


def test_the_core_quotes_nothing_with_repr():
    root = Path(fairtide.__file__).parent
    packages = ("model", "ledger", "report", "engine", "core")
    files = [path for name in packages for path in (root / name).rglob("*.py")]
    assert [path.name for path in files if "!r}" in path.read_text()] == []
