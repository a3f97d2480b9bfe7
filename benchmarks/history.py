"""Measure what a job adds to a pool's history on Kafka, and what archiving and restoring cost.

python benchmarks/history.py
python benchmarks/history.py --only restore --nodes 500
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from contextlib import closing
from itertools import count, islice
from pathlib import Path

from msgspec.structs import replace

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from fairtide.log.kafka.log import KafkaLog  # noqa: E402
from fairtide.log.kafka.settings import KafkaSettings  # noqa: E402
from fairtide.log.topics import Topic  # noqa: E402
from fairtide.model.events import Phase, PodEvent  # noqa: E402
from fairtide.model.shape import Shape  # noqa: E402
from fairtide.processors.scheduler import Scheduler  # noqa: E402
from servers import Kafka  # noqa: E402
from support.pools import FAIRTIDE, node, send, settle  # noqa: E402

PODS_A_NODE = 20
# Jobs a round, and how many are run: enough for at least one snapshot.
RATES = {1: 1_500, 10: 4_000, 100: 10_000}
_SHAPES = [Shape(requests={"cpu": f"{500 + 10 * n}m", "memory": f"{1 + n}Gi"}) for n in range(50)]


class Pool:
    """Full of running jobs, of 20 queues and 50 shapes."""

    def __init__(self, kafka, name, nodes):
        self.where = ["--brokers", kafka.brokers, "--pool", name]
        self.log = KafkaLog(KafkaSettings(kafka.brokers, name), create=True)
        self._files = lambda: (kafka.folder / "data").glob(f"fairtide.{name}.*/*.log")
        self._chance, self._now_ms = random.Random(0), time.time_ns() // 1_000_000 - 3_600_000
        self._jobs, self._running = map(self._job, count()), deque()
        self._scheduler = Scheduler(self.log, lambda: self._now_ms, read_back=False)
        room = {"cpu": "32", "memory": "2Ti"}
        self._round(*(replace(node(f"node-{n:05}"), allocatable=room) for n in range(nodes)))
        self.submit(nodes * PODS_A_NODE)

    def submit(self, jobs):
        self._running += (new := list(islice(self._jobs, jobs)))
        self._round(*new)

    def end(self, jobs):
        uids = [self._running.popleft().uid for _ in range(jobs)]
        self._round(*(PodEvent(time_ms=self._now_ms, uid=u, phase=Phase.SUCCEEDED) for u in uids))

    def sizes(self):
        """In bytes: of the records' values, and of a broker's files."""
        values = sum(len(record.value) for topic in Topic for record in self.log.read(topic))
        return values, sum(file.stat().st_size for file in self._files())

    def close(self):
        self._scheduler.close()
        self.log.close()

    def _job(self, number):
        pick = self._chance
        uid, queue = str(uuid.UUID(int=pick.getrandbits(128))), f"team-{pick.randrange(20)}"
        about = {"uid": uid, "name": f"job-{number:07}", "queue": queue}
        return PodEvent(time_ms=self._now_ms, shape=pick.choice(_SHAPES), **about)

    def _round(self, *events):
        self._now_ms += 43
        send(self.log, *events)
        settle(self._scheduler)


def cost_of(*arguments):
    """A command's seconds of CPU, and its peak in MiB."""
    process = subprocess.Popen([FAIRTIDE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"fairtide {arguments[0]} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def size_of(folder):
    return sum(file.stat().st_size for file in folder.glob("*/*"))


def measure_growth(kafka, folder):
    print("Bytes a job, from its submission to its end, on 100 nodes; and ms of CPU to archive it")
    print("jobs a round   records   on a broker   archived   ms")
    for rate, jobs in RATES.items():
        with closing(Pool(kafka, f"rate-{rate}", 100)) as pool:
            archive = folder / str(rate)
            before = (*pool.sizes(), cost_of("archive", archive, *pool.where)[0], size_of(archive))
            for _ in range(jobs // rate):
                pool.end(rate)
                pool.submit(rate)
            after = (*pool.sizes(), cost_of("archive", archive, *pool.where)[0], size_of(archive))
        values, disk, cpu_s, kept = ((a - b) / jobs for a, b in zip(after, before, strict=True))
        print(f"{rate:12} {values:9,.0f} {disk:13,.0f} {kept:10,.0f} {cpu_s * 1000:4.1f}")


def measure_restore(kafka, folder, nodes):
    with closing(Pool(kafka, "large", nodes)) as pool:
        print(f"With {nodes:,} nodes and {nodes * PODS_A_NODE:,} jobs, all placed in the export")
    new = ["--brokers", kafka.brokers, "--pool", "restored"]
    for command in (["archive", folder, *pool.where], ["restore", "--log", folder, *new]):
        print("{}: {:.0f} s of CPU, {:,.0f} MiB".format(command[0], *cost_of(*command)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("growth", "restore"))
    parser.add_argument("--nodes", type=int, default=5_000, help="of the pool that is restored")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Kafka(Path(name) / "kafka") as kafka:
        if options.only != "restore":
            measure_growth(kafka, Path(name))
        if options.only != "growth":
            measure_restore(kafka, Path(name) / "large", options.nodes)


if __name__ == "__main__":
    main()
