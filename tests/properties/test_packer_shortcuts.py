"""One packer, asked many things in a row, answers as the reference mode's does.

A real round seldom asks twice after room was freed or a hold has ended, which is when what the
packer remembers could mislead it.
"""

from random import Random

import pytest
from msgspec.structs import replace

from fairtide.engine.holds.nodes import nodes_to_hold
from fairtide.engine.packing import Packer
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.placement.reference import ReferenceFits
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.accounting import set_presence
from fairtide.ledger.state.objects import LEAVING
from fairtide.model.changes import Hold
from fairtide.model.events import GangSpec, NamespaceEvent, NodeEvent, PodEvent
from fairtide.model.quantity import format_amounts
from fairtide.model.shape import PodTerm, Requirement, Shape, Spread, Taint
from support.random_cluster import START_MS
from support.random_cluster_world import World
from support.random_jobs import jobs_case, take_shortcuts_early

STEPS = 150
OF_THE_APP = (Requirement("app", "In", ("x",)),)


def _ledger(seed):
    """With all of a case's jobs waiting."""
    first, *later = jobs_case(seed, nodes=6 + seed % 9).steps
    actions = [each for each in first.actions if isinstance(each, NodeEvent | NamespaceEvent)]
    actions += [a for step in (first, *later) for a in step.actions if isinstance(a, PodEvent)]
    ledger = Ledger()
    ledger.begin_round(1, START_MS)
    for event in World({}).events_until(START_MS, actions):
        ledger.fold(event)
    ledger.settle()
    return ledger


def _unit(job, random, fits):
    pods = [pod for pod in job if pod.node is None]
    gang = job[0].gang
    if not pods or (gang and len({pod.node.cluster for pod in job if pod.node}) > 1):
        return None
    pods = pods[: random.choice([2, 6, 6]) if gang and not gang.active else 1]
    fit = fits.of(max(pods, key=lambda pod: pod.profile.size))
    return Unit(pods, list(dict.fromkeys(pod.line for pod in pods)), fit, whole=gang is not None)


def answers(seed, fits_type):
    ledger, random = _ledger(seed), Random(seed)
    transaction, holds = Transaction(ledger.nodes), ledger.pods.holds
    packer = Packer(fits_type(ledger), transaction, ledger)
    jobs = {}
    for pod in ledger.pods.by_id.values():
        jobs.setdefault(pod.event.labels["job"], []).append(pod)
    for _ in range(STEPS):
        job, draw = random.choice([*jobs.values()]), random.random()
        placed = [pod for pod in job if pod.node]
        if draw < 0.06:
            for pod in placed:
                transaction.unplace(pod)
        elif draw < 0.1:
            for pod in placed:
                set_presence(ledger.nodes, pod, LEAVING)
        elif draw < 0.14 and holds:
            ledger.apply(replace(holds[min(holds)], nodes=(), amounts=(), ended="timed-out"))
        elif (unit := _unit(job, random, packer.fits)) is None:
            continue
        elif draw < 0.4 and unit.id not in holds:
            yield unit.id, (seating := dict(nodes_to_hold(packer, unit)))
            node_ids, amounts = tuple(seating), tuple(map(format_amounts, seating.values()))
            is_free = not any(ledger.nodes.by_id[id_].held_for for id_ in node_ids)
            if node_ids and is_free and draw < 0.25:
                whose = {"unit": unit.id, "name": unit.title, "queue": "a", "priority": unit.rank}
                ledger.apply(
                    Hold(round=1, since_ms=START_MS, nodes=node_ids, amounts=amounts, **whose)
                )
        else:
            plan = packer.fit_in_room(unit, packer.domains(unit), soon=random.random() < 0.4)
            yield unit.id, plan and [(pod.id, pod.node.id) for pod in plan.pods]


@pytest.mark.parametrize("seed", [*range(45), 103, 140, 170, 185])
def test_a_packer_agrees_with_the_reference_mode(seed, monkeypatch):
    take_shortcuts_early(monkeypatch, seed)
    assert list(answers(seed, FitIndex)) == list(answers(seed, ReferenceFits))


