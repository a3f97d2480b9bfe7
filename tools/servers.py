"""Real Kafka and Redis servers on loopback, for `make stack` and for the tests.

`python tools/servers.py up` starts both in the background, and `down` stops them. The Makefile
installs the servers themselves.
"""

import argparse
import base64
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Self

from relay import Link, Relay

BUILD = Path(__file__).resolve().parent.parent / ".build"
HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 60


class ServerError(Exception):
    """A server can't be started or stopped. The message is for the user."""


_given: set[int] = set()  # a server may be between a stop and a start


def free_ports(count: int) -> list[int]:
    """Below the ports that outgoing connections take, and apart from other test workers'."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw7")[2:]) % 8
    ports = range(16_000 + 2_000 * worker, 18_000 + 2_000 * worker)
    chosen = list(
        islice(filter(is_free, random.SystemRandom().sample(sorted({*ports} - _given), 200)), count)
    )
    _given.update(chosen)
    return chosen


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def wait_until(condition: Callable[[], bool], seconds: float, poll_seconds: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_seconds)
    return True


class Server:
    """One server, with its settings, data, log and pid file in one folder.

    The data and ports outlast `stop` and `kill`, so `start` also restarts.
    """

    name: str
    ready_line: bytes

    def __init__(self, folder: Path, ports: list[int]) -> None:
        self.folder = folder.resolve()
        self.ports = ports
        self.port = ports[0]
        self.config = self.folder / "server.conf"
        self.log = self.folder / "server.log"
        self.pid_file = self.folder / "server.pid"
        self._children: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def prepare(self) -> list[str]:
        """Write the settings, and return a command that names `self.config`."""
        raise NotImplementedError

    @property
    def pid(self) -> int | None:
        """The running server's pid. Pids are reused, so the process must name our settings."""
        if not self.pid_file.exists():
            return None
        pid = self.pid_file.read_text()
        found = subprocess.run(["ps", "-ww", "-o", "args=", pid], capture_output=True, check=False)
        return int(pid) if bytes(self.config) in found.stdout else None

    def require_free_ports(self) -> None:
        for port in self.ports:
            if not is_free(port):
                raise ServerError(
                    f"{self.name} can't start: another program is using {HOST}:{port}. "
                    "Stop that program and try again."
                )

    def start(self, *, detach: bool = False) -> None:
        """Return once the server is ready. Unless detached, it dies with this process."""
        if self.pid:
            return
        self._reap()
        self.require_free_ports()
        self.folder.mkdir(parents=True, exist_ok=True)
        command = self.prepare()
        try:
            with self.log.open("ab") as log:
                log_start = log.tell()
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=detach,
                    process_group=None if detach else 0,
                )
            self._children.append(process)
            self.pid_file.write_text(str(process.pid))
            if not detach:
                self._tie_to_this_process(process.pid)
            self._await_ready(process, log_start)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut the server down cleanly."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """Crash the server, as `kill -9` does."""
        self._end(signal.SIGKILL)

    def freeze(self) -> None:
        """Halt the process, as a long pause or a stuck machine does. Its sockets stay open."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, signal_number: int) -> None:
        if not (pid := self.pid):
            raise ServerError(f"{self.name} isn't running. See {self.log}.")
        os.kill(pid, signal_number)

    def _tie_to_this_process(self, group: int) -> None:
        # However this process ends, the pipe closes, and the shell kills the server's group.
        watcher = ["sh", "-c", "read -r _; kill -KILL 0"]
        self._children.append(subprocess.Popen(watcher, stdin=subprocess.PIPE, process_group=group))

    def _await_ready(self, process: subprocess.Popen[bytes], log_start: int) -> None:
        def is_ready() -> bool:
            return self.ready_line in self.log.read_bytes()[log_start:]

        wait_until(lambda: is_ready() or process.poll() is not None, START_TIMEOUT_SECONDS)
        if not is_ready():
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
            raise ServerError(f"{self.name} didn't start. {self.log} ends:\n{tail}")

    def _end(self, signal_number: int) -> None:
        if pid := self.pid:
            os.kill(pid, signal_number)
            # A dying process loses its command line a moment before it lets go of its ports.
            if not wait_until(
                lambda: all(map(is_free, self.ports)) and not self.pid, STOP_TIMEOUT_SECONDS
            ):
                raise ServerError(f"{self.name} (pid {pid}) didn't stop. See {self.log}.")
        self._reap()
        self.pid_file.unlink(missing_ok=True)

    def _reap(self) -> None:
        while self._children:
            with self._children.pop() as child:
                child.kill()


