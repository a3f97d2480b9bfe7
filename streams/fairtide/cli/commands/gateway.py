"""`fairtide gateway`."""

from contextlib import nullcontext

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
from fairtide.gateway.service import Gateway
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError
from fairtide.processors.election import Load
from fairtide.processors.probes import serve_probes
from fairtide.processors.service import logger, serve


def gateway(
    brokers: BrokersOption = None,
    pool: PoolsOption = None,
    http: ProbesOption = None,
    prefix: PrefixOption = DEFAULT_PREFIX,
    kafka_config: KafkaConfigOption = None,
) -> None:
    """Stand between pools and their teams until stopped. Start two to have a standby.

    It forwards what each team writes to PREFIX.POOL.submit.QUEUE, within what the policy grants,
    and writes each decision and refusal to PREFIX.POOL.feed as JSON.
    """
    names, load = pool_names(pool), Load()
    if not brokers or not names:
        raise InputError(NO_POOL)
    address = parse_address("--http", http) if http else None
    log_to_stderr()
    gateways = [
        Gateway(KafkaSettings.load(brokers, name, prefix, kafka_config), load) for name in names
    ]
    stop = stop_on_signal()
    with serve_probes(*address, gateways) if address else nullcontext():
        serve(gateways, stop)
    logger.info("stopped")
