"""Counts of excluded nodes for all waiting pods, kept as fresh as a share of the CPU allows."""

from functools import cache, partial

from fairtide.core import LedgerView
from fairtide.processors.allowance import Allowance
from fairtide.views.pods import count_nodes, nominees_in
from fairtide.views.records.explanations import NodeCount

_REFRESH_SHARE = 0.05  # of the time that has passed
_FIRST_COUNT_SHARE = 0.5


class NodeCounts:
    def __init__(self) -> None:
        self.by_fit: dict[str, NodeCount] = {}
        self._fits: dict[object, str] = {}  # by line
        self._pod_ids: dict[str, str] = {}  # one for each fit
        self._round = 0
        self._stale: list[str] = []  # the most wanted last
        self._allowance = Allowance()

    def refresh(self, ledger: LedgerView) -> dict[str, NodeCount | None]:
        """Count for the pods that have no count, then redo the oldest. Returns what changed."""
        changed: dict[str, NodeCount | None] = {}
        if ledger.round != self._round:
            changed = dict.fromkeys(self._list_lines(ledger))
        share = _REFRESH_SHARE if len(self.by_fit) == len(self._pod_ids) else _FIRST_COUNT_SHARE
        alike: dict[object, NodeCount] = {}
        nominees = cache(partial(nominees_in, ledger))
        with self._allowance.turn(share):
            while self._stale and self._allowance.is_left:
                fit = self._stale.pop()
                pod_id = self._pod_ids[fit]
                if (key := ledger.explanation_key(pod_id)) not in alike:
                    alike[key] = count_nodes(ledger, pod_id, nominees)
                changed[fit] = self.by_fit[fit] = alike[key]
        return changed

    def _list_lines(self, ledger: LedgerView) -> set[str]:
        """Returns the fits that nobody has any more."""
        self._round = ledger.round
        known, self._fits, self._pod_ids = self._fits, {}, {}
        for pod in ledger.oldest_of_each_line():
            fit = self._fits[pod.line] = known.get(pod.line) or ledger.waiting(pod.id).fit
            self._pod_ids[fit] = pod.id
        gone = self.by_fit.keys() - self._pod_ids.keys()
        for fit in gone:
            del self.by_fit[fit]
        counts = self.by_fit
        self._stale = sorted(
            self._pod_ids, key=lambda fit: -counts[fit].round if fit in counts else 0
        )
        return gone
