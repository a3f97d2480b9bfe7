"""Listening for HTTP, beside whatever else the process does."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address
from threading import Thread

import uvicorn

from fairtide.model.errors import InputError
from fairtide.views.web.api import Source
from fairtide.views.web.routes import make_app

_PORT = re.compile(r":\d*$")
_STOP_S = 2


@contextmanager
def serve_web(source: Source, host: str, port: int) -> Iterator[int]:
    """Serve in the background, and yield the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"can't serve HTTP on {host}:{port}: {cause}") from None
    with listener:
        address, port = listener.getsockname()[:2]
        settings = uvicorn.Config(
            make_app(source, partial(accepts_host, listening_as=host, address=address)),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        server = uvicorn.Server(settings)
        thread = Thread(target=server.run, args=[[listener]], name="web", daemon=True)
        thread.start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join(_STOP_S)


def accepts_host(header: str, *, listening_as: str, address: str) -> bool:
    """On loopback only local names, since another site could point its own name there."""
    name = _PORT.sub("", header).strip("[]").lower()
    is_local = name in {"localhost", listening_as.lower()} or _is_loopback(name)
    return is_local or not _is_loopback(address)


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
