"""What a waiting pod's status says beyond its reason: its nodes, and whether more would help.

No round works these out, so the bridge does, on its replica and within a share of the CPU.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fairtide.core import LedgerView, PodExplanation, Shortfall
from fairtide.model.reasons import Wait
from fairtide.model.rows import LineRow
from fairtide.processors.allowance import Allowance

ABOUT_NODES = frozenset({Wait.NO_NODE_FITS, Wait.NEVER_FITS, Wait.SEARCH_GAVE_UP})
# Autoscalers add nodes for `Unschedulable` pods, so it is kept for where that would help.
MORE_NODES_HELP = ABOUT_NODES | {
    Wait.STATIC_RESERVATION,
    Wait.EVICTION_RATE,
    Wait.DISRUPTION_BUDGET,
}
ADVISED = MORE_NODES_HELP | {Wait.GANG_INCOMPLETE}  # it may lack members that no node could hold

_CPU_SHARE = 0.1
_RECOUNT_MS = 60_000  # each change of a count rewrites the status of all the line's pods


class LineAdvice(NamedTuple):
    shortfall: Shortfall | None  # None if more nodes would start all its pods
    nodes: PodExplanation | None


class Advice(NamedTuple):
    time_ms: int  # of the ledger
    by_line: dict[str, LineAdvice]


NO_ADVICE = Advice(-1, {})


class _Count(NamedTuple):
    time_ms: int
    reason: str
    nodes: PodExplanation


class Adviser:
    """For the lines of one cluster."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._allowance = Allowance()
        self._round = 0  # for which all advice has been given
        self._counts: dict[str, _Count] = {}  # by line

    def advise(self, ledger: LedgerView, verdicts: Mapping[str, LineRow]) -> Advice | None:
        """None if there is nothing new, or no time for it yet."""
        if ledger.round == self._round:
            return None
        with self._allowance.turn(_CPU_SHARE):
            if not self._allowance.is_left:
                return None
            self._round = ledger.round
            reasons = {
                pod.line.id: (pod.id, verdict.reason)
                for pod in ledger.oldest_of_each_line()
                if pod.line and pod.event.cluster == self._cluster
                if (verdict := verdicts.get(pod.line.id)) and verdict.reason in ADVISED
            }
            if not reasons:
                self._counts = {}
                return None
            shortfalls = ledger.shortfalls()
            self._count_nodes(ledger, reasons)
        nodes = {line: count.nodes for line, count in self._counts.items()}
        by_line = {line: LineAdvice(shortfalls.get(line), nodes.get(line)) for line in reasons}
        return Advice(ledger.now_ms, by_line)

    def _count_nodes(self, ledger: LedgerView, reasons: dict[str, tuple[str, str]]) -> None:
        """First for the lines that have no count, then for those with the oldest."""
        counts = self._counts = {
            line: count
            for line, count in self._counts.items()
            if line in reasons and reasons[line][1] == count.reason
        }
        counted_ms = {line: count.time_ms for line, count in counts.items()}
        due = [
            line
            for line, (_, reason) in reasons.items()
            if reason in ABOUT_NODES and counted_ms.get(line, 0) <= ledger.now_ms - _RECOUNT_MS
        ]
        alike: dict[object, PodExplanation] = {}
        for line in sorted(due, key=lambda line: counted_ms.get(line, 0)):
            pod_id, reason = reasons[line]
            if (key := ledger.explanation_key(pod_id)) not in alike:
                if alike and not self._allowance.is_left:
                    self._round = 0
                    return
                alike[key] = ledger.explain(pod_id)
            counts[line] = _Count(ledger.now_ms, reason, alike[key])
