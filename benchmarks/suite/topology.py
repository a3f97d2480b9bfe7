"""One large gang after another, among many nodes in three levels.

Each node has 8 GPUs, and each member takes them all. A random third of the nodes have a pod from
the start, so no two racks are alike. The figure is the CPU of deciding the gang's round, without
folding its events. The nodes come in a round before, in which nothing waits: so the first gang pays
for every index that placing needs, and that round's CPU is given too.
"""

import gc
import random
import time
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from fairtide.core import Core
from fairtide.model.changes import Decision
from fairtide.model.errors import InputError
from fairtide.model.events import Event, GangSpec, NodeEvent, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Shape, TopologyRule

from .pool import HOSTNAME, PERIOD_S, make_job, make_nodes
from .process import BenchError, Run

BLOCK, RACK = "block", "rack"
BLOCKS, NODES_A_RACK, NODES_A_MEMBER, SLICE = 10, 16, 20, 4
CASES = {
    "plain": (),
    "levels only": (),  # it asks for nothing, but fills the domains in use first
    "required": (TopologyRule(BLOCK),),
    "preferred": (TopologyRule(RACK, preferred=True),),
    "slices": (TopologyRule(BLOCK), TopologyRule(RACK, slice_size=SLICE)),
}
WARM_GANGS = 5
_NODE = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "8"}
_MEMBER = {"cpu": "64", "memory": "512Gi", "nvidia.com/gpu": "8"}
_SMALL = Shape(requests={"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "1"})


def nodes_for(members: int) -> list[NodeEvent]:
    nodes = make_nodes(members * NODES_A_MEMBER, _NODE)
    for number, node in enumerate(nodes):
        block, place = divmod(number, len(nodes) // BLOCKS)
        node.labels.update({BLOCK: f"block-{block}", RACK: f"rack-{place // NODES_A_RACK:03}"})
    return nodes


def _refuse(_: Event, error: InputError) -> None:
    raise BenchError(f"the scheduler rejected an event: {error}")


class _Rounds:
    def __init__(self, now_ms: int) -> None:
        self.now_ms, self._core = now_ms, Core()

    def run(self, events: Sequence[Event]) -> tuple[list[Decision], float, float]:
        """The decisions, and the CPU of folding and of deciding."""
        self.now_ms += PERIOD_S * 1000
        marks_s = [time.process_time()]
        result = self._core.run_round(
            self.now_ms, events, _refuse, on_folded=lambda: marks_s.append(time.process_time())
        )
        decide_s = time.process_time() - marks_s[1]
        decisions = [change for change in result.changes if isinstance(change, Decision)]
        return decisions, marks_s[1] - marks_s[0], decide_s


def measure(case: str, members: int) -> Run:
    nodes = nodes_for(members)
    start_ms, labels = nodes[0].time_ms, {node.name: node.labels for node in nodes}
    levels = [] if case == "plain" else [BLOCK, RACK, HOSTNAME]
    policy = parse_policy({"topology": {"levels": levels}})
    running = [
        make_job(number, "others", _SMALL, node=node.name, node_cluster=node.cluster)
        for number, node in enumerate(random.Random(1).sample(nodes, len(nodes) // 3))
    ]
    rounds = _Rounds(start_ms)
    _, *load_s = rounds.run(
        [PolicyEvent(time_ms=start_ms, document=policy.document()), *nodes, *running]
    )
    gc.collect()  # else the garbage of loading is charged to whichever round comes next
    shape, times_s = Shape(requests=_MEMBER, topology=CASES[case]), []
    for turn in range(1 + WARM_GANGS):
        first, gang = len(nodes) + turn * members, GangSpec(f"gang-{turn}", members)
        pods = [
            make_job(first + n, "team", shape, rounds.now_ms, gang=gang) for n in range(members)
        ]
        placed, _, decide_s = rounds.run(pods)
        if len(placed) != members:
            raise BenchError(f"{len(placed):,} of {members:,} members were placed")
        times_s.append(decide_s)
        end = PodEvent(time_ms=rounds.now_ms, uid="-", phase=Phase.SUCCEEDED)
        rounds.run([replace(end, uid=pod.uid) for pod in pods])
    racks = {(labels[each.node][BLOCK], labels[each.node][RACK]) for each in placed}
    return Run(
        figures={
            "cold_cpu_s": times_s[0],
            "warm_cpu_s": fmean(times_s[1:]),
            "load_cpu_s": sum(load_s),
        },
        work={"placed": members, "blocks": len({block for block, _ in racks}), "racks": len(racks)},
    )
