"""`fairtide queues`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, show
from fairtide.cli.render.output import Format, OutputOption, print_table, say
from fairtide.formats.readable import (
    human_quantities,
    human_quantity,
    in_reading_order,
    short_resource,
)
from fairtide.model.quantity import PODS
from fairtide.views.records.queues import Queues, QueueView

_AMOUNTS = ("reserved", "limit", "entitled", "allocated", "used", "waiting")


def queues(
    where: QueryOptions,
    queue: Annotated[str, typer.Argument(help="Only this queue, and those below it.")] = "",
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Show the queue tree: what each is entitled to, holds, uses and waits for."""
    with where.open(at) as query:
        show(query.queues(queue), output, print_queues)


def print_queues(answer: Queues, most: int | None = None) -> None:
    shared = {name: amount for name, amount in answer.capacity.items() if name != PODS}
    say(f"Capacity: {human_quantities(shared)}")
    if not answer.queues:
        say("There are no queues: the policy lists none, and no pod names one.")
        return
    columns = ("queue", "weight", "recent", "pods", "resource", *_AMOUNTS)
    rows, figures = list(_tree_rows(answer)), ("weight", "recent", "pods", *_AMOUNTS)
    print_table(columns, rows, title="Queues", figures=figures, most=most)
    if waiting := [row for each in answer.queues if each.leaf for row in _waiting_rows(each)]:
        headings = ("queue", "pods", "reason", "the oldest")
        print_table(headings, waiting, title="Waiting", figures=("pods",), most=most)


def _waiting_rows(queue: QueueView) -> Iterator[tuple[str, ...]]:
    for waiters in queue.waiting:
        yield queue.name, f"{waiters.count:,}", waiters.reason, ", ".join(waiters.examples)
    if queue.counts.claiming:
        yield queue.name, f"{queue.counts.claiming:,}", "for victims to stop", "-"


def _tree_rows(answer: Queues) -> Iterator[tuple[str, ...]]:
    depths: dict[str, int] = {}
    for queue in answer.queues:
        depth = depths[queue.name] = depths.get(queue.parent, -1) + 1
        name = queue.name.removeprefix(f"{queue.parent}.") if depth else queue.name
        placed = queue.counts.running + queue.counts.stopping
        factor = f" x{queue.weight_factor:.3g}" if queue.weight_factor != 1 else ""
        weight, recent = f"{queue.weight:g}{factor}", f"{queue.recent_share:.0%}"
        first = ("  " * depth + name, weight, recent, f"{placed:,}")
        for amounts in _amounts(queue) or [("-",) * (1 + len(_AMOUNTS))]:
            yield *first, *amounts
            first = ("", "", "", "")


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
