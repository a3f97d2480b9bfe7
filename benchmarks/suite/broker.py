"""On real Kafka: the rate at which a backlog of jobs becomes committed decisions, and latency.

The scheduler and the bare loop read the same topic with the same settings. Each is timed from
its first read, with its producer ready, to its last commit. The target is judged against the loop
whose transactions are as large as the scheduler's. The broker's CPU and memory aren't counted.
"""

import statistics
import tempfile
import threading
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import psutil
from benchmarks.failover import Bench, Kafka, open_log, send, settle
from confluent_kafka import Consumer, Producer, TopicPartition
from msgspec.structs import replace

from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import open_envelope
from fairtide.log.topics import Topic
from fairtide.model.events import PodEvent
from fairtide.processors.scheduler import Scheduler

from .growth import ORDINARY_PODS_A_NODE, ordinary_jobs
from .pool import make_nodes
from .process import BenchError, Run

__all__ = [
    "Kafka",
    "make_backlog",
    "measure_bare",
    "measure_latency",
    "measure_scheduler",
    "new_name",
]

_PATIENCE_S = 60
_FETCH_RECORDS = 1_000


def new_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def make_backlog(brokers: str, pool: str, jobs: int, in_arrays: bool = False) -> Run:
    """A new pool whose scheduler has seen the nodes, and none of the jobs, which all fit."""
    with closing(open_log(brokers, pool, create=True)) as log:
        send(log, *make_nodes(-(-jobs // ORDINARY_PODS_A_NODE)))
        with closing(Scheduler(log)) as scheduler:
            settle(scheduler)
        send(log, *(_as_arrays if in_arrays else iter)(ordinary_jobs(jobs)))
    return Run()


def _as_arrays(jobs: Iterable[PodEvent]) -> list[PodEvent]:
    """One for all the jobs of each queue and shape."""
    alike = defaultdict(list)
    for job in jobs:
        alike[job.queue, job.shape.key].append(job)
    return [replace(each[0], array_size=len(each)) for each in alike.values()]


def measure_scheduler(brokers: str, pool: str, jobs: int) -> Run:
    with (
        closing(open_log(brokers, pool)) as log,
        closing(Scheduler(log)) as scheduler,
    ):
        started_s, placed, rounds, phases_us = time.perf_counter(), 0, 0, Counter()
        while placed < jobs:
            if not (step := scheduler.step(_PATIENCE_S)):
                raise BenchError(f"only {placed:,} of {jobs:,} jobs were placed")
            placed += step.record.report.pods_placed
            rounds += 1
            phases_us.update(step.timings_us)
        rate = jobs / (time.perf_counter() - started_s)
    figures = {"events_a_second": rate} | {f"{name}_s": us / 1e6 for name, us in phases_us.items()}
    return Run(figures=figures, work={"placed": placed, "transactions": rounds})


def measure_bare(brokers: str, pool: str, jobs: int, batch_records: int) -> Run:
    """Copy each job to another pool's topic, unread, with the offsets in the transaction."""
    with closing(open_log(brokers, pool)) as log:
        source = log.settings
    with closing(_new_log(brokers)) as log:
        name, target = log.settings.name("bare"), log.settings.name(Topic.DECISIONS)
    config = source.producer_config({"compression.type": "lz4"})
    producer = Producer(config | {"transactional.id": name})
    producer.list_topics(target, timeout=_PATIENCE_S)
    producer.init_transactions(_PATIENCE_S)
    with closing(
        Consumer(source.consumer_config(name) | {"enable.partition.eof": False})
    ) as reader:
        start = TopicPartition(source.name(Topic.JOBS), 0, 0)
        reader.get_watermark_offsets(start, _PATIENCE_S)
        reader.committed([start], _PATIENCE_S)  # finds the group's coordinator
        started_s, batches = time.perf_counter(), range(0, jobs, batch_records)
        reader.assign([start])
        for first in batches:
            producer.begin_transaction()
            _copy(reader, producer, target, min(batch_records, jobs - first))
            offsets, group = reader.position([start]), reader.consumer_group_metadata()
            producer.send_offsets_to_transaction(offsets, group, _PATIENCE_S)
            producer.commit_transaction(_PATIENCE_S)
        rate = jobs / (time.perf_counter() - started_s)
    work = {"copied": offsets[0].offset, "transactions": len(batches)}
    return Run(figures={"events_a_second": rate}, work=work)


def measure_latency(brokers: str, nodes: int, seconds: int) -> Run:
    """From when a job was due to be sent until a subscriber has its decision.

    The policy is the default one. The work says how many snapshots it met, since each is a short
    stall. CPU and memory are those of `fairtide run`.
    """
    done, sizes = threading.Event(), []
    with tempfile.TemporaryDirectory() as folder, closing(_new_log(brokers)) as log:
        bench = Bench(log, Path(folder), nodes * ORDINARY_PODS_A_NODE, repeats=1)
        bench.fill(nodes)
        threading.Thread(target=_watch_children, args=(done, sizes), daemon=True).start()
        start = log.span(Topic.ROUNDS).end
        waits_s, cpu_s = bench.latency(seconds)
        done.set()
        codec = Codec(log)
        rounds = [open_envelope(codec, each.value)[1] for each in log.read(Topic.ROUNDS, start)]
    work = {"rounds": len(rounds), "snapshots": sum(bool(each.snapshot) for each in rounds)}
    cuts_s = statistics.quantiles(waits_s, n=100)
    figures = {"median_s": cuts_s[49], "p99_s": cuts_s[98], "most_s": max(waits_s)}
    return Run(figures=figures, work=work, cpu_s=cpu_s, peak_mib=max(sizes) / 2**20)


def _new_log(brokers: str) -> Log:
    return open_log(brokers, new_name(), create=True)


def _copy(reader: Consumer, producer: Producer, target: str, count: int) -> None:
    produce = producer.produce
    while count:
        messages = reader.consume(min(count, _FETCH_RECORDS), _PATIENCE_S)
        if not messages or messages[-1].error():
            raise BenchError("the bare loop couldn't read its events")
        for message in messages:
            produce(target, message.value(), None, 0)
        count -= len(messages)


def _watch_children(done: threading.Event, sizes: list[int]) -> None:
    while not done.wait(0.5):
        with suppress(psutil.NoSuchProcess):
            sizes += [child.memory_info().rss for child in psutil.Process().children()]
