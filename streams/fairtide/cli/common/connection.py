"""The options that say where a pool's log is, for every command that needs one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from fairtide.log.contract import Log
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.errors import InputError

NO_POOL = "say which pool to use, with --brokers HOST:PORT and --pool NAME"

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
FromRoundOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Start at the last snapshot before this round."),
]
ToRoundOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Stop after this round.")
]


@dataclass(frozen=True, kw_only=True)
class KafkaOptions:
    """A pool on Kafka."""

    brokers: BrokersOption = None
    pool: PoolOption = None
    prefix: PrefixOption = DEFAULT_PREFIX
    kafka_config: KafkaConfigOption = None

    def settings(self) -> KafkaSettings:
        if not self.brokers or not self.pool:
            raise InputError(NO_POOL)
        return KafkaSettings.load(self.brokers, self.pool, self.prefix, self.kafka_config)

    def open(self, *, create: bool = False) -> Log:
        """With `create`, make the topics that the pool lacks, and check the others."""
        settings = self.settings()
        from fairtide.log.kafka.log import KafkaLog

        return KafkaLog(settings, create=create)


@dataclass(frozen=True, kw_only=True)
class LogOptions(KafkaOptions):
    """A pool on Kafka, or a log folder."""

    log: Annotated[
        Path | None,
        typer.Option("--log", metavar="DIR", help="A log folder or archive, in place of Kafka."),
    ] = None

    def open(self, *, create: bool = False) -> Log:
        if folder := chosen_folder(self.log, "brokers", self.brokers):
            from fairtide.log.folder.archive import open_folder

            return open_folder(folder)
        if not self.brokers:
            raise InputError(
                "say which log to use: --log DIR, or --brokers HOST:PORT and --pool NAME"
            )
        return super().open(create=create)


def chosen_folder(folder: Path | None, rival: str, server: str | None) -> Path | None:
    """The folder, unless the rival option's server is meant. An option wins over a variable."""
    if not (folder and server):
        return folder
    folder_is_variable = is_variable("log", folder)
    if folder_is_variable == is_variable(rival, server):
        raise InputError(f"give either --log or --{rival}, not both")
    return None if folder_is_variable else folder


def is_variable(option: str, value: str | Path) -> bool:
    """Whether the environment gives the option that value."""
    return value == type(value)(os.environ.get(f"FAIRTIDE_{option.upper()}", "\0"))


def parse_address(flag: str, text: str) -> tuple[str, int]:
    """HOST:PORT, or only a port, which means loopback."""
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"{flag}: {text!r} is not HOST:PORT, such as 127.0.0.1:9090")
    return host.strip("[]") or "127.0.0.1", int(port)
