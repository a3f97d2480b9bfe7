"""Each long part of a round shows life, however much work it holds."""

from collections import Counter

from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.events import NodeEvent, PodEvent, PolicyEvent
from fairtide.model.shape import HostPort, Shape
from fairtide.processors.replica import Replica
from support.memory_log import MemoryLog
from support.stories import Story

PODS = 50


def test_deciding_and_a_new_policy_pulse_for_each_pod():
    ledger, pulses = Ledger(), []
    ledger.begin_round(1, 1, lambda: pulses.append(part))
    ledger.fold(NodeEvent(time_ms=1, name="n"))
    for port in range(1, PODS + 1):
        shape = Shape(host_ports=(HostPort(port),))
        ledger.fold(PodEvent(time_ms=1, uid=f"p{port}", name="p", shape=shape))
    part = "policy"
    ledger.fold(PolicyEvent(time_ms=1, document='{"reclaim": {"enabled": true}}'))
    part = "decide"
    assert Engine(ledger).decide().report.pods_placed == PODS
    counts = Counter(pulses)
    assert min(counts["policy"], counts["decide"]) >= PODS


def test_a_standby_pulses_for_each_record_that_it_loads_or_folds():
    log, pulses = MemoryLog(), []
    story = Story(log)
    story.play(*(story.pod(f"loaded-{number}") for number in range(PODS)))
    story.play(*(story.pod(f"folded-{number}") for number in range(PODS)))
    counts = [len(pulses) for _ in Replica(log, pulse=lambda: pulses.append(1)).follow()]
    assert min(counts[0], counts[1] - counts[0]) >= PODS