def _new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Kafka(Server):
    """A single-node Apache Kafka in KRaft mode.

    `properties` override the broker's settings, and may be changed between starts.
    """

    name = "Kafka"
    ready_line = b"Kafka Server started"
    heap = "1g"

    def __init__(
        self,
        folder: Path,
        properties: Mapping[str, object] | None = None,
        ports: list[int] | None = None,
    ) -> None:
        super().__init__(folder, ports or free_ports(2))
        self.controller_port = self.ports[1]
        self.brokers = f"{HOST}:{self.port}"
        self.properties = dict(properties or {})

    def prepare(self) -> list[str]:
        settings = self._default_properties() | self.properties
        self.config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        if not (self.folder / "data" / "meta.properties").exists():
            self._format_storage()
        return self._java("kafka.Kafka", str(self.config))

    def _default_properties(self) -> dict[str, object]:
        controller = f"{HOST}:{self.controller_port}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.brokers},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            # One node holds one copy, and needs few partitions of the internal topics.
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            # Quick group joins, failovers, aborts of dead transactions and restarts after a crash.
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 4000,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        }

    def _cluster_id(self) -> str:
        return _new_cluster_id()

    def _format_storage(self) -> None:
        arguments = ["format", f"--cluster-id={self._cluster_id()}", f"--config={self.config}"]
        command = self._java("kafka.tools.StorageTool", *arguments)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ServerError(f"Kafka's storage can't be formatted:\n{done.stdout}{done.stderr}")

    def _java(self, *arguments: str) -> list[str]:
        if not (BUILD / "kafka").is_dir() or not shutil.which("java"):
            raise ServerError("Kafka or Java isn't installed. Run `make servers`.")
        return [
            "java",
            f"-Xmx{self.heap}",
            # The quick compiler and the serial collector start soonest on few cores.
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Djava.net.preferIPv4Stack=true",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
            "-cp",
            str(BUILD / "kafka" / "*"),
            *arguments,
        ]


def _client_id(caller: socket.socket) -> str:
    """From the header of a connection's first request, which stays unread."""
    header = caller.recv(256, socket.MSG_PEEK)[12:]  # after size, API, version and correlation id
    return header[2 : 2 + int.from_bytes(header[:2])].decode(errors="replace")


class Broker(Kafka):
    """One node of a `KafkaCluster`. Clients and the other nodes reach it through relays."""

    heap = "384m"
    LISTENERS = ("PLAINTEXT", "CONTROLLER", "REPLICATION")

    def __init__(
        self, cluster: "KafkaCluster", node_id: int, folder: Path, properties: Mapping[str, object]
    ) -> None:
        super().__init__(folder, properties, free_ports(len(self.LISTENERS)))
        self.name = f"Kafka broker {node_id}"
        self.node_id = node_id
        self.link = Link()  # to the other nodes
        self._client_link = Link()
        self.advertised = dict(zip(self.LISTENERS, free_ports(len(self.LISTENERS)), strict=True))
        self.brokers = f"{HOST}:{self.advertised['PLAINTEXT']}"
        self._cluster = cluster
        self._relays: list[Relay] = []

    def start(self, *, detach: bool = False) -> None:
        if not self._relays:
            for (listener, advertised), port in zip(
                self.advertised.items(), self.ports, strict=True
            ):
                links_of = self._client_links if listener == "PLAINTEXT" else self._peer_links
                self._relays.append(Relay((HOST, advertised), (HOST, port), links_of))
        super().start(detach=detach)

    def cut_off(self, *, from_clients: bool = True) -> None:
        """Silently stop its traffic with the other nodes and with clients, while it runs on."""
        self.link.cut()
        if from_clients:
            self._client_link.cut()

    def reconnect(self) -> None:
        self.link.restore()
        self._client_link.restore()

    def restore(self) -> None:
        """Undo whatever was done to it."""
        self.reconnect()
        self.start()
        self.thaw()

    def _end(self, signal_number: int) -> None:
        super()._end(signal_number)
        while self._relays:
            self._relays.pop().close()

    def _client_links(self, caller: socket.socket) -> list[Link]:
        return [self._client_link, *self._cluster.links_of_client(caller)]

    def _peer_links(self, caller: socket.socket) -> list[Link]:
        """A node's client ids hold its number, as `raft-client-2` does."""
        if not (number := re.search(r"\d", _client_id(caller))):
            raise ConnectionAbortedError
        return [self.link, self._cluster.nodes[int(number[0])].link]

    def _cluster_id(self) -> str:
        return self._cluster.cluster_id

    def _default_properties(self) -> dict[str, object]:
        def listeners(ports: Iterable[int]) -> str:
            pairs = zip(self.LISTENERS, ports, strict=True)
            return ",".join(f"{listener}://{HOST}:{port}" for listener, port in pairs)

        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "listeners": listeners(self.ports),
            "advertised.listeners": listeners(self.advertised.values()),
            "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in self.LISTENERS),
            "inter.broker.listener.name": "REPLICATION",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{node.node_id}@{HOST}:{node.advertised['CONTROLLER']}"
                for node in self._cluster.nodes.values()
            ),
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            # Timeouts and the internal topics' three copies are Kafka's own. Only sizes are cut.
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "num.network.threads": 1,
            "num.io.threads": 4,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        }


