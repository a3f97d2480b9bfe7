"""`fairtide run`."""

import logging
import signal
import time
from contextlib import ExitStack, closing
from threading import Event
from typing import Annotated

import typer

from fairtide.cli.connection import (
    BrokersOption,
    KafkaConfigOption,
    PoolOption,
    PrefixOption,
    open_kafka,
    parse_address,
)
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.processors.metrics import Metrics
from fairtide.processors.probes import serve_probes
from fairtide.processors.service import Service, logger

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run(
    brokers: BrokersOption = None,
    pool: PoolOption = None,
    http: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Serve /metrics, /healthz and /readyz. A port alone means loopback.",
        ),
    ] = None,
    prefix: PrefixOption = DEFAULT_PREFIX,
    kafka_config: KafkaConfigOption = None,
) -> None:
    """Schedule a pool until stopped. Creates the topics that it lacks."""
    address = parse_address("--http", http) if http else None
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        level="INFO", format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    with ExitStack() as stack:
        log = stack.enter_context(
            closing(open_kafka(brokers, pool, prefix, kafka_config, create=True))
        )
        metrics = Metrics(log.pool)
        service = Service(metrics, _stop_on_signal())
        if address:
            probes = serve_probes(*address, metrics.registry, lambda: service.ready)
            port = stack.enter_context(probes)
            logger.info("serving /metrics, /healthz and /readyz on %s:%d", address[0], port)
        service.run(log)
    logger.info("stopped")


def _stop_on_signal() -> Event:
    """The first signal lets the round finish. A second ends the process, which is safe too."""
    stop = Event()

    def handle(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
    return stop
