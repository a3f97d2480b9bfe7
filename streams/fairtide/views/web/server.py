"""Listening for HTTP, beside whatever else the process does."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address
from threading import Thread

import uvicorn

from fairtide.processors.listener import listen
from fairtide.views.web.api import Source
from fairtide.views.web.routes import make_app

_PORT = re.compile(r":\d*$")
_PRIVATE_NAME = re.compile(r"[a-z0-9-]+|.+\.svc(\.cluster\.local)?")  # no public DNS has these
_STOP_S = 2


@contextmanager
def serve_web(
    source: Source,
    host: str,
    port: int,
    allowed_hosts: Collection[str] = (),
    healthy: Callable[[], bool] = lambda: True,
) -> Iterator[int]:
    """Serve in the background, and yield the port."""
    with listen(host, port) as listener:
        port = listener.getsockname()[1]
        settings = uvicorn.Config(
            make_app(source, partial(accepts_host, allowed=[host, *allowed_hosts]), healthy),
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


def accepts_host(header: str, *, allowed: Collection[str]) -> bool:
    """Only names that no other site could point here to read the page through a browser."""
    name = _PORT.sub("", header).strip("[]").lower()
    if name in map(str.lower, allowed) or _PRIVATE_NAME.fullmatch(name):
        return True
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
