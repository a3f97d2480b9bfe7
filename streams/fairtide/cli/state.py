"""`fairtide state`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Annotated

import typer
from msgspec import Struct

from fairtide.cli.asking import moment, say_round
from fairtide.cli.connection import (
    BrokersOption,
    KafkaConfigOption,
    LogOption,
    PoolOption,
    PrefixOption,
    open_log,
)
from fairtide.cli.output import (
    Format,
    OutputOption,
    counted,
    human_duration,
    human_quantities,
    print_json,
    print_table,
    say,
)
from fairtide.log.contract import Log
from fairtide.log.topics import DEFAULT_PREFIX, Topic
from fairtide.model.errors import InputError
from fairtide.model.events import ControlEvent, Mode
from fairtide.model.policy import SECOND_MS, Policy
from fairtide.model.quantity import PODS, Quantities
from fairtide.model.rows import NodeRow, PodState, Report
from fairtide.views.board import Board, as_tree
from fairtide.views.pods import pod_view
from fairtide.views.query import NotReady, PodView, QueueView, Stamp
from fairtide.views.starts import all_node_rows, position_after, replica_for

_ROWS_SHOWN = 50


class Tables(Struct, frozen=True, kw_only=True):
    """A pool after one round."""

    stamp: Stamp
    hash: str
    report: Report
    control: ControlEvent | None
    policy: Policy
    policy_source: str
    queues: list[QueueView]
    nodes: list[NodeRow]
    pods: list[PodView]
    reasons: dict[str, str]  # why each waiting pod waits, by its id


def state(
    at: Annotated[
        str, typer.Option(metavar="TIME|ROUND", help="After this round, or the last by this time.")
    ] = "",
    log: LogOption = None,
    brokers: BrokersOption = None,
    pool: PoolOption = None,
    every: Annotated[
        bool, typer.Option("--all", help=f"List every row, not {_ROWS_SHOWN} of each table.")
    ] = False,
    prefix: PrefixOption = DEFAULT_PREFIX,
    kafka_config: KafkaConfigOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show a pool's queues, nodes and pods as they were; by default, after the last round."""
    with closing(open_log(log, brokers, pool, prefix, kafka_config)) as opened:
        tables = tables_at(opened, at)
    if output is Format.JSON:
        print_json(tables)
    else:
        _print(tables, None if every else _ROWS_SHOWN)


def tables_at(log: Log, at: str) -> Tables:
    try:
        end = position_after(log, at) if at else log.span(Topic.ROUNDS).end
    except InputError as error:
        raise InputError(f"--at: {error}") from None
    if not end:
        raise NotReady(f"the log of pool {log.pool} has no rounds yet")
    board = Board()
    with closing(replica_for(log, end)) as replica:
        for whole in replica.follow(end):
            board.take(whole.record, whole.rows())
    ledger = replica.state.ledger
    if board.record is None:
        raise InputError(
            "--at: that round only gives the snapshot that the log starts from; ask for the next"
        )
    own = sorted((pod for pod in ledger.pods.by_id.values() if pod.queue), key=lambda p: p.title)
    pods = [pod_view(ledger, pod) for pod in own]
    return Tables(
        stamp=Stamp(pool=log.pool, round=ledger.round, time_ms=ledger.now_ms),
        hash=replica.state.hash,
        report=board.record.report,
        control=ledger.control,
        policy=ledger.policy,
        policy_source=ledger.policy_event.source,
        queues=as_tree(board.queue_views()),
        nodes=all_node_rows(ledger),
        pods=pods,
        reasons={pod.id: board.lines[pod.line].reason for pod in pods if pod.line in board.lines},
    )


def _print(tables: Tables, most: int | None) -> None:
    say_round(tables.stamp)
    if (control := tables.control) and control.mode is not Mode.RUNNING:
        what = "Paused" if control.mode is Mode.PAUSED else "Evictions paused"
        why = f": {control.note}" if control.note else "."
        say(f"{what} at {moment(control.time_ms)} by {control.source or 'an operator'}{why}")
    queues = [
        (
            queue.name,
            f"{queue.weight:g}",
            f"{sum(queue.pods.values()) - queue.pods.get(PodState.WAITING, 0):,}",
            f"{queue.pods.get(PodState.WAITING, 0):,}",
            _amounts(queue.entitlement),
            _amounts(queue.allocated),
        )
        for queue in tables.queues
    ]
    _table("queue", ("weight", "placed", "waiting"), ("entitled", "allocated"), queues, most)
    nodes = [
        (
            f"{node.cluster}/{node.name}",
            sum(node.pods.values()),
            _amounts(node.allocatable),
            _amounts(node.available),
            _node_state(node),
        )
        for node in tables.nodes
    ]
    _table("node", ("pods",), ("allocatable", "free", "state"), nodes, most)
    pods = [
        (
            pod.pod,
            pod.queue,
            pod.state,
            human_duration((tables.stamp.time_ms - pod.since_ms) / SECOND_MS),
            pod.node or tables.reasons.get(pod.id, "-"),
            _amounts(pod.requests),
        )
        for pod in tables.pods
    ]
    _table("pod", (), ("queue", "state", "for", "node or reason", "requests"), pods, most)


def _table(
    noun: str,
    figures: Sequence[str],
    others: Sequence[str],
    rows: Sequence[Sequence[object]],
    most: int | None,
) -> None:
    if not rows:
        say()
        say(f"There were no {noun}s.")
        return
    title = counted(len(rows), noun)
    print_table((noun, *figures, *others), rows[:most], title=title, figures=figures)
    if hidden := len(rows) - len(rows[:most]):
        say(f"... and {hidden:,} more; --all lists them")


def _amounts(quantities: Quantities) -> str:
    return human_quantities({name: each for name, each in quantities.items() if name != PODS})


def _node_state(node: NodeRow) -> str:
    if node.held_for:
        return f"held for {node.held_for}"
    return "schedulable" if node.schedulable else "unschedulable"
