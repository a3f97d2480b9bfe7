"""`fairtide queues`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fairtide.cli.asking import (
    AtOption,
    FolderOption,
    RedisOption,
    open_query,
    say_round,
    warn_if_stale,
)
from fairtide.cli.connection import PoolOption, PrefixOption
from fairtide.cli.output import (
    Format,
    OutputOption,
    human_quantities,
    human_quantity,
    in_reading_order,
    print_json,
    print_table,
    say,
    short_resource,
)
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.quantity import PODS
from fairtide.model.rows import PodState
from fairtide.views.query import Queues, QueueView

_AMOUNTS = ("reserved", "limit", "entitled", "allocated", "used", "waiting")


def queues(
    queue: Annotated[str, typer.Argument(help="Only this queue, and those below it.")] = "",
    redis: RedisOption = None,
    pool: PoolOption = None,
    log: FolderOption = None,
    at: AtOption = "",
    prefix: PrefixOption = DEFAULT_PREFIX,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show the queue tree: what each is entitled to, holds, uses and waits for."""
    with open_query(redis, pool, prefix, log, at) as query:
        answer = query.queues(queue)
    warn_if_stale(answer.stamp)
    if output is Format.JSON:
        print_json(answer)
        return
    say_round(answer.stamp)
    shared = {name: amount for name, amount in answer.capacity.items() if name != PODS}
    say(f"Capacity: {human_quantities(shared)}")
    if not answer.queues:
        say("There are no queues: the policy lists none, and no pod names one.")
        return
    columns = ("queue", "weight", "pods", "resource", *_AMOUNTS)
    print_table(columns, _tree_rows(answer), title="Queues", figures=("weight", "pods", *_AMOUNTS))
    if waiting := [
        (each.name, f"{waiters.count:,}", waiters.reason, ", ".join(waiters.examples))
        for each in answer.queues
        if each.leaf
        for waiters in each.waiting
    ]:
        headings = ("queue", "pods", "reason", "the oldest")
        print_table(headings, waiting, title="Waiting", figures=("pods",))


def _tree_rows(answer: Queues) -> Iterator[tuple[str, ...]]:
    depths: dict[str, int] = {}
    for queue in answer.queues:
        depth = depths[queue.name] = depths.get(queue.parent, -1) + 1
        name = queue.name.removeprefix(f"{queue.parent}.") if depth else queue.name
        placed = sum(queue.pods.values()) - queue.pods.get(PodState.WAITING, 0)
        first = ("  " * depth + name, f"{queue.weight:g}", f"{placed:,}")
        for amounts in _amounts(queue) or [("-",) * (1 + len(_AMOUNTS))]:
            yield *first, *amounts
            first = ("", "", "")


def _amounts(queue: QueueView) -> list[tuple[str, ...]]:
    columns = (
        *(queue.reservation, queue.limit, queue.entitlement),
        *(queue.allocated, queue.usage, queue.demand),
    )
    names = {name for column in columns for name in column if name != PODS or column is queue.limit}
    return [
        (
            short_resource(name),
            *(human_quantity(name, column[name]) if name in column else "-" for column in columns),
        )
        for name in in_reading_order(names)
    ]
