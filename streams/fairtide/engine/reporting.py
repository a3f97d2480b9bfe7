"""A round's report, and which rows it writes."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairtide.engine.draft import tally
from fairtide.engine.entitlement import Entitlements
from fairtide.engine.node_rows import by_priority, node_rows, node_type_row, pod_rows
from fairtide.engine.queue_rows import IDLE, Activity, leaf_row, parent_row
from fairtide.engine.recorder import Recorder
from fairtide.engine.share_rows import share_rows
from fairtide.ledger import Ledger
from fairtide.ledger.lines import Line
from fairtide.ledger.pods import WAITING
from fairtide.ledger.profiles import Blocked
from fairtide.ledger.queues import Queue, QueueTree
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
    recorder: Recorder
    ending: Ending


class Reporter:
    """Remembers the node-type, queue, share and line rows last written, to write only changes."""

    def __init__(self) -> None:
        self._types: dict[str, NodeTypeRow] = {}
        self._queues: dict[str, QueueRow] = {}
        self._shares: dict[str, ShareRow] = {}
        self._verdicts: dict[str, Blocked] = {}  # by line id
        self._activities: dict[Queue, Activity] = {}
        self._types_seen: object = None
        self._tree_seen: object = None

    def write(self, ledger: Ledger, proceedings: Proceedings) -> tuple[list[Row], Report]:
        """The round's rows, and its report."""
        number, tree, activities = ledger.round, ledger.pods.queues, _activities(proceedings)
        line_rows = self._line_rows(number, proceedings.verdicts)
        queues = self._queue_rows(tree, activities, proceedings.verdicts, line_rows)
        shares = share_rows(tree, proceedings.entitlements, proceedings.capacity)
        rows: list[Row] = [*node_rows(ledger), *self._type_rows(ledger)]
        rows += _changed(self._queues, queues, number)
        reformed, self._tree_seen = self._tree_seen != (tree, tree.revision), (tree, tree.revision)
        names = {queue.name for queue in tree.all} if reformed else None
        if names is not None:
            rows += _gone(
                self._queues, names, lambda n: QueueRow(round=number, deleted=True, name=n)
            )
        rows += _changed(self._shares, {row.name: row for row in shares}, number)
        if names is not None:
            rows += _gone(
                self._shares, names, lambda n: ShareRow(round=number, deleted=True, name=n)
            )
        rows += line_rows
        rows += pod_rows(ledger)
        return rows, _report(ledger, proceedings, activities.values())

    def _type_rows(self, ledger: Ledger) -> list[NodeTypeRow]:
        types, number = ledger.nodes.types, ledger.round
        if self._types_seen == (types, types.revision):
            return []
        self._types_seen = (types, types.revision)
        latest = {id_: node_type_row(types.by_id[id_]) for id_ in sorted(types.by_id)}
        return _changed(self._types, latest, number) + _gone(
            self._types, latest, lambda id_: NodeTypeRow(round=number, deleted=True, id=id_)
        )

    def _line_rows(self, number: int, verdicts: dict[Line, Blocked]) -> list[LineRow]:
        before, self._verdicts = self._verdicts, {line.id: each for line, each in verdicts.items()}
        if before == self._verdicts:
            return []
        changed = {line.id: line for line, each in verdicts.items() if before.get(line.id) != each}
        rows = [
            LineRow(
                round=number,
                id=id_,
                queue=line.key.queue.label,
                reason=str(verdicts[line].reason),
                detail=verdicts[line].detail,
            )
            for id_, line in sorted(changed.items())
        ]
        gone = sorted(before.keys() - self._verdicts.keys())
        return rows + [LineRow(round=number, deleted=True, id=id_) for id_ in gone]

    def _queue_rows(
        self,
        tree: QueueTree,
        activities: dict[Queue, Activity],
        verdicts: dict[Line, Blocked],
        line_rows: list[LineRow],
    ) -> dict[str, QueueRow]:
        """Those that may have changed, in the tree's order."""
        before, self._activities = self._activities, activities
        queues = tree.all
        if self._tree_seen == (tree, tree.revision):
            leaves = tree.touched | {tree.leaves[row.queue] for row in line_rows if not row.deleted}
            leaves.update(
                [q for q in {**before, **activities} if before.get(q) != activities.get(q)]
            )
            queues = sorted({q for leaf in leaves for q in leaf.path}, key=lambda q: q.position)
        return {
            queue.name: parent_row(queue)
            if queue.children
            else leaf_row(queue, activities.get(queue, IDLE), verdicts)
            for queue in queues
        }


def _activities(proceedings: Proceedings) -> dict[Queue, Activity]:
    """Of the leaves that had any."""
    recorder = proceedings.recorder
    activities = {leaf: Activity([], [], count) for leaf, count in proceedings.considered.items()}
    for (leaf, profile), count in tally(recorder.placed).items():
        activities[leaf].placed.append((profile, count))
    for (leaf, profile), count in tally(recorder.preempted).items():
        activities.setdefault(leaf, Activity([], [], 0)).preempted.append((profile, count))
    return activities


def _report(ledger: Ledger, proceedings: Proceedings, activities: Iterable[Activity]) -> Report:
    tree, recorder = ledger.pods.queues, proceedings.recorder
    allocated: Amounts = {}
    for queue in tree.root.children:
        add_amounts(allocated, queue.allocated)
    allocated.pop(PODS, None)
    return Report(
        capacity=format_amounts(proceedings.capacity),
        allocated=format_amounts(allocated),
        nodes=ledger.nodes.types.node_count,
        pods_placed=len(recorder.placed),
        gangs_placed=len({pod.gang for pod in recorder.placed if pod.gang}),
        pods_preempted=len(recorder.preempted),
        pods_withdrawn=len(recorder.withdrawn),
        pods_waiting=sum([leaf.pod_counts[WAITING] for leaf in tree.leaves.values()]),
        placed=by_priority([pair for each in activities for pair in each.placed]),
        preempted=by_priority([pair for each in activities for pair in each.preempted]),
        ended=str(proceedings.ending),
    )


def _changed(written: dict[str, _RowT], latest: dict[str, _RowT], number: int) -> list[_RowT]:
    """The latest rows that differ from the ones written, which they replace."""
    changed = {key: row for key, row in latest.items() if written.get(key) != row}
    written.update(changed)
    return [replace(row, round=number) for row in changed.values()]


def _gone(
    written: dict[str, _RowT], keys: Container[str], deletion: Callable[[str], _RowT]
) -> list[_RowT]:
    """A deletion for each row written that has none of these keys."""
    gone = sorted(key for key in written if key not in keys)
    for key in gone:
        del written[key]
    return list(map(deletion, gone))
