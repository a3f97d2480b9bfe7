"""The web page at 5,000 nodes and 100,000 pods, on a real Redis and in headless Chromium.

python benchmarks/web.py [--cold] [--long-log DIR]

`--long-log` adds the first chart of a log, such as `fairtide simulate --log` makes of a long trace.
"""

import argparse
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from fairtide.log.folder.log import FolderLog  # noqa: E402
from fairtide.model.events import NodeEvent, PodEvent  # noqa: E402
from fairtide.model.shape import Shape  # noqa: E402
from fairtide.processors.scheduler import Scheduler  # noqa: E402
from servers import Redis  # noqa: E402
from support.pools import FAIRTIDE, send, settle  # noqa: E402
from support.web import chromium, fill_redis  # noqa: E402

NODES, PODS, QUEUES, REPEATS = 5_000, 100_000, 100, 5
VIEWS = {  # each with what is drawn last
    "queues": ".chart",
    "nodes": ".squares",
    "rounds": ".chart",
    "pods?text=job-99999": ".verdict",
}
QUESTIONS = ("overview", "queues", "node-map", "pods?text=job-99999", "explain?pod=job-99999")
COLD_REPEATS = 3


def write_log(log):
    room = {"cpu": "64", "memory": "512Gi"}
    nodes = [NodeEvent(time_ms=1, name=f"node-{n}", allocatable=room) for n in range(NODES)]
    shapes = [Shape(requests={"cpu": str(1 + n), "memory": f"{4 + n}Gi"}) for n in range(7)]
    pods = [
        PodEvent(
            time_ms=1, uid=f"u{n}", name=f"job-{n}", queue=f"team-{n % QUEUES}", shape=shapes[n % 7]
        )
        for n in range(PODS)
    ]
    with closing(Scheduler(log, read_back=False)) as scheduler:
        for events in (nodes, *(pods[start : start + 20_000] for start in range(0, PODS, 20_000))):
            send(log, *events)
            settle(scheduler)


@contextmanager
def served(*source):
    command = [FAIRTIDE, "serve", *source, "--http", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.terminate()


def children_cpu_s(word=""):
    """Of Redis, the server and the browser together, or of those with the word in their command."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4]) if not word or word in child.cmdline() else 0
    return total


def timed(action, *arguments):
    """Milliseconds on the clock, and of CPU."""
    used_s, started = children_cpu_s(), time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - started) * 1000, (children_cpu_s() - used_s) * 1000


def print_figures(label, *figures):
    print(f"{label:44}" + "".join(f"{each:11,.0f}" for each in figures), flush=True)


def report(label, action, *arguments):
    wall_ms, cpu_ms = zip(*(timed(action, *arguments) for _ in range(1 + REPEATS)), strict=True)
    print_figures(label, wall_ms[0], median(wall_ms[1:]), cpu_ms[0], mean(cpu_ms[1:]))


def ask(address, question):
    with closing(HTTPConnection(address)) as connection:
        connection.request("GET", f"/api/{question}")
        reply = connection.getresponse()
        body = reply.read()
        assert reply.status == 200, body


def load(page, address, view):
    page.goto("about:blank")
    page.goto(f"http://{address}/#/{view}")
    page.wait_for_function(
        "last => document.querySelector(last)?.offsetHeight", arg=VIEWS[view], timeout=0
    )


def measure(title, address):
    print(f"\n{title + ', in ms':44}      first      later  first CPU  later CPU")
    for question in QUESTIONS:
        report(f"GET /api/{question}", ask, address, question)
    with chromium() as browser:
        page = browser.new_page(bypass_csp=True)  # for the function that waits
        for view in VIEWS:
            report(f"load #/{view}", load, page, address, view)


def measure_cold(title, folder, views):
    """Each load meets a server that has just started, and so has read nothing."""
    print(f"\n{title + ', in ms':44}     median    all CPU server CPU")
    with chromium() as browser:
        page = browser.new_page(bypass_csp=True)
        for view in views:
            runs = []
            for _ in range(COLD_REPEATS):
                with served("--log", folder) as address:
                    idle_s, figures = children_cpu_s("serve"), timed(load, page, address, view)
                    runs.append((*figures, (children_cpu_s("serve") - idle_s) * 1000))
                    page.goto("about:blank")
            print_figures(f"load #/{view}", *map(median, zip(*runs, strict=True)))


def measure_warm(folder, scratch):
    with Redis(scratch / "redis") as redis:
        with closing(FolderLog(folder)) as log:
            fill_redis(log, redis.url)
        with served("--redis", redis.url, "--pool", "default") as address:
            measure("From Redis", address)
    with served("--log", folder) as address:
        measure("From a log folder", address)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", action="store_true", help="only loads from a new server")
    parser.add_argument("--long-log", type=Path, metavar="DIR")
    options = parser.parse_args()
    if options.long_log:
        measure_cold("The long log, from a new server", options.long_log, ["queues"])
    with TemporaryDirectory() as scratch:
        with closing(FolderLog.create(folder := Path(scratch, "log"))) as log:
            write_log(log)
        measure_cold("A log folder, from a new server", folder, VIEWS)
        if not options.cold:
            measure_warm(folder, Path(scratch))


if __name__ == "__main__":
    main()
