"""Kill gateways and schedulers under load, and measure what the gateway adds to a job's latency.

python benchmarks/gateway.py --only kills             # 50 kills and 13 freezes, on three brokers
python benchmarks/gateway.py --only latency           # 1,000 jobs a second, and their ends
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from itertools import accumulate, cycle
from pathlib import Path

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from fairtide.gateway.checkpoints import Origin  # noqa: E402
from fairtide.log.codec import Codec  # noqa: E402
from fairtide.log.kafka.admin import Admin  # noqa: E402
from fairtide.log.kafka.log import KafkaLog  # noqa: E402
from fairtide.log.kafka.settings import KafkaSettings  # noqa: E402
from fairtide.log.rounds import open_envelope  # noqa: E402
from fairtide.log.side_topics import FEED, team_topic  # noqa: E402
from fairtide.log.topics import Topic  # noqa: E402
from fairtide.sdk import Pool  # noqa: E402
from servers import Kafka, KafkaCluster  # noqa: E402
from support.daemons import Daemons  # noqa: E402
from support.gateway import end, job  # noqa: E402
from support.gateway_chaos import FAULTS, QUICK_ELECTIONS, GatewayChaos, role  # noqa: E402
from support.pools import eventually, node  # noqa: E402

PARTS = ("kills", "latency")
TARGET_P99_MS = 100
_TEAMS = ("a", "b", "c", "d")
_WARM_UP_S = 15  # the brokers' code is still being compiled
_SENDS_A_SECOND = 200
_RUN_S = 5
_SETTLE_S = 3


def kills(folder, wanted, seed):
    is_kill = (fault == "kill" for _, fault in cycle(FAULTS))
    faults = next(n for n, done in enumerate(accumulate(is_kill), 1) if done >= wanted)
    with (
        KafkaCluster(folder / "cluster", QUICK_ELECTIONS) as cluster,
        GatewayChaos(cluster.brokers, "kills", folder, seed) as chaos,
    ):
        counts = chaos.run(faults, lambda line: print(line, flush=True))
    print("The feed equals the decisions, each submission counts once, and the log replays:")
    print(", ".join(f"{number:,} {name}" for name, number in counts.items()))


def latency(folder, brokers, rate, seconds):
    """One reader notes when each record can first be read, on both sides of the gateway."""
    cluster = KafkaCluster(folder / "brokers") if brokers == 3 else Kafka(folder / "broker")
    with cluster, closing(Daemons(cluster.brokers, "latency", folder)) as daemons:
        settings = KafkaSettings(cluster.brokers, "latency")
        with Pool(KafkaLog(settings, create=True)) as pool:
            sections = {team: {} for team in _TEAMS}
            pool.set_policy({"queues": sections, "teams": sections})
            pool.emit(node(f"n{index}", "64") for index in range(rate // 5))
        scheduler, gateway = daemons.start("run"), daemons.start("gateway")
        admin, topics = Admin(settings), [settings.name(team_topic(team)) for team in _TEAMS]
        eventually(lambda: role(scheduler) == "leading" and all(map(admin.partitions, topics)))
        sender = multiprocessing.get_context("spawn").Process(
            target=_send, args=(settings, rate, _WARM_UP_S + seconds), daemon=True
        )
        process = psutil.Process(gateway.process.pid)
        cpu_s = sum(process.cpu_times()[:2])
        sender.start()
        seen = _observe(settings, topics, sender)
        cpu_s, memory = sum(process.cpu_times()[:2]) - cpu_s, process.memory_info().rss
        daemons.check()
    jobs = rate * (_WARM_UP_S + seconds)
    parts = _parts_ms(settings, seen, first=rate * _WARM_UP_S)
    if missed := rate * seconds - len(parts["in"]):
        sys.exit(f"{missed:,} jobs weren't placed within {_RUN_S} s: the machine can't keep up.")
    print(f"{rate * seconds:,} jobs at {rate:,} a second, and as many ends, on {brokers} broker(s)")
    for name, values in parts.items():
        p50, p99, most = (sorted(values)[int(at * (len(values) - 1))] for at in (0.5, 0.99, 1))
        print(f"{name:>26}: p50 {p50:6.1f} ms, p99 {p99:6.1f} ms, at most {most:6.1f} ms")
    print(f"The gateway took {cpu_s / jobs * 1e6:.0f} µs of CPU a job, and {memory >> 20} MiB.")
    return sorted(parts["added: in and out"])[int(0.99 * rate * seconds)] < TARGET_P99_MS


def _send(settings, rate, seconds):
    producer = Producer(settings.producer_config({"linger.ms": "1"}))
    topics = [settings.name(team_topic(team)) for team in _TEAMS]
    started_s, sent = time.monotonic(), 0
    while sent < rate * seconds:
        due = min(rate * seconds, int((time.monotonic() - started_s) * rate))
        for number in range(sent, due):
            producer.produce(topics[number % len(topics)], json.dumps(job(number)))
            if (earlier := number - rate * _RUN_S) >= 0:
                producer.produce(topics[earlier % len(topics)], json.dumps(end(earlier)))
        sent = due
        producer.poll(0)
        time.sleep(1 / _SENDS_A_SECOND)
    producer.flush(30)


def _observe(settings, topics, sender):
    names = [*topics, *map(settings.name, (Topic.JOBS, Topic.ROUNDS, FEED))]
    config = settings.reader_config() | {"enable.partition.eof": "false"}
    seen, quiet_at_s = [], time.monotonic()
    with closing(Consumer(config)) as consumer:
        consumer.assign([TopicPartition(name, 0, 0) for name in names])
        while sender.is_alive() or time.monotonic() < quiet_at_s:
            if (first := consumer.poll(0.1)) is not None:
                seen.append((time.time(), [first, *consumer.consume(10_000, 0)]))
                quiet_at_s = time.monotonic() + _SETTLE_S
    return seen


def _parts_ms(settings, seen, first):
    codec, submitted, forwarded, rounds, parts = Codec(), {}, {}, {}, defaultdict(list)
    said = []
    for at_s, messages in seen:
        for message in (each for each in messages if not each.error()):
            topic = message.topic().removeprefix(settings.name(""))
            if topic == Topic.ROUNDS:
                rounds[open_envelope(codec, message.value())[0].hash] = at_s
            elif topic == Topic.JOBS:
                if origin := Origin.of(message.key()):
                    forwarded[team_topic(origin.team), origin.offset] = at_s
            elif (fields := json.loads(message.value()))["kind"] == "job":
                submitted[fields["uid"]] = at_s, (topic, message.offset()), message.timestamp()[1]
            elif fields["kind"] == "placed" and int(fields["team_uid"]) >= first:
                said.append((at_s, int(fields["team_uid"]), fields["round_hash"]))
    for at_s, number, round_hash in said:
        submitted_s, place, appended_ms = submitted[number]
        in_s, out_s = forwarded[place] - submitted_s, at_s - rounds[round_hash]
        parts["in"].append(1000 * in_s)
        parts["out"].append(1000 * out_s)
        parts["added: in and out"].append(1000 * (in_s + out_s))
        parts["with the scheduler's round"].append(1000 * (at_s - submitted_s))
        # A reader that lags sees both sides at once, and so would hide what the gateway adds.
        parts["the reader's own delay"].append(1000 * submitted_s - appended_ms)
        parts["added, and that delay"].append(1000 * (forwarded[place] + out_s) - appended_ms)
    return parts


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=int, default=1_000, help="jobs a second")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="for the latency")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fairtide-gateway-"))
    print(f"A failed run keeps its logs in {folder}", flush=True)
    if options.only != "latency":
        kills(folder, options.kills, options.seed)
    is_met = options.only == "kills" or latency(
        folder, options.brokers, options.rate, options.seconds
    )
    shutil.rmtree(folder)
    sys.exit(None if is_met else f"The gateway adds {TARGET_P99_MS} ms or more at p99.")


if __name__ == "__main__":
    main()
