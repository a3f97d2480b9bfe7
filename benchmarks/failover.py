"""Measure failover and cold start, with `fairtide run` on real Kafka.

python benchmarks/failover.py                      # 5,000 nodes and 100,000 running pods
python benchmarks/failover.py --only cold-start --nodes 500 --pods 10000
"""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from fairtide.log.topics import INPUTS  # noqa: E402
from fairtide.model.events import PodEvent  # noqa: E402
from fairtide.model.shape import Shape  # noqa: E402
from fairtide.processors.scheduler import Scheduler  # noqa: E402
from fairtide.sdk import Pool, connect  # noqa: E402
from servers import Kafka  # noqa: E402
from support.pools import Run, end, eventually, node, send, settle  # noqa: E402

PARTS = ("failover", "cold-start")
_SHAPES = [Shape(requests={"cpu": f"{500 + 10 * index}m"}) for index in range(50)]
_QUEUES = 20
_TAIL_ROUNDS = 3  # after the snapshot, so that both cold starts have the same work left
_PODS_A_SECOND = 1_000
_SENDS_A_SECOND = 100
_PATIENCE_S = 900


def open_log(brokers, pool, *, create=False):
    """By way of the SDK, whose names are the same in the earlier releases that this runs under."""
    return connect(brokers, pool, create=create)._log


