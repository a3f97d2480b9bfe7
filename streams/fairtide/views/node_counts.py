"""Counts of excluded nodes for all waiting pods, kept as fresh as a share of the CPU allows."""

import time

from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.views.pods import count_nodes, fit_of
from fairtide.views.query import NodeCount

_REFRESH_SHARE = 0.1  # of the time that has passed
_FIRST_COUNT_SHARE = 0.5
_LONGEST_TURN_S = 0.25


class NodeCounts:
    def __init__(self) -> None:
        self.by_fit: dict[str, NodeCount] = {}
        self._fits: dict[Line, str] = {}
        self._lines: dict[str, Line] = {}  # one for each fit
        self._round = 0
        self._stale: list[str] = []  # the most wanted last
        self._spare_s = _LONGEST_TURN_S
        self._turn_at = time.monotonic()

    def refresh(self, ledger: Ledger) -> dict[str, NodeCount | None]:
        """Count for the pods that have no count, then redo the oldest. Returns what changed."""
        changed: dict[str, NodeCount | None] = {}
        if ledger.round != self._round:
            changed = dict.fromkeys(self._list_lines(ledger))
        share = _REFRESH_SHARE if len(self.by_fit) == len(self._lines) else _FIRST_COUNT_SHARE
        now = time.monotonic()
        self._spare_s = min(self._spare_s + (now - self._turn_at) * share, _LONGEST_TURN_S)
        self._turn_at = now
        alike: dict[object, NodeCount] = {}
        while self._stale and self._spare_s > time.monotonic() - now:
            fit = self._stale.pop()
            line = self._lines[fit]
            likeness = _likeness(ledger, line)
            if likeness not in alike:
                alike[likeness] = count_nodes(ledger, oldest(line).id)
            changed[fit] = self.by_fit[fit] = alike[likeness]
        self._spare_s -= time.monotonic() - now
        return changed

    def _list_lines(self, ledger: Ledger) -> set[str]:
        """Returns the fits that nobody has any more."""
        self._round = ledger.round
        known = self._fits
        self._fits = {
            line: known.get(line) or fit_of(line) for line in ledger.pods.waiting.lines.values()
        }
        self._lines = {fit: line for line, fit in self._fits.items()}
        gone = self.by_fit.keys() - self._lines.keys()
        for fit in gone:
            del self.by_fit[fit]
        counts = self.by_fit
        self._stale = sorted(
            self._lines, key=lambda fit: -counts[fit].round if fit in counts else 0
        )
        return gone


def _likeness(ledger: Ledger, line: Line) -> object:
    """Gangs that hold nothing are judged alike, and there may be thousands of them."""
    gang = oldest(line).gang
    if gang is None or gang.active or gang.unit in ledger.pods.holds:
        return line
    return line.key._replace(gang_id=""), gang.uniform_label
