"""`fairtide objects`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fairtide.cli.common.connection import LogOptions
from fairtide.cli.common.policy_objects import print_objects
from fairtide.formats.policy_file import read_policy
from fairtide.model.errors import InputError
from fairtide.processors.replica import Replica


def objects(
    where: LogOptions,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            readable=False,
            help="A policy; - is standard input. By default, the one that the pool has now.",
        ),
    ] = None,
) -> None:
    """Print a policy as Kubernetes objects: a FairtideQueue for each queue, and a FairtidePool.

    They are those of the pool that --pool names, or else of the pool `default`.
    """
    if file:
        print_objects(read_policy(file, where.pool), where.pool)
        return
    if not (where.brokers or where.log):
        raise InputError("give a policy file, or a pool: --brokers HOST:PORT and --pool NAME")
    with closing(where.open()) as log, closing(Replica(log)) as replica:
        replica.catch_up()
    if not replica.state.ledger.has_policy:
        raise InputError(f"pool {log.pool} has taken no policy yet; give a policy file")
    print_objects(replica.state.ledger.policy, where.pool or log.pool)
