"""How far the views trail the scheduler under load, and how quickly `explain` answers.

Starts its own Kafka, Redis, `fairtide run` and `fairtide views`, on loopback.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil
from redis import Redis as RedisClient

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Log, Message
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.rounds import open_envelope
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent, Phase, PodEvent
from fairtide.model.rows import PodState
from fairtide.model.shape import Shape
from fairtide.views.query import NotReady
from fairtide.views.records.stamps import Overview
from fairtide.views.redis_query import RedisQuery

sys.path.append(str(Path(__file__).resolve().parent.parent / "tools"))
from servers import Kafka, Redis

POOL = "bench"
QUEUES = [f"org-{n // 10}.team-{n % 10}" for n in range(100)]
SHAPES = [
    Shape(requests={"cpu": str(1 + n % 7), "memory": f"{1024 + 32 * n}Mi"}) for n in range(200)
]
TICK_S = 0.05
PATIENCE_S = 1200


def arrival(number: int) -> Message:
    pick = random.Random(number)
    name, queue, shape = f"job-{number}", pick.choice(QUEUES), pick.choice(SHAPES)
    event = PodEvent(time_ms=int(time.time() * 1000), uid=name, name=name, queue=queue, shape=shape)
    return Message(encode(event))


def ending(number: int) -> Message:
    return Message(encode(PodEvent(time_ms=1, uid=f"job-{number}", phase=Phase.SUCCEEDED)))


def fill(log: Log, nodes: int, pods: int) -> None:
    """Nodes that hold about nine tenths of the pods."""
    cpu = round(pods * 4 * 0.9 / nodes)
    room = {"cpu": str(cpu), "memory": f"{cpu * 8}Gi"}
    events = (NodeEvent(time_ms=1, name=f"node-{n}", allocatable=room) for n in range(nodes))
    log.append(Topic.NODES, [Message(encode(event)) for event in events])
    for first in range(0, pods, 10_000):
        log.append(Topic.JOBS, list(map(arrival, range(first, min(first + 10_000, pods)))))


@contextmanager
def fairtide(*arguments: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "fairtide", *arguments, "--pool", POOL]
    with subprocess.Popen(command) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def await_view(query: RedisQuery, is_wanted: Callable[[Overview], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(NotReady):
            if is_wanted(query.overview()):
                return
        time.sleep(0.2)
    sys.exit("the views never caught up")


def watch(settings: KafkaSettings, query: RedisQuery, stop: Event) -> list[float]:
    """For each round, the seconds from a consumer's seeing it to Redis's showing it."""
    unshown: dict[int, float] = {}
    trails, deadline = [], time.monotonic() + PATIENCE_S
    with closing(KafkaLog(settings)) as log:
        codec, rounds = Codec(log), log.follow({Topic.ROUNDS: log.span(Topic.ROUNDS).end})
        while (unshown or not stop.is_set()) and time.monotonic() < deadline:
            for record in rounds.poll(timeout_s=0.02).get(Topic.ROUNDS, ()):
                unshown[open_envelope(codec, record.value)[1].number] = time.monotonic()
            shown = query.overview().stamp.round
            trails += [time.monotonic() - unshown.pop(n) for n in list(unshown) if n <= shown]
    return trails


def churn(log: Log, pods: int, rate: int, seconds: float) -> float:
    """The oldest pods end as new ones arrive. Returns the events a second that were sent."""
    started, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < seconds:
        numbers = range(sent, sent := int(elapsed * rate / 2))
        log.append(Topic.JOBS, [each for n in numbers for each in (ending(n), arrival(pods + n))])
        time.sleep(TICK_S)
    return 2 * sent / seconds


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def spread(values: list[float], scale: float, unit: str) -> str:
    ordered = sorted(value * scale for value in values)
    middle, high = ordered[len(ordered) // 2], ordered[len(ordered) * 99 // 100]
    return f"median {middle:.2f}, 99% {high:.2f}, worst {ordered[-1]:.2f} {unit} of {len(ordered)}"


def time_explain(query: RedisQuery, server: psutil.Process) -> None:
    names = [pod.pod for pod in query.search(states=[PodState.WAITING], limit=200).pods]
    times, counted, cpu_before = [], 0, time.process_time() + cpu_seconds(server)
    for name in names:
        started = time.perf_counter()
        counted += query.explain(name).nodes is not None
        times.append(time.perf_counter() - started)
    cpu_ms = (time.process_time() + cpu_seconds(server) - cpu_before) * 1000 / len(names)
    print(f"explain: {spread(times, 1000, 'ms')}; {counted} had their nodes counted")
    print(f"  CPU of client and Redis: {cpu_ms:.2f} ms each")
    others = {
        "queues": query.queues,
        "node map": query.node_map,
        "search": lambda: query.search("job-9999"),
        "near matches": lambda: query.search("jbo-99999"),
    }
    for label, ask in others.items():
        started, cpu_before = time.perf_counter(), time.process_time() + cpu_seconds(server)
        ask()
        cpu_ms = (time.process_time() + cpu_seconds(server) - cpu_before) * 1000
        print(f"{label}: {(time.perf_counter() - started) * 1000:.0f} ms, {cpu_ms:.0f} ms of CPU")


def measure(options: argparse.Namespace, stack: ExitStack) -> None:
    folder = Path(stack.enter_context(TemporaryDirectory()))
    kafka, redis = (stack.enter_context(kind(folder / kind.name)) for kind in (Kafka, Redis))
    settings, query = KafkaSettings(kafka.brokers, POOL), RedisQuery(redis.url, POOL)
    log = stack.enter_context(closing(KafkaLog(settings, create=True)))
    fill(log, options.nodes, options.pods)
    scheduler = stack.enter_context(fairtide("run", "--brokers", kafka.brokers))
    views = stack.enter_context(fairtide("views", "--brokers", kafka.brokers, "--redis", redis.url))
    await_view(query, lambda now: now.report.ended == "nothing-more-fits")
    await_view(query, lambda now: (now.stamp.age_ms or 0) - (now.stamp.unchecked_ms or 0) > 5000)
    print(f"{query.overview().report.pods_waiting:,} pods wait; load {psutil.getloadavg()[0]:.1f}")

    stop, before = Event(), (cpu_seconds(views), cpu_seconds(scheduler))
    with ThreadPoolExecutor() as threads:
        trails = threads.submit(watch, settings, query, stop)
        rate = churn(log, options.pods, options.rate, options.seconds)
        stop.set()
    print(f"trail at {rate:,.0f} pod events a second: {spread(trails.result(), 1, 's')} rounds")
    for name, process, spent in zip(("views", "run"), (views, scheduler), before, strict=True):
        cores = (cpu_seconds(process) - spent) / options.seconds
        print(f"  {name}: {cores:.2f} cores, {process.memory_info().rss >> 20} MiB")
    time_explain(query, psutil.Process(redis.pid))

    client = RedisClient.from_url(redis.url)
    print(f"Redis holds {client.info('memory')['used_memory'] >> 20} MiB")
    started, cpu_before = time.monotonic(), cpu_seconds(views)
    client.flushall()
    await_view(query, lambda _: True)
    cpu_s = cpu_seconds(views) - cpu_before
    print(f"refill: {time.monotonic() - started:.1f} s, {cpu_s:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--pods", type=int, default=100_000)
    parser.add_argument("--rate", type=int, default=1_000, help="pod events a second")
    parser.add_argument("--seconds", type=float, default=30)
    with ExitStack() as stack:
        measure(parser.parse_args(), stack)


if __name__ == "__main__":
    main()
