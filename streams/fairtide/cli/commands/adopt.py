"""`fairtide adopt`."""

from contextlib import closing
from typing import Annotated

import typer

from fairtide.audit.adoption import adoptions
from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.options import blaming
from fairtide.cli.common.sender import sender
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.formats.times import wall_clock_ms
from fairtide.formats.words import counted
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import bound_node_id
from fairtide.model.teams import check_team, scoped, unscoped
from fairtide.processors.replica import Replica
from fairtide.sdk import Pool


def adopt(
    where: KafkaOptions,
    jobs: Annotated[
        list[str], typer.Argument(metavar="UID=NODE...", help="A job, and the node it runs on.")
    ],
    team: Annotated[
        str, typer.Option(metavar="QUEUE", help="The uids are this team's, as it wrote them.")
    ] = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Say that jobs already run, so that a restored pool doesn't place them again.

    The pool must have the jobs and their nodes. If it lacks any, nothing is sent.
    """
    if team:
        with blaming("--team"):
            check_team(team)
    nodes = _nodes_by_uid(jobs, team)
    with Pool(log := where.open()) as pool, closing(Replica(log)) as replica:
        replica.catch_up()
        events = adoptions(replica.state.ledger, nodes, sender("adopt"), wall_clock_ms())
        pool.emit(events)
    if output is Format.JSON:
        print_json({"pool": log.pool, "adopted": {e.uid: bound_node_id(e) for e in events}})
        return
    say(f"Sent {counted(len(events), 'running job')} to pool {log.pool}.")
    if known := len(nodes) - len(events):
        say(f"It already had {known:,} there.")


def _nodes_by_uid(jobs: list[str], team: str) -> dict[str, str]:
    nodes: dict[str, str] = {}
    for text in jobs:
        uid, _, node = text.strip().rpartition("=")
        if not (uid and node):
            raise InputError(f"{quoted(text)} is not a job's uid, = and a node")
        uid = scoped(team, uid) if team and unscoped(uid)[0] != team else uid
        if nodes.setdefault(uid, node) != node:
            raise InputError(f"job {quoted(uid)} is given two nodes")
    return nodes
