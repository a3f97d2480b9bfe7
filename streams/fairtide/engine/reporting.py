"""A round's report, and which rows it writes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairtide.engine.entitlement import Entitlements
from fairtide.engine.node_rows import by_priority, node_rows, node_type_row, pod_rows
from fairtide.engine.queue_rows import Activity, fair_shares, leaf_row, parent_row, share_row
from fairtide.ledger import Ledger
from fairtide.ledger.lines import Line
from fairtide.ledger.pods import WAITING, Pod
from fairtide.ledger.profiles import Blocked, Profile
from fairtide.ledger.queues import Queue
from fairtide.model.changes import Kind
from fairtide.model.quantity import PODS, Amounts, add_amounts, format_amounts
from fairtide.model.reasons import Ending
from fairtide.model.rows import LineRow, NodeTypeRow, QueueRow, Report, Row, ShareRow

_RowT = TypeVar("_RowT", bound=NodeTypeRow | QueueRow | ShareRow)


class Proceedings(NamedTuple):
    """What a round knew and did."""

    capacity: Amounts
    entitlements: Entitlements
    verdicts: dict[Line, Blocked]  # for every line that is left
    considered: Mapping[Queue, int]
    decided: list[tuple[Kind, Pod]]
    ending: Ending


def report(ledger: Ledger, proceedings: Proceedings) -> Report:
    """The round as a whole."""
    pods: dict[Kind, list[Pod]] = {kind: [] for kind in Kind}
    for kind, pod in proceedings.decided:
        pods[kind].append(pod)
    tree = ledger.pods.queues
    allocated: Amounts = {}
    for queue in tree.root.children:
        add_amounts(allocated, queue.allocated)
    allocated.pop(PODS, None)
    return Report(
        capacity=format_amounts(proceedings.capacity),
        allocated=format_amounts(allocated),
        nodes=ledger.nodes.types.node_count,
        pods_placed=len(pods[Kind.PLACED]),
        gangs_placed=len({pod.gang for pod in pods[Kind.PLACED] if pod.gang}),
        pods_preempted=len(pods[Kind.PREEMPTED]),
        pods_withdrawn=len(pods[Kind.WITHDRAWN]),
        pods_waiting=sum([leaf.pod_counts[WAITING] for leaf in tree.leaves.values()]),
        placed=by_priority(Counter([pod.profile for pod in pods[Kind.PLACED]]).items()),
        preempted=by_priority(Counter([pod.profile for pod in pods[Kind.PREEMPTED]]).items()),
        ended=proceedings.ending.value,
    )


class RowWriter:
    """Remembers the node-type, queue, share and line rows last written, to write only changes."""

    def __init__(self) -> None:
        self._types: dict[str, NodeTypeRow] = {}
        self._queues: dict[str, QueueRow] = {}
        self._shares: dict[str, ShareRow] = {}
        self._verdicts: dict[str, Blocked] = {}  # by line id
        self._types_seen: object = None
        self._leaves_seen: dict[str, object] = {}  # what each leaf's row was built from

    def rows(self, ledger: Ledger, proceedings: Proceedings) -> list[Row]:
        """The round's rows."""
        number = ledger.round
        rows: list[Row] = [*node_rows(ledger)]
        types = ledger.nodes.types
        if self._types_seen != (types, types.revision):
            self._types_seen = (types, types.revision)
            latest = {id_: node_type_row(types.by_id[id_]) for id_ in sorted(types.by_id)}
            rows += _differences(
                self._types,
                latest,
                number,
                lambda id_: NodeTypeRow(round=number, deleted=True, id=id_),
            )
            self._types = latest
        line_rows = list(self._line_rows(number, proceedings.verdicts))
        queues = self._queue_rows(ledger, proceedings, {row.queue for row in line_rows})
        rows += _differences(
            self._queues,
            queues,
            number,
            lambda name: QueueRow(round=number, deleted=True, name=name),
        )
        tree, capacity = ledger.pods.queues, proceedings.capacity
        fair = fair_shares(tree)
        shares = {
            queue.name: share_row(queue, proceedings.entitlements, capacity, fair.get(queue, 0.0))
            for queue in tree.all
        }
        rows += _differences(
            self._shares,
            shares,
            number,
            lambda name: ShareRow(round=number, deleted=True, name=name),
        )
        self._queues, self._shares = queues, shares
        return [*rows, *line_rows, *pod_rows(ledger)]

    def _line_rows(self, number: int, verdicts: dict[Line, Blocked]) -> Iterator[LineRow]:
        before, self._verdicts = self._verdicts, {line.id: each for line, each in verdicts.items()}
        changed = [line for line, verdict in verdicts.items() if before.get(line.id) != verdict]
        for line in sorted(changed, key=lambda line: line.id):
            reason, detail = verdicts[line]
            yield LineRow(
                round=number,
                id=line.id,
                queue=line.key.queue.label,
                reason=reason.value,
                detail=detail,
            )
        for id_ in sorted(before.keys() - self._verdicts.keys()):
            yield LineRow(round=number, deleted=True, id=id_)

    def _queue_rows(
        self, ledger: Ledger, proceedings: Proceedings, new_verdicts_in: set[str]
    ) -> dict[str, QueueRow]:
        decided: defaultdict[tuple[Kind, Queue | None], Counter[Profile]] = defaultdict(Counter)
        for kind, pod in proceedings.decided:
            decided[kind, pod.queue][pod.profile] += 1
        tree = ledger.pods.queues
        rows, seen = {}, {}
        for queue in tree.all:
            name = queue.name
            if queue.children:
                rows[name] = parent_row(queue)
                continue
            activity = Activity(
                decided.get((Kind.PLACED, queue)),
                decided.get((Kind.PREEMPTED, queue)),
                proceedings.considered.get(queue, 0),
            )
            seen[name] = (queue, tree.revision, activity)
            if (
                queue not in tree.touched
                and self._leaves_seen.get(name) == seen[name]
                and queue.label not in new_verdicts_in
            ):
                rows[name] = self._queues[name]
            else:
                rows[name] = leaf_row(queue, activity, proceedings.verdicts)
        self._leaves_seen = dict(seen)
        return rows


def _differences(
    before: dict[str, _RowT], after: dict[str, _RowT], number: int, gone: Callable[[str], _RowT]
) -> list[_RowT]:
    changed = [replace(row, round=number) for key, row in after.items() if before.get(key) != row]
    return [*changed, *map(gone, sorted(before.keys() - after.keys()))]
