"""`fairtide serve`."""

import signal
import sys
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from fairtide.cli.common.asking import AllowHostOption, QueryOptions
from fairtide.cli.common.connection import parse_address
from fairtide.cli.render.output import say
from fairtide.views.log_query import LogQuery
from fairtide.views.web import Archive, serve_web
from fairtide.views.web.api import Source

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
# After each read a quick answer waits so long for the interpreter, while a slow one has it.
_SWITCH_INTERVAL_S = 0.0005


def serve(
    where: QueryOptions,
    http: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where to listen. A port alone means loopback."),
    ] = "127.0.0.1:8080",
    allow_host: AllowHostOption = None,
) -> None:
    """Serve the web page and its read-only API, from a log folder or Redis, until stopped."""
    host, port = parse_address("--http", http)
    with ExitStack() as stack:
        source: Source = stack.enter_context(where.open())
        if where.log and isinstance(source, LogQuery):
            source = stack.enter_context(closing(Archive(where.log)))
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # in the server's threads too
        if isinstance(source, Archive):
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            source.read_ahead()
        port = stack.enter_context(serve_web(source, host, port, allow_host or ()))
        say(f"Open http://{f'[{host}]' if ':' in host else host}:{port}/ (Ctrl-C stops)")
        signal.sigwait(_STOP_SIGNALS)
