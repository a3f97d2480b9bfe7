"""How much of a pool's GPUs gets used when pods share them: the experiment of Weng et al. (2023).

    python -m benchmarks.packing NODES.csv PODS.csv... [--seeds 10] [--departures]

The pods are shuffled, and then drawn again at random until they ask for 130% of the GPUs. They
arrive one to a round and never leave; one that finds no room is dropped. With `--departures`, pods
go on arriving, and random ones leave so that those present would hold 94% of the GPUs.
"""

import argparse
import csv
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fairtide.core import Core
from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.events import Event, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy_document
from fairtide.model.quantity import GPU, WHOLE_DEVICE, parse_amount
from fairtide.model.shape import Shape

ASKED = 1.3
LOAD = 0.94
TURNOVERS = 3  # with departures: the GPUs asked for in all, as a multiple of the pool's
LARGE = 8 * WHOLE_DEVICE
POLICY = '{"preemption": {"mode": "none"}, "holds": {"max_holds": 0}}'


class Figures(NamedTuple):
    held_percent: float
    large_placed_percent: float
    cpu_seconds: float


def read_shapes(path: Path) -> list[Shape]:
    """Of a file of jobs that has no times."""
    with path.open(newline="") as source, TemporaryDirectory() as folder:
        header, *rows = csv.reader(source)
        timed = Path(folder, path.name)
        with timed.open("w", newline="") as target:
            csv.writer(target).writerows(
                [[*header, "submit_seconds", "run_seconds"], *([*row, 0, 1] for row in rows)]
            )
        return [job.shape for job in read_jobs(timed)]


def gpus_of(shape: Shape) -> int:
    return parse_amount(GPU, shape.requests.get(GPU, "0"))


def arrivals(shapes: list[Shape], chance: random.Random, until: float) -> Iterator[Shape]:
    asked, pending = 0, chance.sample(shapes, len(shapes))
    while asked < until:
        shape = pending.pop() if pending else chance.choice(shapes)
        asked += gpus_of(shape)
        yield shape


class Pool:
    def __init__(self, nodes_path: Path, *, learns: bool) -> None:
        nodes = read_nodes(nodes_path)
        self.gpus = sum(parse_amount(GPU, node.allocatable.get(GPU, "0")) for node in nodes)
        self._core, self._now_ms = Core(brief=True), 0
        if not learns:  # with an empty mix nothing is waste, which leaves the tightest fit
            self._core._ledger.pods.mix.settle = lambda: None
        policy = PolicyEvent(time_ms=0, document=parse_policy_document(POLICY).document())
        self._unsent: list[Event] = [policy, *nodes]

    def offer(self, uid: str, shape: Shape) -> bool:
        """Whether the pod was placed."""
        self._now_ms += 1
        events = [*self._unsent, PodEvent(time_ms=self._now_ms, uid=uid, name=uid, shape=shape)]
        self._unsent = []
        is_placed = bool(self._core.run_round(self._now_ms, events, _fail).changes)
        if not is_placed:
            self.end(uid)
        return is_placed

    def end(self, uid: str) -> None:
        self._unsent.append(PodEvent(time_ms=self._now_ms, uid=uid, phase=Phase.SUCCEEDED))


def _fail(*reject: object) -> None:
    raise AssertionError(reject)


def run(nodes: Path, pods: Path, seed: int, departures: bool, learns: bool) -> Figures:
    started, chance, pool = time.process_time(), random.Random(seed), Pool(nodes, learns=learns)
    present: list[tuple[str, int, bool]] = []  # placed or not, so that every rule has the same load
    asked = offered = held = 0
    samples, large = [], []
    until = pool.gpus * (TURNOVERS if departures else ASKED)
    for number, shape in enumerate(arrivals(read_shapes(pods), chance, until)):
        gpus = gpus_of(shape)
        while departures and offered + gpus > LOAD * pool.gpus:
            uid, its_gpus, was_placed = present.pop(chance.randrange(len(present)))
            offered, held = offered - its_gpus, held - its_gpus * was_placed
            if was_placed:
                pool.end(uid)
        is_placed = pool.offer(uid := f"pod-{number}", shape)
        present.append((uid, gpus, is_placed))
        asked, offered, held = asked + gpus, offered + gpus, held + gpus * is_placed
        if asked > pool.gpus or not departures:
            samples.append(held)
            large += [is_placed] * (gpus == LARGE)
    figure = statistics.mean(samples) if departures else held
    return Figures(
        100 * figure / pool.gpus, 100 * statistics.mean(large or [0]), time.process_time() - started
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path)
    parser.add_argument("pods", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--departures", action="store_true")
    parser.add_argument("--tightest", action="store_true", help="also run the tightest fit")
    options = parser.parse_args()
    print("| pods | order | GPUs held: mean | least | 8-GPU pods placed | CPU a run |")
    print("| --- | --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor() as workers:
        for pods in options.pods:
            for learns in (True, False) if options.tightest else (True,):
                futures = [
                    workers.submit(run, options.nodes, pods, seed, options.departures, learns)
                    for seed in range(options.seeds)
                ]
                held, large, seconds = zip(*(each.result() for each in futures), strict=True)
                print(
                    f"| {pods.stem} | {'least waste' if learns else 'tightest'} "
                    f"| {statistics.mean(held):.2f}% | {min(held):.2f}% "
                    f"| {statistics.mean(large):.1f}% | {statistics.mean(seconds):.1f} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
