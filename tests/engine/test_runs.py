"""Runs of alike pods are folded, ordered, booked and swapped as they would be one by one."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from fairtide.engine import Engine, fill
from fairtide.engine.preemption.swaps import Swaps
from fairtide.ledger import Ledger
from fairtide.ledger.arrivals import Arrivals
from fairtide.model.changes import Decision
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent, Outcome, OutcomeEvent, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Shape

GPU = "nvidia.com/gpu"
LEAVES = ("a", "b", "lab.x", "lab.y", "lab.deep.z")


def policy_for(random):
    queues = {}
    for name in (*LEAVES, "lab", "lab.deep"):
        queue = queues[name] = {"weight": random.choice([0, 0.5, 1, 1, 1, 1, 1, 2, 3])}
        if random.random() < 0.15:
            queue["limit"] = {"cpu": str(random.randint(20, 60))}
        elif name in ("a", "b") and random.random() < 0.2:
            queue["reservation"] = {"cpu": str(random.randint(5, 30))}
    keys = {"queues": queues, "round": {"max_jobs_per_round": random.choice([50, 999, 999])}}
    if random.random() < 0.2:
        keys["preemption"] = {"max_evictions_per_minute": random.randint(3, 30)}
    return PolicyEvent(time_ms=0, document=parse_policy(keys).document())


def arrivals(random, shapes, now_ms):
    for batch in range(random.randint(1, 5)):
        like = PodEvent(
            time_ms=now_ms,
            uid="?",
            name="?",
            namespace=random.choice(["one", "two"]),
            queue=random.choice(LEAVES),
            shape=random.choice(shapes),
        )
        for number in range(random.choice([1, 10, 40, 70])):
            name = f"{now_ms}-{batch}-{number}"
            yield replace(like, uid=name, name=name, created_ms=now_ms - random.choice([0, 0, 9]))


def fold(ledger, events, *, singly):
    causes = []
    for event in events:
        if singly:
            ledger._arrivals.forget()
        try:
            ledger.fold(event)
        except InputError as error:
            causes.append(str(error))
    return causes


def play(seed):
    random, quick, plain = Random(seed), Ledger(), Ledger()
    engines = Engine(quick), Engine(plain, reference=True)
    usual = Shape(requests={"cpu": "1", "memory": "1Gi"} | ({GPU: "1"} if seed % 3 == 0 else {}))
    others = [replace(usual, priority=5), replace(usual, time_limit_seconds=9_000)]
    shapes = [usual] * 6 + [*others, Shape(requests={"cpu": "3"})]
    events, sent = [policy_for(random)], []
    for number in range(8):
        size = str(random.choice([8, 16, 16]))
        room = {"cpu": size, "memory": f"{random.choice([12, 64])}Gi", GPU: size}
        events.append(NodeEvent(time_ms=0, name=f"n{number}", allocatable=room))
    for number in range(1, 7):
        now_ms = number * 400_000
        sent += (new := list(arrivals(random, shapes, now_ms)))
        some = random.sample(sent, min(len(sent), random.choice([0, 0, 6])))
        ends = [PodEvent(time_ms=now_ms, uid=p.uid, phase=Phase.SUCCEEDED) for p in some[:4]]
        cut = random.randint(0, len(new))
        events += [*new[:cut], *ends, *some[2:], *new[cut:]]
        for ledger in (quick, plain):
            ledger.begin_round(number, now_ms)
        assert fold(quick, events, singly=False) == fold(plain, events, singly=True)
        result, expected = (engine.decide() for engine in engines)
        assert result.changes == expected.changes
        assert (result.rows, result.report) == (expected.rows, expected.report)
        assert list(quick.dump()) == list(plain.dump())
        events = [
            OutcomeEvent(time_ms=now_ms, uid=each.uid, decision=each.id, outcome=Outcome.STOPPED)
            for each in result.changes
            if isinstance(each, Decision) and each.pending
        ]


@pytest.mark.parametrize("first_seed", [0, 15])
def test_runs_give_what_the_reference_mode_does(first_seed, monkeypatch):
    monkeypatch.setattr(fill, "SHORTEST_RUN", 2)
    pods = Counter()

    def count(kind, name, size_of):
        def counted(*arguments, original=getattr(kind, name)):  # noqa: B008
            pods[name] += size_of(result := original(*arguments))
            return result

        monkeypatch.setattr(kind, name, counted)

    count(Arrivals, "take", int)
    count(fill.Fill, "_assume_run", len)
    count(Swaps, "follow", int)
    for seed in range(first_seed, first_seed + 15):
        play(seed)
    assert min(pods[name] for name in ("take", "_assume_run", "follow")) > 100, pods
