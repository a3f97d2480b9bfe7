"""The rows that only the engine can work out: node types, queues, shares and lines."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from fairtide.model.latest_rows import fold_rows
from fairtide.model.quantity import Amounts, add_amounts, format_amounts, parse_amounts
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import LineRow, NodeTypeRow, PodState, QueueRow, Row, ShareRow, Waiters
from fairtide.views.records.queues import PodCounts, QueueView

_EXAMPLES = 3


class Board:
    """It fills at the first round that writes all such rows, and ignores those before."""

    def __init__(self) -> None:
        self.record: RoundRecord | None = None
        self.types: dict[str, NodeTypeRow] = {}
        self.queues: dict[str, QueueRow] = {}
        self.shares: dict[str, ShareRow] = {}
        self.lines: dict[str, LineRow] = {}

    def take(self, record: RoundRecord, rows: Sequence[Row]) -> tuple[set[str], set[str]]:
        """Move on by a round. Returns the queues and the lines that may have changed."""
        refresh = record.refresh
        if self.record is None and not refresh:
            return set(), set()
        self.record = record
        fold_rows(self.types, NodeTypeRow, rows, refresh=refresh)
        queues = fold_rows(self.queues, QueueRow, rows, refresh=refresh)
        queues |= fold_rows(self.shares, ShareRow, rows, refresh=refresh)
        return queues, fold_rows(self.lines, LineRow, rows, refresh=refresh)

    def queue_view(self, name: str) -> QueueView | None:
        if (row := self.queues.get(name)) is None:
            return None
        share = self.shares.get(name) or ShareRow(round=0, name=name)
        return QueueView(
            name=name,
            parent=row.parent,
            leaf=row.leaf,
            weight=row.weight,
            reservation=row.reservation,
            limit=row.limit,
            entitlement=share.entitlement,
            slack_entitlement=share.slack_entitlement,
            allocated=row.allocated,
            usage=row.usage,
            demand=row.demand,
            pods=row.pods,
            counts=counts_of(row.pods),
            waiting=row.waiting,
            fair_share=share.fair_share,
            adjusted_fair_share=share.adjusted_fair_share,
            actual_share=share.actual_share,
            recent_share=share.recent_share,
            weight_factor=share.weight_factor,
        )

    def queue_views(self) -> list[QueueView]:
        return list(filter(None, map(self.queue_view, self.queues)))


def as_tree(queues: Iterable[QueueView], top: str = "") -> list[QueueView]:
    """Each parent, with its children's totals, and then those. With `top`, only that branch."""
    children: dict[str, list[QueueView]] = {}
    tops = []
    for queue in sorted(queues, key=lambda queue: queue.name):
        children.setdefault(queue.parent, []).append(queue)
        if queue.name == top or not (top or queue.parent):
            tops.append(queue)
    return [each for queue in tops for each in _branch(queue, children)]


def counts_of(by_state: Mapping[str, int]) -> PodCounts:
    waiting, claiming = by_state.get(PodState.WAITING, 0), by_state.get(PodState.CLAIMING, 0)
    running = by_state.get(PodState.PLACED, 0) + by_state.get(PodState.RUNNING, 0)
    stopping = sum(by_state.values()) - waiting - claiming - running
    return PodCounts(waiting=waiting, claiming=claiming, running=running, stopping=stopping)


def _branch(queue: QueueView, children: Mapping[str, list[QueueView]]) -> list[QueueView]:
    if queue.leaf:
        return [queue]
    branches = [_branch(child, children) for child in children.get(queue.name, ())]
    usage: Amounts = {}
    demand: Amounts = {}
    pods: Counter[str] = Counter()
    waiting: dict[str, Waiters] = {}
    for child, *_ in branches:
        add_amounts(usage, parse_amounts(child.usage))
        add_amounts(demand, parse_amounts(child.demand))
        pods.update(child.pods)
        for each in child.waiting:
            known = waiting.get(each.reason, Waiters(each.reason, 0, ()))
            examples = (*known.examples, *each.examples)[:_EXAMPLES]
            waiting[each.reason] = Waiters(each.reason, known.count + each.count, examples)
    total = replace(
        queue,
        usage=format_amounts(usage),
        demand=format_amounts(demand),
        pods=dict(sorted(pods.items())),
        waiting=tuple(waiting[reason] for reason in sorted(waiting)),
    )
    return [total, *(each for branch in branches for each in branch)]