class _Racks:
    """Nodes of 4 CPUs, two to a rack, and one packer for them. Node 0 is tainted."""

    def __init__(self, fits_type, racks, *pods):
        self.ledger = ledger = Ledger()
        ledger.begin_round(1, START_MS)
        for n in range(2 * racks):
            labels = {"rack": str(n // 2), "zone": str(racks - 1 - n // 2)}
            parts = {"allocatable": {"cpu": "4"}, "taints": (Taint("spot"),) * (n == 0)}
            ledger.fold(NodeEvent(time_ms=1, name=f"n{n}", labels=labels, **parts))
        for pod in pods:
            ledger.fold(pod)
        ledger.settle()
        self.packer = Packer(fits_type(ledger), Transaction(ledger.nodes), ledger)

    def unit(self, name):
        (pod,) = [pod for pod in self.ledger.pods.by_id.values() if pod.event.name == name]
        return Unit([pod], [pod.line], self.packer.fits.of(pod), whole=pod.gang is not None)

    def place(self, name):
        unit = self.unit(name)
        plan = self.packer.fit_in_room(unit, self.packer.domains(unit), soon=False)
        return plan and plan.pods[0].node.name

    def hold_all(self, name):
        unit, node_ids = self.unit(name), tuple(self.ledger.nodes.by_id)
        whose = {"unit": unit.id, "name": name, "queue": "default", "priority": unit.rank}
        self.ledger.apply(Hold(round=1, since_ms=START_MS, nodes=node_ids, **whose))


def _pod(name, node="", within="", **rules):
    gang = GangSpec(name, 1, uniform_label=within) if within else None
    shape = Shape(requests={"cpu": "1"}, **rules)
    where = {"node": node, "node_cluster": "default"} if node else {}
    labels = {"app": "x", "job": name}
    return PodEvent(time_ms=1, uid=name, name=name, shape=shape, labels=labels, gang=gang, **where)


def _exclusive(name, within):
    others = (Requirement("job", "Exists"), Requirement("job", "NotIn", (name,)))
    return _pod(name, within=within, pod_anti_affinity=(PodTerm("rack", others),))


@pytest.fixture(params=[FitIndex, ReferenceFits])
def racks(request, monkeypatch):
    take_shortcuts_early(monkeypatch, 0)
    return lambda *arguments: _Racks(request.param, *arguments)


def test_spreads_that_count_different_nodes_share_nothing(racks):
    every, untainted = (Spread("rack", 1, OF_THE_APP, honor_taints=each) for each in (False, True))
    waiting = _pod("a", spread=(every,)), _pod("b", spread=(untainted,))
    pool = racks(4, _pod("on-tainted", "n0"), _pod("other", "n2"), *waiting)
    assert [pool.place("a"), pool.place("b")] == ["n4", "n1"]


def test_a_taken_rack_does_not_close_the_zone_of_the_same_name(racks):
    pool = racks(2, _pod("running", "n1"), _exclusive("a", within="zone"))
    assert pool.place("a") == "n2"


def test_racks_that_are_taken_for_one_gang_are_open_to_another(racks):
    running = _pod("one", "n1"), _pod("two", "n2")
    pool = racks(2, *running, _exclusive("a", within="rack"), _pod("b", within="rack"))
    assert [pool.place("a"), pool.place("b")] == [None, "n1"]


@pytest.mark.parametrize("second", ["holder", "urgent"])
def test_held_racks_are_closed_only_to_others_of_no_higher_rank(racks, second):
    gangs = _pod("holder", within="rack"), _pod("other", within="rack")
    pool = racks(2, *gangs, _pod("urgent", within="rack", priority=1))
    pool.hold_all("holder")
    assert [pool.place("other"), pool.place(second)] == [None, "n1"]


def test_held_nodes_can_be_held_only_at_a_higher_rank(racks):
    pool = racks(1, _pod("holder"), _pod("other"), _pod("urgent", priority=1))
    pool.hold_all("holder")
    held = [[*dict(nodes_to_hold(pool.packer, pool.unit(name)))] for name in ("other", "urgent")]
    assert held == [[], ["default/n1"]]
