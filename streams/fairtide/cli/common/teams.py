"""The option that makes a command go through the gateway, with only a team's rights."""

from typing import Annotated

import typer

from fairtide.cli.common.connection import NO_POOL, KafkaOptions
from fairtide.model.errors import InputError
from fairtide.sdk import Team, connect

TeamOption = Annotated[
    str | None, typer.Option(metavar="QUEUE", help="Act as this team, through the gateway.")
]


def connect_team(where: KafkaOptions, team: str) -> Team:
    if not where.brokers or not where.pool:
        raise InputError(NO_POOL)
    return connect(
        where.brokers, where.pool, team=team, prefix=where.prefix, kafka_config=where.kafka_config
    )
