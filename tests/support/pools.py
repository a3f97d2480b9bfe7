"""Small events, and real `fairtide` processes, for the tests of the scheduler and the SDK."""

import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent, Phase, PodEvent, topic_of
from fairtide.model.shape import Shape

FAIRTIDE = str(Path(sys.executable).with_name("fairtide"))


def node(name, cpu="4"):
    return NodeEvent(time_ms=1, name=name, allocatable={"cpu": cpu})


def job(name, cpu="1", priority=0):
    shape = Shape(requests={"cpu": cpu}, priority=priority)
    return PodEvent(time_ms=1, uid=name, name=name, shape=shape)


def foreign_pod(name, on, cpu="4"):
    shape = Shape(requests={"cpu": cpu}, foreign=True)
    return PodEvent(time_ms=1, cluster="default", uid=name, name=name, shape=shape, node=on)


def end(name):
    return PodEvent(time_ms=2, uid=name, phase=Phase.SUCCEEDED)


def send(log, *events):
    by_topic = {}
    for event in events:
        by_topic.setdefault(Topic(topic_of(event)), []).append(Message(encode(event)))
    for topic, messages in by_topic.items():
        log.append(topic, messages)


def settle(scheduler):
    return list(iter(scheduler.step, None))


def fairtide(*arguments, timeout=120):
    command = [FAIRTIDE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)


def eventually(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Run:
    """A `fairtide run` process, once it has said `until`. Keywords are librdkafka properties."""

    def __init__(self, brokers, pool, log_file, *, until="leading", program=FAIRTIDE, **properties):
        self._log_file = log_file
        self._until = until
        variables = {
            f"FAIRTIDE_KAFKA_{name.upper()}": str(value) for name, value in properties.items()
        }
        with log_file.open("w") as stderr:
            command = [program, "run", "--brokers", brokers, "--pool", pool, "--http", "0"]
            self.process = subprocess.Popen(command, stderr=stderr, env=os.environ | variables)

    def __enter__(self):
        try:
            eventually(lambda: self._until in self.said or self.process.poll() is not None)
            assert self._until in self.said, self.said
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return self._log_file.read_text()

    def get(self, path):
        address = re.search(r"on (127\.0\.0\.1:\d+)", self.said)[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{address}{path}", timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    @property
    def leads(self):
        _, text = self.get("/metrics")
        return set(re.findall(r'^fairtide_leader{pool="(.*)"} 1', text, re.MULTILINE))

    def metric(self, name):
        _, text = self.get("/metrics")
        return float(re.search(rf"^fairtide_{name}{{.*}} (.*)", text, re.MULTILINE)[1])