class KafkaCluster:
    """Three nodes, each a broker and a controller. Any one can be lost.

    `nodes` has them by id, from 1. `properties` override the settings of each. To cut clients
    off too, set `links_of_client`, which is given each of their new connections.
    """

    def __init__(self, folder: Path, properties: Mapping[str, object] | None = None) -> None:
        self.cluster_id = _new_cluster_id()
        self.nodes = {
            n: Broker(self, n, folder / f"broker-{n}", properties or {}) for n in (1, 2, 3)
        }
        self.brokers = ",".join(node.brokers for node in self.nodes.values())
        self.links_of_client: Callable[[socket.socket], list[Link]] = lambda _: []

    def __enter__(self) -> Self:
        try:
            self.restore()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes.values():
            node.kill()
            node.reconnect()

    def restore(self) -> None:
        """Have every node running and connected, and every copy of every partition in sync."""
        with ThreadPoolExecutor() as threads:  # None is ready until a majority runs.
            list(threads.map(Broker.restore, self.nodes.values()))
        if not wait_until(self.is_whole, START_TIMEOUT_SECONDS, poll_seconds=0.5):
            raise ServerError("Kafka's brokers didn't catch up with each other.")

    def is_whole(self) -> bool:
        """Whether each node sees all three, and no copy behind."""
        # `make stack` runs this file outside the virtual environment.
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient

        for node in self.nodes.values():
            try:
                admin = AdminClient({"bootstrap.servers": node.brokers, "log_level": 0})
                metadata = admin.list_topics(timeout=5)
            except KafkaException:
                return False
            if metadata.brokers.keys() != self.nodes.keys() or any(
                partition.leader < 0 or len(partition.isrs) < len(partition.replicas)
                for topic in metadata.topics.values()
                for partition in topic.partitions.values()
            ):
                return False
        return True


class Redis(Server):
    name = "Redis"
    ready_line = b"Ready to accept connections"

    def __init__(self, folder: Path, port: int | None = None) -> None:
        super().__init__(folder, [port] if port else free_ports(1))
        self.url = f"redis://{HOST}:{self.port}"

    def prepare(self) -> list[str]:
        program = shutil.which("redis-server") or shutil.which(BUILD / "redis/bin/redis-server")
        if not program:
            raise ServerError("Redis isn't installed. Run `make servers`.")
        # A changed title would hide the settings' path, by which `pid` knows the process.
        self.config.write_text(f"bind {HOST}\nport {self.port}\nset-proc-title no\n")
        return [str(program), str(self.config)]


def up(servers: list[Server]) -> None:
    for server in servers:  # Check every port first, so that a clash starts nothing.
        if not server.pid:
            server.require_free_ports()
    for server in servers:
        server.start(detach=True)
        print(f"{server.name} is running on {HOST}:{server.port}; its log is {server.log}")


def down(servers: list[Server]) -> None:
    for server in servers:
        state = "has stopped" if server.pid else "wasn't running"
        server.stop()
        print(f"{server.name} {state}")


def main() -> None:
    actions = {"up": up, "down": down}
    parser = argparse.ArgumentParser(description="Start or stop Kafka and Redis on loopback.")
    parser.add_argument("action", choices=actions)
    action = actions[parser.parse_args().action]
    stack = BUILD / "stack"
    try:
        action([Kafka(stack / "kafka", ports=[9092, 9093]), Redis(stack / "redis", port=6379)])
    except ServerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