class Bench:
    def __init__(self, log, folder, pods, repeats):
        self._log, self._pods, self._repeats = log, pods, repeats
        self._files = (folder / f"run-{number}.log" for number in count())
        self._numbers = count()
        self._running = deque()

    def fill(self, nodes):
        """Every pod runs, and a snapshot has just been written."""
        cpus = str(2 * self._pods // nodes + 2)
        send(self._log, *(node(f"n{index}", cpus) for index in range(nodes)))
        send(self._log, *self._jobs(self._pods))
        with closing(Scheduler(self._log)) as scheduler:
            while settle(scheduler) or scheduler.next_deadline_ms:
                time.sleep(0.1)
            self._churn_to_snapshot(scheduler)

    def failover(self):
        with ExitStack() as stack:
            leader = self._start(stack, "leading")
            rounds = self._subscribe(stack)
            for name, number in (("kill -9", signal.SIGKILL), ("graceful stop", signal.SIGTERM)):
                times = []
                for _ in range(self._repeats):
                    standby = self._start(stack, "standing by")
                    self._place_one(rounds)
                    time.sleep(2)  # for it to join the election
                    cpu_s, started_s = _cpu_s(standby), time.monotonic()
                    leader.process.send_signal(number)
                    # A job sent earlier might still be placed by a leader that is stopping.
                    eventually(lambda run=standby: "leading" in run.said, _PATIENCE_S)
                    self._place_one(rounds)
                    times.append((time.monotonic() - started_s, _cpu_s(standby) - cpu_s))
                    leader = standby
                _report(f"first decision after {name}", times)
            _stop(leader)

    def latency(self, seconds):
        """Each job's wait for its decision, and the leader's CPU. A new job ends the oldest."""
        with ExitStack() as stack, ThreadPoolExecutor() as threads:
            leader = self._start(stack, "leading")
            listener = stack.enter_context(
                closing(open_log(self._log.settings.brokers, self._log.pool))
            )
            rounds = Pool(listener).rounds()
            self._place_one(rounds)
            sent_s, cpu_s, started_s = {}, _cpu_s(leader), time.monotonic()
            heard = threads.submit(_hear, rounds, seconds * _PODS_A_SECOND)
            while len(sent_s) < seconds * _PODS_A_SECOND:
                time.sleep(max(0, started_s + len(sent_s) / _PODS_A_SECOND - time.monotonic()))
                self._send_due(sent_s, started_s, seconds)
            waits_s = [at_s - sent_s[uid] for uid, at_s in heard.result().items()]
            cpu_s = _cpu_s(leader) - cpu_s
            _stop(leader)
        return waits_s, cpu_s

    def cold_start(self):
        inputs, medians = 0, []
        for _ in range(2):
            with closing(Scheduler(self._log)) as scheduler:
                while self._inputs() < 10 * inputs:
                    self._churn(scheduler)
                self._churn_to_snapshot(scheduler)
                for _ in range(_TAIL_ROUNDS):
                    self._churn(scheduler)
            inputs = self._inputs()
            times = [self._cold_start() for _ in range(self._repeats)]
            medians.append(_report(f"cold start after {inputs:,} events", times))
        wall, cpu = (after / before - 1 for before, after in zip(*medians, strict=True))
        print(f"ten times the history changes it by {wall:+.0%} (CPU {cpu:+.0%})")

    def _cold_start(self):
        with ExitStack() as stack:
            started_s = time.monotonic()
            run = self._start(stack, "leading")
            self._place_one(self._subscribe(stack))
            times = time.monotonic() - started_s, _cpu_s(run)
            _stop(run)
        return times

    def _send_due(self, sent_s, started_s, seconds):
        """Send all jobs due by now. Each counts from when it was due, however late this is."""
        elapsed_s = min(seconds, time.monotonic() - started_s + 1 / _SENDS_A_SECOND)
        jobs = self._jobs(round(elapsed_s * _PODS_A_SECOND) - len(sent_s))
        for job in jobs:
            sent_s[job.uid] = min(time.monotonic(), started_s + len(sent_s) / _PODS_A_SECOND)
        send(self._log, *jobs, *(end(self._running.popleft()) for _ in jobs))

    def _jobs(self, how_many):
        jobs = []
        for _, number in zip(range(how_many), self._numbers, strict=False):
            name, shape = f"job-{number}", _SHAPES[number % len(_SHAPES)]
            queue = f"team-{number % _QUEUES}"
            jobs.append(PodEvent(time_ms=1, uid=name, name=name, queue=queue, shape=shape))
            self._running.append(name)
        return jobs

    def _churn(self, scheduler):
        jobs = self._jobs(self._pods // 20)
        send(self._log, *jobs, *(end(self._running.popleft()) for _ in jobs))
        return scheduler.step()

    def _churn_to_snapshot(self, scheduler):
        while not (step := self._churn(scheduler)).record.snapshot:
            pass
        return step

    def _inputs(self):
        return sum(self._log.ends(INPUTS).values())

    def _start(self, stack, until):
        settings = self._log.settings
        run = Run(settings.brokers, settings.pool, next(self._files), until="")
        stack.enter_context(run)
        eventually(lambda: until in run.said, _PATIENCE_S)
        return run

    def _subscribe(self, stack):
        return stack.enter_context(closing(Pool(self._log).rounds()))

    def _place_one(self, rounds):
        send(self._log, *self._jobs(1))
        next(rounds)


def _hear(rounds, total):
    heard_s = {}
    while len(heard_s) < total:
        starts = next(rounds).starts
        heard_s.update(dict.fromkeys((each.uid for each in starts), time.monotonic()))
    return heard_s


def _cpu_s(run):
    return sum(psutil.Process(run.process.pid).cpu_times()[:2])


def _stop(run):
    run.process.terminate()
    run.process.wait()


def _report(what, times):
    walls, cpus = zip(*times, strict=True)
    wall_s, cpu_s = statistics.median(walls), statistics.median(cpus)
    print(f"{what}: median {wall_s:.2f} s, most {max(walls):.2f} s (CPU {cpu_s:.2f} s)")
    return wall_s, cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--pods", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3, help="of each failover and cold start")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    stock = {"group.min.session.timeout.ms": 6_000, "group.initial.rebalance.delay.ms": 3_000}
    with (
        tempfile.TemporaryDirectory() as folder,
        Kafka(Path(folder) / "kafka", stock) as kafka,
        closing(open_log(kafka.brokers, "bench", create=True)) as log,
    ):
        print(f"{options.nodes:,} nodes, {options.pods:,} pods")
        bench = Bench(log, Path(folder), options.pods, options.repeats)
        # Ended pods are forgotten at once, as they would be if the history had taken days.
        Pool(log).set_policy({"events": {"tombstone_minutes": 0.001}})
        bench.fill(options.nodes)
        if "failover" in options.only:
            bench.failover()
        if "cold-start" in options.only:
            bench.cold_start()


if __name__ == "__main__":
    main()
