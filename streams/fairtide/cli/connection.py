"""The options that say where a pool's log is, for every command that needs one."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fairtide.log.contract import Log
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.model.errors import InputError

BrokersOption = Annotated[
    str | None,
    typer.Option("--brokers", metavar="HOST:PORT", help="Kafka's brokers, separated by commas."),
]
PoolOption = Annotated[str | None, typer.Option("--pool", metavar="NAME", help="The pool.")]
PrefixOption = Annotated[
    str, typer.Option("--prefix", metavar="NAME", help="Topics are named PREFIX.POOL.TOPIC.")
]
KafkaConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--kafka-config", metavar="FILE", help="librdkafka properties, such as for TLS and SASL."
    ),
]
LogOption = Annotated[
    Path | None, typer.Option("--log", metavar="DIR", help="A log folder, in place of Kafka.")
]


def open_kafka(
    brokers: str | None,
    pool: str | None,
    prefix: str,
    kafka_config: Path | None,
    *,
    create: bool = False,
) -> Log:
    """With `create`, make the topics that the pool lacks, and check the others."""
    if not brokers or not pool:
        raise InputError("say which pool to use, with --brokers HOST:PORT and --pool NAME")
    from fairtide.log.kafka import KafkaLog

    return KafkaLog(KafkaSettings.load(brokers, pool, prefix, kafka_config), create=create)


def open_log(
    folder: Path | None,
    brokers: str | None,
    pool: str | None,
    prefix: str,
    kafka_config: Path | None,
) -> Log:
    """The folder or the pool on Kafka. Given both, an option wins over a variable."""
    if folder and brokers:
        folder, brokers = _prefer_option(folder, brokers)
    if folder:
        from fairtide.log.folder import FolderLog

        return FolderLog(folder)
    if not brokers:
        raise InputError("say which log to use: --log DIR, or --brokers HOST:PORT and --pool NAME")
    return open_kafka(brokers, pool, prefix, kafka_config)


def _prefer_option(folder: Path, brokers: str) -> tuple[Path | None, str | None]:
    folder_is_variable = folder == Path(os.environ.get("FAIRTIDE_LOG", "\0"))
    if folder_is_variable == (brokers == os.environ.get("FAIRTIDE_BROKERS")):
        raise InputError("give either --log or --brokers, not both")
    return (None, brokers) if folder_is_variable else (folder, None)


def parse_address(flag: str, text: str) -> tuple[str, int]:
    """HOST:PORT, or only a port, which means loopback."""
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"{flag}: {text!r} is not HOST:PORT, such as 127.0.0.1:9090")
    return host.strip("[]") or "127.0.0.1", int(port)
