"""Carry out a pool's decisions for jobs. Here a job is only printed, and ends at once.

python examples/consumer.py 127.0.0.1:9092 demo [--start ROUND] [--jobs COUNT]
"""

import argparse
import contextlib

import fairtide

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("brokers")
parser.add_argument("pool")
parser.add_argument("--start", type=int, default=1, help="one more than the last round handled")
parser.add_argument("--jobs", type=int, help="stop after this many jobs")
arguments = parser.parse_args()

started = 0
with (
    contextlib.suppress(KeyboardInterrupt),
    fairtide.connect(arguments.brokers, arguments.pool) as pool,
):
    for whole in pool.rounds(arguments.start):
        for stop in whole.stops:
            if stop.job:  # a cluster's pods are its bridge's business
                print(f"round {whole.number}: stop {stop.pod} ({stop.reason})", flush=True)
                pool.report_stopped(stop)
        for start in whole.starts:
            if start.job:
                print(f"round {whole.number}: start {start.pod} on {start.node}", flush=True)
                pool.report_end(start.uid)
                started += 1
        # A real consumer saves `whole.number` here, to resume after it.
        if arguments.jobs and started >= arguments.jobs:
            break
