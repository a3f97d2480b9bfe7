"""`/healthz`, `/readyz` and `/metrics` over HTTP."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Protocol

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest

from fairtide.processors.listener import address_text, listen

logger = logging.getLogger("fairtide")


class Probed(Protocol):
    """A pool's scheduler or gateway, or a bridge. It is asked from the server's threads."""

    registry: CollectorRegistry

    @property
    def healthy(self) -> bool:
        """False if only a restart would help."""

    @property
    def ready(self) -> bool:
        """Whether it works, or could take over."""


class _AllPools:
    """The pools' metrics together, since a page may name each family only once."""

    def __init__(self, services: Sequence[Probed]) -> None:
        self._services = services

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for service in self._services:
            for each in service.registry.collect():
                empty = Metric(each.name, each.documentation, each.type, each.unit)
                families.setdefault(each.name, empty).samples += each.samples
        return families.values()


@contextmanager
def serve_probes(host: str, port: int, services: Sequence[Probed]) -> Iterator[None]:
    """Serve in the background."""
    registry = _AllPools(services)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
                case "/healthz" if all(service.healthy for service in services):
                    self._answer(HTTPStatus.OK, b"ok\n")
                case "/healthz":
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"stuck\n")
                case "/readyz" if all(service.ready for service in services):
                    self._answer(HTTPStatus.OK, b"ok\n")
                case "/readyz":
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"recovering\n")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

        def _answer(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would drown the scheduler's own lines."""

    with ThreadingHTTPServer((host, port), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listen(host, port)
        Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        address = address_text(host, server.socket.getsockname()[1])
        logger.info("serving /metrics, /healthz and /readyz on %s", address)
        try:
            yield
        finally:
            server.shutdown()
