"""A round's report, and which rows it writes."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairtide.ledger import Ledger
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import WAITING, Pod, tally
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.shares import Allotment
from fairtide.model.quantity import PODS, Amounts, add_amounts, format_amounts
from fairtide.model.reasons import Ending
from fairtide.model.rows import LineRow, NodeTypeRow, QueueRow, Report, Row, ShareRow
from fairtide.report.node_rows import by_priority, node_rows, node_type_row, pod_rows
from fairtide.report.queue_rows import IDLE, Activity, leaf_row, parent_row
from fairtide.report.share_rows import share_rows

_RowT = TypeVar("_RowT", bound=NodeTypeRow | QueueRow | ShareRow)


class Proceedings(NamedTuple):
    """What a round knew and did."""

    capacity: Amounts
    entitlements: dict[str, Allotment]  # by resource
    verdicts: dict[Line, Blocked]  # for every line that is left
    changed_lines: Collection[Line]  # whose verdict may differ from the last round's, or be gone
    considered: Mapping[Queue, int]
    placed: list[Pod]
    preempted: list[Pod]
    withdrawn: list[Pod]
    ending: Ending


class Reporter:
    """Remembers the node-type, queue, share and line rows last written, to write only changes."""

    def __init__(self, *, brief: bool) -> None:
        self.brief = brief
        self._types: dict[str, NodeTypeRow] = {}
        self._queues: dict[str, QueueRow] = {}
        self._shares: dict[str, ShareRow] = {}
        self._verdicts: dict[str, Blocked] = {}  # by line id
        self._activities: dict[Queue, Activity] = {}
        self._verdicts_seen: object = None
        self._types_seen: object = None
        self._tree_seen: object = None

    def write(self, ledger: Ledger, proceedings: Proceedings) -> tuple[list[Row], Report]:
        """The round's rows, and its report."""
        number, tree = ledger.round, ledger.pods.queues
        is_new_tree = self._tree_seen != (tree, tree.revision)
        self._tree_seen = (tree, tree.revision)
        names = {queue.name for queue in tree.all} if is_new_tree else None
        lines = self._line_rows(number, proceedings)
        latest = share_rows(tree, proceedings.entitlements, proceedings.capacity, brief=self.brief)
        shares = _differences(self._shares, latest, names, number, ShareRow, "name")
        if self.brief:
            capacity, ended = format_amounts(proceedings.capacity), str(proceedings.ending)
            return [*shares, *lines], Report(capacity=capacity, ended=ended)
        activities = _activities(proceedings)
        report = _report(ledger, proceedings, activities.values())
        before, self._activities = self._activities, activities
        stirred = tree.all if is_new_tree else _stirred(tree, lines, before, activities)
        lines_of = ledger.pods.waiting.lines_of
        latest_queues = {
            queue.name: parent_row(queue)
            if queue.children
            else leaf_row(
                queue, activities.get(queue, IDLE), lines_of.get(queue, ()), proceedings.verdicts
            )
            for queue in stirred
        }
        queues = _differences(self._queues, latest_queues, names, number, QueueRow, "name")
        types = self._type_rows(ledger)
        nodes = node_rows(ledger, ledger.nodes.touched)
        return [*nodes, *types, *queues, *shares, *lines, *pod_rows(ledger)], report

    def _type_rows(self, ledger: Ledger) -> list[NodeTypeRow]:
        types, number = ledger.nodes.types, ledger.round
        if self._types_seen == (types, types.revision):
            return []
        self._types_seen = (types, types.revision)
        latest = {id_: node_type_row(types.by_id[id_]) for id_ in sorted(types.by_id)}
        return _differences(self._types, latest, latest, number, NodeTypeRow, "id")

    def _line_rows(self, number: int, proceedings: Proceedings) -> list[LineRow]:
        written, verdicts, lines = self._verdicts, proceedings.verdicts, proceedings.changed_lines
        if self._verdicts_seen is not verdicts:
            self._verdicts_seen, lines = verdicts, verdicts
            gone = written.keys() - {line.id for line in lines}
        else:
            gone = {line.id for line in lines if not line.entries} & written.keys()
            if gone:  # a line may have closed, and another with its id have opened
                gone -= {line.id for line in lines if line.entries}
        changed = {
            line.id: line
            for line in lines
            if line.entries and written.get(line.id) != verdicts[line]
        }
        written.update({id_: verdicts[line] for id_, line in changed.items()})
        for id_ in gone:
            del written[id_]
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
        return rows + [LineRow(round=number, deleted=True, id=id_) for id_ in sorted(gone)]


def _stirred(
    tree: QueueTree,
    lines: list[LineRow],
    before: dict[Queue, Activity],
    activities: dict[Queue, Activity],
) -> list[Queue]:
    """The queues whose rows may have changed, in the tree's order."""
    leaves = tree.touched | {tree.leaves[row.queue] for row in lines if not row.deleted}
    leaves.update([q for q in {**before, **activities} if before.get(q) != activities.get(q)])
    return sorted({queue for leaf in leaves for queue in leaf.path}, key=attrgetter("position"))


def _activities(proceedings: Proceedings) -> dict[Queue, Activity]:
    """Of the leaves that had any."""
    activities = {leaf: Activity([], [], count) for leaf, count in proceedings.considered.items()}
    for (leaf, profile), count in tally(proceedings.placed).items():
        activities.setdefault(leaf, Activity([], [], 0)).placed.append((profile, count))
    for (leaf, profile), count in tally(proceedings.preempted).items():
        activities.setdefault(leaf, Activity([], [], 0)).preempted.append((profile, count))
    return activities


def _report(ledger: Ledger, proceedings: Proceedings, activities: Iterable[Activity]) -> Report:
    tree = ledger.pods.queues
    allocated: Amounts = {}
    for queue in tree.root.children:
        add_amounts(allocated, queue.allocated)
    allocated.pop(PODS, None)
    return Report(
        capacity=format_amounts(proceedings.capacity),
        allocated=format_amounts(allocated),
        nodes=ledger.nodes.types.node_count,
        pods_placed=len(proceedings.placed),
        gangs_placed=len({pod.gang for pod in proceedings.placed if pod.gang}),
        pods_preempted=len(proceedings.preempted),
        pods_withdrawn=len(proceedings.withdrawn),
        pods_waiting=sum([leaf.pod_counts[WAITING] for leaf in tree.leaves.values()]),
        placed=by_priority([pair for each in activities for pair in each.placed]),
        preempted=by_priority([pair for each in activities for pair in each.preempted]),
        ended=str(proceedings.ending),
    )


def _differences(
    written: dict[str, _RowT],
    latest: dict[str, _RowT],
    keys: Container[str] | None,
    number: int,
    kind: Callable[..., _RowT],
    key_field: str,
) -> list[_RowT]:
    """The latest rows that differ from those written, and deletions for all but these keys."""
    changed = {key: row for key, row in latest.items() if written.get(key) != row}
    written.update(changed)
    rows = [replace(row, round=number) for row in changed.values()]
    for key in () if keys is None else sorted(key for key in written if key not in keys):
        del written[key]
        rows.append(kind(round=number, deleted=True, **{key_field: key}))
    return rows
