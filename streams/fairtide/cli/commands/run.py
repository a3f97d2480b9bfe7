"""`fairtide run`."""

import math
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from fairtide.cli.common.connection import (
    NO_POOL,
    BrokersOption,
    KafkaConfigOption,
    PrefixOption,
    parse_address,
)
from fairtide.cli.common.serving import (
    PoolsOption,
    ProbesOption,
    log_to_stderr,
    pool_names,
    stop_on_signal,
)
from fairtide.log.kafka.identity import TopicIdentity
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError
from fairtide.processors.election import Election, Load
from fairtide.processors.metrics import CYCLE_BUCKETS_S
from fairtide.processors.probes import serve_probes
from fairtide.processors.service import Service, logger, serve

_MAX_BUCKETS = 100


def run(
    brokers: BrokersOption = None,
    pool: PoolsOption = None,
    http: ProbesOption = None,
    cycle_buckets: Annotated[
        str | None,
        typer.Option(metavar="SECONDS,...", help="Bounds of the histograms of round times."),
    ] = None,
    prefix: PrefixOption = DEFAULT_PREFIX,
    kafka_config: KafkaConfigOption = None,
) -> None:
    """Schedule pools until stopped, creating missing topics. Start several to have standbys."""
    names = pool_names(pool)
    if not brokers or not names:
        raise InputError(NO_POOL)
    address = parse_address("--http", http) if http else None
    buckets_s = _parse_buckets(cycle_buckets) if cycle_buckets else CYCLE_BUCKETS_S
    log_to_stderr()
    with ExitStack() as stack:
        services, load = [], Load()
        for name in names:
            settings = KafkaSettings.load(brokers, name, prefix, kafka_config)
            log = stack.enter_context(closing(KafkaLog(settings, create=True)))
            services.append(
                Service(log, Election(settings, load), buckets_s, TopicIdentity(settings))
            )
        stop = stop_on_signal()
        if address:
            stack.enter_context(serve_probes(*address, services))
        serve(services, stop)
    logger.info("stopped")


def _parse_buckets(text: str) -> tuple[float, ...]:
    try:
        bounds = tuple(sorted(set(map(float, text.replace(",", " ").split()))))
    except ValueError:
        bounds = ()
    if not 0 < len(bounds) <= _MAX_BUCKETS or not all(0 < bound < math.inf for bound in bounds):
        raise InputError(
            f"--cycle-buckets: give 1 to {_MAX_BUCKETS} positive numbers of seconds, "
            f"such as 0.01,0.1,1,10, not {text[:80]!r}"
        )
    return bounds
