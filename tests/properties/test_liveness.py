"""Under steady small arrivals, every unit that fits the empty pool and its limits finishes."""

import math
from random import Random

import pytest

from fairtide.model.devices import Device
from fairtide.model.events import GangSpec, NodeEvent, PodEvent, PolicyEvent
from fairtide.model.policy import HOUR_MS, MINUTE_MS, parse_policy
from fairtide.model.quantity import GPU
from fairtide.model.shape import (
    Attachment,
    Claimed,
    DeviceClaim,
    DeviceOption,
    DeviceRequest,
    Shape,
)
from fairtide.simulation.simulator import simulate
from fairtide.simulation.workload import Job, Pod, Workload

NODE_CPUS = 4
SMALL_RUN_MINUTES = (40, 100)
LARGE_RUN_MINUTES = (30, 180)
LOAD = 1.3  # of the pool, so that a small pod waits for each core that comes free
WATCHED_MS = 2 * HOUR_MS  # the jobs that are submitted by then must finish
MODES = ("all", "within-queue", "none")

# The large unit's pods and the cores of each, its queue, the small pods' queues, and the policy's.
KINDS = {
    "a large pod": (1, 4, "a", "a", {}),
    "a large pod among other queues": (1, 4, "a", "abc", {}),
    "a gang": (3, 2, "a", "a", {}),
    "a gang of the whole pool": (2, 4, "a", "b", {}),
    "above its entitlement": (2, 3, "a", "abc", {"a": {"weight": 0.25}, "b": {}, "c": {}}),
    "under a limit": (1, 3, "a", "aab", {"a": {"limit": {"cpu": 4}}, "b": {}}),
    "under a parent's limit": (
        2,
        2,
        "p.x",
        ["p.y"],
        {"p": {"limit": {"cpu": 5}}, "p.x": {}, "p.y": {}},
    ),
}


def claims(count, *claimed):
    claim = DeviceClaim("c", (DeviceRequest((DeviceOption("a", "any", count),)),))
    return {"claims": (claim,), "claimed": claimed}


CLASS = "card.example.com"
CARDS = tuple(Device(f"d{n}", {"any": {}}, {CLASS: ""}) for n in range(NODE_CPUS))
# What stands in for cores: what a node has, and what a pod asks for in place of so many.
GOODS = {
    "cores": ({"allocatable": {"cpu": str(NODE_CPUS)}}, lambda n: {"requests": {"cpu": str(n)}}),
    "fractions": (
        {"allocatable": {GPU: str(NODE_CPUS)}},
        lambda n: {"requests": {GPU: str(n) if n > 1 else "600m"}},
    ),
    "claims": ({"devices": CARDS}, lambda n: claims(n, Claimed(CLASS, "", n * 1000, n * 1000))),
    "uncounted claims": ({"devices": CARDS}, claims),
    "attachments": (
        {"attach_limits": {"csi": NODE_CPUS}},
        lambda n: {"attachments": (Attachment("csi"),) * n},
    ),
}


def job(name, queue, submit_ms, run_ms, asked, *, pods=1, limited=False):
    shape = Shape(**asked, time_limit_seconds=limited * (run_ms // 1000 + 600))
    fields = {"queue": queue, "shape": shape, "gang": GangSpec(name, pods) if pods > 1 else None}
    names = [f"{name}-{member}" for member in range(pods)]
    events = (PodEvent(time_ms=submit_ms, uid=each, name=each, **fields) for each in names)
    return Job(name, tuple(Pod(event, run_ms) for event in events))


def bound_ms(policy, run_ms):
    """How long a unit can take, from its submission to its end.

    By `overdue_hours` it is due a hold, whatever its entitlement. A hold on a limit, and then one
    on nodes, each last until the small pods in the way have ended. Each run that it loses is twice
    as long as the last, from a minute up, so together they are shorter than two whole runs.
    """
    assert policy.preemption.lost_run_protection_factor >= 2
    starts = 1 + math.ceil(math.log2(run_ms / MINUTE_MS))
    to_start_ms = (policy.holds.wait_minutes + 2 * SMALL_RUN_MINUTES[1]) * MINUTE_MS
    return policy.holds.overdue_hours * HOUR_MS + starts * to_start_ms + 3 * run_ms


def late_jobs(kind, mode, seed, good="cores", **holds):
    """The watched jobs that haven't finished by the bound. Arrivals go on until then."""
    random = Random(f"{kind} {seed}")
    pods, cpus, queue, small_queues, queues = KINDS[kind]
    policy = parse_policy({"queues": queues, "preemption": {"mode": mode}, "holds": holds})
    limited, (has, asks) = seed % 2 == 1, GOODS[good]
    run_ms = random.randint(*LARGE_RUN_MINUTES) * MINUTE_MS
    large = job("large", queue, WATCHED_MS, run_ms, asks(cpus), pods=pods, limited=limited)
    until_ms = int(WATCHED_MS + bound_ms(policy, run_ms))
    nodes = [NodeEvent(time_ms=0, name=n, **has) for n in "mn"]
    gap_minutes = sum(SMALL_RUN_MINUTES) / 2 / (len(nodes) * NODE_CPUS * LOAD)
    jobs = [large]
    while (submit_ms := int(len(jobs) * gap_minutes) * MINUTE_MS) < until_ms:
        small_ms = random.randint(*SMALL_RUN_MINUTES) * MINUTE_MS
        small_queue = random.choice(small_queues)
        jobs.append(
            job(f"s{len(jobs)}", small_queue, submit_ms, small_ms, asks(1), limited=limited)
        )
    watched = {each.name for each in jobs if each.pods[0].event.time_ms <= WATCHED_MS}
    events = [PolicyEvent(time_ms=0, document=policy.document()), *nodes]
    for stop_ms in (12 * HOUR_MS, until_ms):  # most are done long before the bound
        history = simulate(Workload(events=events, jobs=jobs, until_ms=min(stop_ms, until_ms)))
        watched -= {each.name for each in history.jobs if each.finish_ms is not None}
        if not watched:
            break
    return watched


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_unit_finishes_while_small_ones_keep_coming(kind, mode):
    assert late_jobs(kind, mode, seed=[*KINDS].index(kind) + MODES.index(mode)) == set()


@pytest.mark.parametrize("good", [*GOODS][1:])
@pytest.mark.parametrize("kind", ["a large pod", "a gang of the whole pool"])
def test_so_does_one_that_waits_for_devices(kind, good):
    for seed, mode in enumerate(("all", "none")):
        assert late_jobs(kind, mode, seed, good) == set()


@pytest.mark.parametrize("kind", ["a gang of the whole pool", "under a limit"])
def test_without_holds_these_arrivals_starve_the_large_unit(kind):
    assert late_jobs(kind, "none", 0, max_holds=0) == {"large"}
