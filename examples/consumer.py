"""Carry out a pool's decisions for jobs. Here a job is only printed, and ends at once.

python examples/consumer.py 127.0.0.1:9092 lab [--checkpoint FILE] [--jobs COUNT]
"""

import argparse
import contextlib
from pathlib import Path

import fairtide

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("brokers")
parser.add_argument("pool")
parser.add_argument("--start", type=int, default=1, help="the first round, without a checkpoint")
parser.add_argument("--checkpoint", type=Path, help="keeps the last round handled, to resume after")
parser.add_argument("--jobs", type=int, help="stop after this many jobs")
arguments = parser.parse_args()

checkpoint, started = arguments.checkpoint, 0
with (
    contextlib.suppress(KeyboardInterrupt),
    fairtide.connect(arguments.brokers, arguments.pool) as pool,
):
    if checkpoint and checkpoint.exists():
        number, round_hash = checkpoint.read_text().split(":")
        # Fails if Kafka was restored from a backup that lacks this round.
        rounds = pool.rounds(after=(int(number), round_hash))
    else:
        rounds = pool.rounds(arguments.start)
    for whole in rounds:
        for stop in whole.stops:
            if stop.job:  # a cluster's pods are its bridge's business
                print(f"round {whole.number}: stop {stop.pod} ({stop.reason})", flush=True)
                if stop.reason == fairtide.Cause.TIMED_OUT:  # it would never start again
                    pool.report_end(stop.uid, failed=True)
                else:
                    pool.report_stopped(stop)
        for start in whole.starts:
            if start.job:
                print(f"round {whole.number}: start {start.pod} on {start.node}", flush=True)
                pool.report_end(start.uid)
                started += 1
        if checkpoint:  # replaced whole, so that a kill can't leave half of it
            draft = Path(f"{checkpoint}.new")
            draft.write_text(f"{whole.number}:{whole.hash}")
            draft.replace(checkpoint)
        if arguments.jobs and started >= arguments.jobs:
            break
