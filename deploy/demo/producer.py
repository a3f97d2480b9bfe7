"""Play the day of `fairtide demo` on a live pool, again and again, at an hour a minute.

It submits the jobs and pretends to run them. FAIRTIDE_BROKERS and FAIRTIDE_POOL say where.
"""

import csv
import os
import time
import uuid
from collections.abc import Iterator
from itertools import count
from queue import SimpleQueue
from threading import Thread

import yaml

import fairtide
from fairtide.simulation.demo import HOUR_S, demo_files

SPEED = 60
FIRST_HOUR = 5.2  # just after a flood of jobs, so that there is something to see at once
GPU_MODEL = "nvidia.com/gpu.product"

Row = dict[str, str]


def connect() -> fairtide.Pool:
    return fairtide.connect(
        os.environ["FAIRTIDE_BROKERS"], os.environ["FAIRTIDE_POOL"], create=True
    )


def rows(name: str) -> list[Row]:
    return list(csv.DictReader(demo_files()[name].splitlines()))


def resources(row: Row) -> Row:
    return {"cpu": row["cpu"], "memory": row["memory"], "nvidia.com/gpu": row["gpu"]}


def arrivals() -> Iterator[tuple[float, Row]]:
    """Each job with the time to submit it, for ever."""
    midnight_s, jobs = time.time() - FIRST_HOUR * HOUR_S / SPEED, rows("jobs.csv")
    for day in count():
        for job in jobs:
            yield midnight_s + (day * 24 * HOUR_S + int(job["submit_seconds"])) / SPEED, job


def submit(pool: fairtide.Pool, job: Row) -> None:
    shape = fairtide.Shape(
        requests=resources(job),
        priority_class=job["priority_class"],
        node_selector={GPU_MODEL: job["gpu_model"]} if job["gpu_model"] else {},
    )
    # The uid carries the run time, so a restarted producer can end the jobs of the last one.
    uid = f"demo:{job['run_seconds']}:{uuid.uuid4().hex}"
    name = f"{job['name']}-{uid[-5:]}"
    if job["pods"] == "1":
        pool.submit_job(name, shape, queue=job["queue"], uid=uid)
    else:
        pool.submit_gang(name, int(job["pods"]), shape, queue=job["queue"], uid=uid)


def follow(inbox: SimpleQueue[fairtide.Round]) -> None:
    with connect() as pool:
        for whole in pool.rounds(0):
            inbox.put(whole)


def carry_out(pool: fairtide.Pool, whole: fairtide.Round, ends_s: dict[str, float]) -> None:
    """Only for its own jobs: whatever else you submit to the pool is yours to end."""
    for stop in whole.stops:
        if stop.uid.startswith("demo:"):
            ends_s.pop(stop.uid, None)
            pool.report_stopped(stop)
    for start in whole.starts:
        if start.uid.startswith("demo:"):
            ends_s[start.uid] = whole.time_ms / 1000 + int(start.uid.split(":")[1]) / SPEED


def play(pool: fairtide.Pool) -> None:
    inbox: SimpleQueue[fairtide.Round] = SimpleQueue()
    follower = Thread(target=follow, args=[inbox], daemon=True)
    follower.start()
    ends_s: dict[str, float] = {}
    for due_s, job in arrivals():
        while time.time() < due_s:
            if not follower.is_alive():
                raise SystemExit("can't follow the pool's decisions")
            while not inbox.empty():
                carry_out(pool, inbox.get(), ends_s)
            for uid in [uid for uid, end_s in ends_s.items() if end_s <= time.time()]:
                pool.report_end(uid)
                del ends_s[uid]
            time.sleep(0.2)
        submit(pool, job)


def main() -> None:
    with connect() as pool:
        policy = yaml.safe_load(demo_files()["policy.yaml"])
        teams = {queue: {} for queue in policy["queues"] if "." not in queue}
        pool.set_policy(policy | {"teams": teams})
        for node in rows("nodes.csv"):
            pool.add_node(node["name"], resources(node), labels={GPU_MODEL: node["gpu_model"]})
        print("Sent the policy and the nodes. Submitting jobs until stopped.")
        play(pool)


if __name__ == "__main__":
    main()
