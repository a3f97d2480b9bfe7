"""`fairtide views`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.asking import AllowHostOption, RedisOption
from fairtide.cli.common.connection import KafkaOptions, parse_address
from fairtide.cli.common.serving import log_to_stderr
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.model.errors import FairtideError, InputError


def views(
    where: KafkaOptions,
    redis: RedisOption = None,
    http: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Serve the web page and API. A port alone means loopback."
        ),
    ] = None,
    allow_host: AllowHostOption = None,
    fill_from: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            help="An export from which to count usage that was trimmed unread. Repeatable.",
        ),
    ] = None,
) -> None:
    """Keep a pool's tables and Redis up to date, and smooth its usage samples, until stopped."""
    if not (where.brokers and where.pool and redis):
        raise InputError("views needs --brokers HOST:PORT, --pool NAME and --redis URL")
    address = parse_address("--http", http) if http else None
    settings = where.settings()
    if not (find_spec("faust") and find_spec("rocksdict")):
        raise FairtideError("views needs Faust; in a clone: pip install -e '.[views]'")
    from fairtide.log.folder.archive import open_folder
    from fairtide.processors.faust_worker.watchdog import Watchdog
    from fairtide.views.live.service import logger, serve
    from fairtide.views.live.store import Store

    store = Store(redis, where.pool, where.prefix)
    _start_logging()
    with ExitStack() as stack:
        copies = [stack.enter_context(closing(open_folder(folder))) for folder in fill_from or ()]
        for copy in copies:
            if copy.pool != settings.pool:
                raise InputError(f"--fill-from: an export is of pool {copy.pool}, not {where.pool}")
        watchdog = Watchdog()
        if address:
            _serve_http(stack, address, allow_host or [], redis, settings, watchdog.healthy)
        serve(settings, store, copies, watchdog)
    logger.info("stopped")


def _serve_http(
    stack: ExitStack,
    address: tuple[str, int],
    hosts: list[str],
    redis: str,
    settings: KafkaSettings,
    healthy: Callable[[], bool],
) -> None:
    """Serve in the background until the stack closes."""
    from fairtide.views.redis_query import RedisQuery
    from fairtide.views.web import serve_web

    query = stack.enter_context(closing(RedisQuery(redis, settings.pool, settings.prefix)))
    port = stack.enter_context(serve_web(query, *address, hosts, healthy))
    logging.getLogger("fairtide").info("serving on %s:%d", address[0], port)


def _start_logging() -> None:
    log_to_stderr("ERROR")
    logging.getLogger("fairtide").setLevel("INFO")
    logging.getLogger("fairtide.processors.faust_worker").setLevel("ERROR")  # Faust's own lines
    logging.getLogger("faust.tables.recovery").setLevel("WARNING")  # its errors are no higher
    # It reports each attempt to reconnect, ten times a second. An outage is reported once anyway.
    logging.getLogger("aiokafka").setLevel("CRITICAL")
