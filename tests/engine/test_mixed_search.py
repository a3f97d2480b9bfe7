"""The exact search for unlike members, against trying every assignment."""

from itertools import product
from random import Random

import pytest

from fairtide.core import Core
from fairtide.engine.gangs.mixed import MixedSearch
from fairtide.model.changes import Decision
from fairtide.model.events import GangSpec, NodeEvent, PodEvent
from fairtide.model.quantity import GPU
from fairtide.model.shape import HostPort, Shape


def fits(nodes, shapes, assignment):
    for index, node in enumerate(nodes):
        here = [shape for shape, at in zip(shapes, assignment, strict=True) if at == index]
        for name, room in node.allocatable.items():
            if sum(int(shape.requests[name]) for shape in here) > int(room):
                return False
        if sum(bool(shape.host_ports) for shape in here) > 1:
            return False
        if any(shape.node_selector not in ({}, node.labels) for shape in here):
            return False
    return True


def tight_case(random, other):
    """Nodes have what one assignment needs, give or take one, so most are close calls."""
    kinds = [
        Shape(
            requests={"cpu": str(random.randint(1, 5)), other: str(random.randint(1, 3))},
            host_ports=(HostPort(80),) * (random.random() < 0.15),
            node_selector={"zone": "a"} if random.random() < 0.15 else {},
        )
        for _ in range(3)
    ]
    shapes = [random.choice(kinds) for _ in range(6)]
    nodes = []
    for index, part in enumerate((shapes[:2], shapes[2:3], shapes[3:])):
        needed = {r: sum(int(each.requests[r]) for each in part) for r in ("cpu", other)}
        room = {
            name: str(amount + random.choice([-1, 0, 0, 0, 1])) for name, amount in needed.items()
        }
        labels = {"zone": random.choice("aab")}
        nodes.append(NodeEvent(time_ms=1, name=f"n{index}", allocatable=room, labels=labels))
    random.shuffle(shapes)
    return nodes, shapes


@pytest.mark.parametrize(("first", "other"), [(0, "memory"), (100, "memory"), (500, GPU)])
def test_a_gang_is_placed_whenever_it_can_be(first, other, monkeypatch):
    outcomes, searches, solve = set(), [], MixedSearch.solve

    def spy(search, counts):
        searches.append(solve(search, counts))
        return searches[-1]

    monkeypatch.setattr(MixedSearch, "solve", spy)
    for seed in range(first, first + 100):
        nodes, shapes = tight_case(Random(seed), other)
        pods = [
            PodEvent(
                time_ms=1, uid=str(n), name=str(n), shape=shape, gang=GangSpec("g", len(shapes))
            )
            for n, shape in enumerate(shapes)
        ]
        changes = Core().run_round(2, [*nodes, *pods], pytest.fail).changes
        placed = {
            int(each.uid): int(each.node[1:]) for each in changes if isinstance(each, Decision)
        }
        possible = any(fits(nodes, shapes, each) for each in product(range(3), repeat=len(shapes)))
        assert bool(placed) is possible, seed
        assert not placed or fits(nodes, shapes, [placed[n] for n in range(len(shapes))])
        outcomes.add(possible)
    assert outcomes == {True, False}
    assert any(searches), "packing from the largest has solved them all"


def test_hundreds_of_members_that_fit_only_if_mixed_are_placed():
    nodes = [NodeEvent(time_ms=1, name=f"n{n}", allocatable={"cpu": "7"}) for n in range(200)]
    shapes = [Shape(requests={"cpu": "3"})] * 200 + [Shape(requests={"cpu": "2"})] * 400
    pods = [
        PodEvent(time_ms=1, uid=str(n), name=str(n), shape=shape, gang=GangSpec("g", 600))
        for n, shape in enumerate(shapes)
    ]
    assert Core().run_round(2, [*nodes, *pods], pytest.fail).report.pods_placed == 600
