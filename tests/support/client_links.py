"""Cutting one process off from Kafka. Each client's connection has a link of its own."""

import threading
from contextlib import contextmanager
from weakref import WeakValueDictionary

import psutil

from relay import Link


class ClientLinks:
    def __init__(self):
        self._by_client_port = WeakValueDictionary()
        self._victim = None
        self._lock = threading.Lock()

    def of_connection(self, caller):
        with self._lock:
            self._by_client_port[caller.getpeername()[1]] = link = Link()
            if self._victim:
                self._cut()
        return [link]

    @contextmanager
    def cutting_off(self, pid):
        with self._lock:
            self._victim = psutil.Process(pid)
            self._cut()
        try:
            yield
        finally:
            with self._lock:
                self._victim = None
                for link in self._by_client_port.values():
                    link.restore()

    def _cut(self):
        for connection in self._victim.net_connections("tcp4"):
            if link := self._by_client_port.get(connection.laddr.port):
                link.cut()
