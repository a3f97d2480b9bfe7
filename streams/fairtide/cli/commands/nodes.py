"""`fairtide nodes`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, show
from fairtide.cli.render.output import (
    LISTED_ROWS,
    AllOption,
    Format,
    OutputOption,
    print_table,
    say,
    short_device,
)
from fairtide.formats.readable import (
    human_quantities,
    human_quantity,
    in_reading_order,
    short_resource,
)
from fairtide.formats.words import counted
from fairtide.model.matching import HOSTNAME
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    PODS,
    Amounts,
    Quantities,
    add_amounts,
    format_amounts,
    parse_amounts,
)
from fairtide.model.rows import NodeRow, NodeTypeRow
from fairtide.views.records.nodes import (
    DeviceView,
    DomainView,
    LevelView,
    NodeDetail,
    Nodes,
    NodeView,
)
from fairtide.views.words.gangs import state_in_words


def nodes(
    where: QueryOptions,
    node: Annotated[str, typer.Argument(help="Only this node, with its pods and devices.")] = "",
    everything: AllOption = False,
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Show capacity by node type, by domain and by node, with what can be reclaimed."""
    with where.open(at) as query:
        answer = query.nodes(node)
    most = None if everything else LISTED_ROWS
    show(answer, output, _print_node if node else partial(print_nodes, most=most))


def print_nodes(answer: Nodes, most: int | None) -> None:
    if answer.nodes:
        _print_types(answer)
        for level in answer.levels:
            _print_level(level, _resources(answer), most)
        _print_each(answer, most)
    else:
        say("The pool has no nodes.")


def _print_node(answer: Nodes) -> None:
    (row,) = answer.nodes
    print_table(("", ""), list(_particulars(row)), title=f"Node {row.name}")
    if answer.detail:
        _print_detail(answer.detail)


def _print_detail(detail: NodeDetail) -> None:
    if rows := [_device_row(each) for each in detail.devices]:
        columns = ("device", "resource", "used", "free", "pods")
        print_table(columns, rows, title="Devices", figures=("used", "free"))
    if rows := [
        (pod.pod, pod.queue, state_in_words(pod), human_quantities(pod.requests))
        for pod in detail.pods
    ]:
        title = f"The first {len(rows)} pods" if detail.more else "Pods"
        print_table(("pod", "queue", "state", "requests"), rows, title=title)
    if detail.others:
        say()
        say(f"Other schedulers' pods: {', '.join(detail.others)}")


def _device_row(device: DeviceView) -> tuple[str, ...]:
    users = (each.pod + f" ({each.share:g})" * (each.share < 1) for each in device.pods)
    name, resource = short_device(device.name) or "-", short_resource(device.resource)
    return name, resource, f"{device.used:g}", f"{device.free:g}", ", ".join(users) or "-"


def _traits(row: NodeRow | NodeTypeRow) -> str:
    labels = [f"{key}={value}" for key, value in row.labels.items()]
    taints = [f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in row.taints]
    return " ".join([*labels, *taints]) or "-"


def _resources(answer: Nodes) -> list[str]:
    names = in_reading_order({name for row in answer.types for name in row.capacity} - {PODS})
    return sorted(names, key=lambda name: name in BATCH_RESOURCES)


def _free_of(name: str, free: Quantities, whole: Quantities) -> str:
    if name not in whole:
        return "-"
    return f"{human_quantity(name, free.get(name, '0'))}/{human_quantity(name, whole[name])}"


def _print_types(answer: Nodes) -> None:
    resources = _resources(answer)
    free: dict[str, Amounts] = defaultdict(dict)
    for row in answer.nodes:
        add_amounts(free[row.node_type], parse_amounts(row.free))
    rows = [
        (
            row.id,
            f"{row.schedulable_nodes:,}/{row.nodes:,}",
            *(_free_of(name, format_amounts(free[row.id]), row.capacity) for name in resources),
            _traits(row),
        )
        for row in answer.types
    ]
    figures = ("schedulable", *map(short_resource, resources))
    title = "Node types (free/capacity)"
    print_table(("type", *figures, "labels and taints"), rows, title=title, figures=figures)


def _print_level(level: LevelView, resources: list[str], most: int | None) -> None:
    """The roomiest come first, since a long list is cut. Hosts have the table of nodes."""

    def room(domain: DomainView) -> list[int]:
        available = parse_amounts(domain.available)
        devices_first = (name for name in resources[::-1] if name not in BATCH_RESOURCES)
        return [domain.free_nodes, *(available.get(name, 0) for name in devices_first)]

    if level.domains and level.name != HOSTNAME:
        rows = [
            (
                "/".join(domain.path),
                f"{domain.schedulable_nodes:,}/{domain.nodes:,}",
                f"{domain.free_nodes:,}",
                *(_free_of(name, domain.available, domain.allocatable) for name in resources),
            )
            for domain in sorted(level.domains, key=room, reverse=True)
        ]
        whole = sum(domain.free_nodes == domain.nodes for domain in level.domains)
        count = counted(len(rows), "domain")
        title = f"Level {level.name}: {count}, {whole:,} wholly free (free/allocatable)"
        figures = ("schedulable", "wholly free", *map(short_resource, resources))
        print_table(("domain", *figures), rows, title=title, figures=figures, most=most)
    if apart := level.lacking:
        free = human_quantities({name: apart.available.get(name, "0") for name in resources})
        say()
        say(f"Without the label {level.name}, and so in no domain: {counted(apart.nodes, 'node')}")
        say(f"  {apart.free_nodes:,} wholly free; free in all: {free}")


def _print_each(answer: Nodes, most: int | None) -> None:
    resources = _resources(answer)
    rows = [
        (
            f"{row.cluster}/{row.name}",
            row.node_type,
            sum(row.pods.values()),
            *(_free_of(name, row.free, row.allocatable) for name in resources),
            _state(row),
        )
        for row in answer.nodes
    ]
    figures = ("pods", *map(short_resource, resources))
    reclaimed = "; batch resources are reclaimed" * any(
        row.reclaimable for row in answer.nodes[:most]
    )
    title = f"Nodes (free/allocatable{reclaimed})"
    print_table(("node", "type", *figures, "state"), rows, title=title, figures=figures, most=most)


def _state(row: NodeRow) -> str:
    if not row.schedulable:
        return "unschedulable"
    return f"held for {row.held_for}" if row.held_for else "schedulable"


def _particulars(row: NodeView) -> Iterator[tuple[str, str]]:
    yield "cluster", row.cluster
    yield "state", _state(row)
    yield "type", row.node_type
    yield "labels and taints", _traits(row)
    yield "pods", ", ".join(f"{count} {state}" for state, count in row.pods.items()) or "-"
    yield "allocatable", human_quantities(row.allocatable)
    yield "held by others", human_quantities(row.held_by_others)
    for held in row.allocated:
        yield f"allocated at priority {held.priority}", human_quantities(held.resources)
    yield "free", human_quantities(row.free)
    if not row.schedulable:
        yield "idle, but closed to pods", human_quantities(row.available)
    for used in row.usage:
        yield f"used by {used.queue}", human_quantities(used.resources)
    yield "reclaimable", human_quantities(row.reclaimable or {})
    for zone in row.zones:
        yield f"reclaimable in {zone.name}", human_quantities(zone.resources)
