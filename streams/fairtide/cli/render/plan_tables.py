"""A plan, printed for a person."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from fairtide.cli.render.output import print_table, say, short_device
from fairtide.cli.render.plan_result import Held, Node, Placed, Plan, Preempted, Queue, Waiting
from fairtide.formats.readable import (
    human_quantities,
    human_quantity,
    in_reading_order,
    short_resource,
)
from fairtide.formats.words import counted, some_of
from fairtide.model.quantity import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, PODS, Quantities
from fairtide.model.reasons import Wait

_LISTED_ROWS = 20
_LISTED_NAMES = 3
_RESOURCES_PER_TABLE = 3


def print_plan(plan: Plan, *, node: str | None, everything: bool) -> None:
    """Print each part of the plan that has anything in it."""
    most = None if everything else _LISTED_ROWS
    say(
        f"At {plan.time}, on {counted(len(plan.nodes), 'node')}: {len(plan.placed):,} placed, "
        f"{len(plan.preempted):,} preempted, {len(plan.waiting):,} waiting."
    )
    _print_placed(plan.placed, most)
    kept = [(each.gang, each.node, human_quantities(each.requests)) for each in plan.placeholders]
    _print_some("Kept for members that are yet to come", ("GANG", "NODE", "REQUESTS"), kept, most)
    _print_preempted(plan.preempted, most)
    _print_waiting(plan.waiting, most)
    held = [(hold.name, hold.queue, *row) for hold in plan.holds for row in _held(hold, most)]
    _print_some(
        "Held for work that has waited long", ("FOR", "QUEUE", "WHERE", "KEEPS"), held, most
    )
    _print_queues(plan.queues, most)
    reclaiming = [each for each in plan.nodes if each.reclaim and node in (None, each.name)]
    if len(reclaiming) == 1:
        _print_arithmetic(reclaiming[0])
    else:
        _print_reclaimable(reclaiming, most)


def _print_some(
    title: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[object]],
    most: int | None,
    figures: Collection[str] = (),
) -> None:
    if rows:
        print_table(columns, rows, title=title, figures=figures, most=most)


def _names(names: Sequence[str], most: int | None, listed: int = _LISTED_NAMES) -> str:
    return some_of(names, len(names) if most is None or len(names) <= listed + 1 else listed)


def _print_totals(label: str, keys: Sequence[str], most: int | None) -> None:
    totals = [f"{key} {count:,}" for key, count in Counter(keys).most_common()]
    say(f"In all, by {label}: {_names(totals, most, 10)}")


def _print_placed(placed: list[Placed], most: int | None) -> None:
    columns = ["POD", "QUEUE", "NODE", "REQUESTS"]
    rows = [[each.pod, each.queue, each.node, human_quantities(each.requests)] for each in placed]
    if any(each.devices for each in placed[:most]):
        columns.append("DEVICES")
        for row, each in zip(rows, placed, strict=True):
            row.append(_names([short_device(name) for name in each.devices], most))
    if any(each.guest or not each.ready for each in placed[:most]):
        columns.append("STARTS")
        for row, each in zip(rows, placed, strict=True):
            waits_for = _names(each.after, most, 1) or "its gang's victims"
            starts = "now" if each.ready else f"after {waits_for}"
            row.append(starts + ", as a guest" * each.guest)
    _print_some("Placed", columns, rows, most)
    if len(placed) > _LISTED_ROWS:
        _print_totals("queue", [each.queue for each in placed], most)


def _held(hold: Held, most: int | None) -> Iterator[tuple[str, str]]:
    by_amounts: dict[str, list[str]] = {}
    for node, amounts in zip(hold.nodes, hold.amounts, strict=True):
        by_amounts.setdefault(_without_pods(amounts), []).append(node)
    for amounts_text, nodes in by_amounts.items():
        yield _names(nodes, most), amounts_text + " on each" * (len(nodes) > 1)
    for queue in hold.limits:
        yield f"limit of {queue}", _without_pods(hold.request)


def _without_pods(quantities: Quantities) -> str:
    return human_quantities({name: each for name, each in quantities.items() if name != PODS})


def _print_preempted(preempted: list[Preempted], most: int | None) -> None:
    rows = [
        (each.pod, each.queue, each.node, each.reason, each.claimant or "-") for each in preempted
    ]
    _print_some("Preempted", ("POD", "QUEUE", "NODE", "CAUSE", "FOR"), rows, most)
    if len(preempted) > _LISTED_ROWS:
        _print_totals("cause", [each.reason for each in preempted], most)


def _why(pod: Waiting) -> str:
    why = Wait(pod.reason).sentence + (f" ({pod.detail})" if pod.detail else "")
    if pod.reason == Wait.NO_NODE_FITS and pod.best_domain:
        why += f": {pod.best_domain}"
    if pod.reason in (Wait.NO_NODE_FITS, Wait.NEVER_FITS, Wait.SEARCH_GAVE_UP) and pod.excluded:
        counts = [
            f"{each.nodes:,} {each.reason}" + (f" ({each.detail})" if each.detail else "")
            for each in pod.excluded
        ]
        if pod.fitting_nodes:
            counts.append(f"{pod.fitting_nodes:,} would take this pod alone")
        why += f". Nodes: {'; '.join(counts)}"
    return why


def _print_waiting(waiting: list[Waiting], most: int | None) -> None:
    alike: dict[tuple[object, ...], list[Waiting]] = {}
    for pod in waiting:
        key = (pod.queue, pod.reason, pod.detail, pod.excluded, pod.best_domain)
        alike.setdefault(key, []).append(pod)
    groups = sorted(alike.values(), key=len, reverse=True)
    columns = ["PODS", "QUEUE", "REASON", "WHY"]
    rows = [
        [_names([pod.pod for pod in pods], most, 1), pods[0].queue, pods[0].reason, _why(pods[0])]
        for pods in groups
    ]
    if any(pod.start_by for pod in waiting):
        columns.insert(3, "FIRST STARTS BY")
        for row, pods in zip(rows, groups, strict=True):
            row.insert(3, min(filter(None, (pod.start_by for pod in pods)), default="-"))
    _print_some("Waiting", columns, rows, most)
    if len(rows) > _LISTED_ROWS:
        _print_totals("reason", [each.reason for each in waiting], most)


def _figure(quantities: Quantities, resource: str) -> str:
    return human_quantity(resource, quantities.get(resource, "0"))


def _print_queues(queues: list[Queue], most: int | None) -> None:
    wanted = {name for queue in queues for name in (*queue.allocated, *queue.demand)}
    resources = in_reading_order(wanted - {PODS})
    for start in range(0, len(resources), _RESOURCES_PER_TABLE):
        shown = resources[start : start + _RESOURCES_PER_TABLE]
        figures = ("WEIGHT", *(short_resource(name).upper() for name in shown))
        rows = [
            (
                queue.name,
                f"{queue.weight:g}",
                *(
                    f"{_figure(queue.allocated, name)} / {_figure(queue.entitlement, name)}"
                    for name in shown
                ),
            )
            for queue in queues
        ]
        title = "Queues, continued" if start else "Queues: held after the round / entitled to"
        _print_some(title, ("QUEUE", *figures), rows, most, figures)


def _print_reclaimable(nodes: list[Node], most: int | None) -> None:
    rows = [
        (node.name, _figure(figure, BATCH_CPU), _figure(figure, BATCH_MEMORY), "-")
        if (figure := node.reclaimable) is not None
        else (node.name, "-", "-", node.reclaim.cause if node.reclaim else "")
        for node in nodes
    ]
    title = "Reclaimable capacity (--node NAME shows the arithmetic)"
    _print_some(title, ("NODE", "CPU", "MEMORY", "WITHDRAWN"), rows, most, ("CPU", "MEMORY"))


def _print_arithmetic(node: Node) -> None:
    if node.reclaim is None:
        return
    for scope, steps in groupby(node.reclaim.lines, key=lambda step: step.scope):
        zone = "" if scope == "node" else f", zone {scope}"
        rows = [(step.label, _step(CPU, step.cpu), _step(MEMORY, step.memory)) for step in steps]
        title = f"Reclaimable on {node.name}{zone}"
        print_table(("STEP", "CPU", "MEMORY"), rows, title=title, figures=("CPU", "MEMORY"))
    if node.reclaim.cause:
        say()
        say(f"Nothing is reclaimable on {node.name}: {node.reclaim.cause}")


def _step(resource: str, quantity: str) -> str:
    return human_quantity(resource, quantity) if quantity else ""
