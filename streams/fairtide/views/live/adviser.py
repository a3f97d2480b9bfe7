"""Advice for waiting pods, kept as fresh as a share of the CPU allows."""

from collections import OrderedDict, defaultdict, deque
from typing import NamedTuple

from fairtide.core import LedgerView, Search, Ways
from fairtide.formats.indexes import unindex
from fairtide.model.policy import MINUTE_MS
from fairtide.model.rows import LineRow
from fairtide.processors.allowance import Allowance
from fairtide.views.live.publisher import Update
from fairtide.views.live.store import ALL_PODS, Key
from fairtide.views.records.explanations import Advice
from fairtide.views.words.advice import advice_of

_SHARE = 0.1  # of the time that has passed
_RELIST_MS = 5 * MINUTE_MS  # or the first of each line would wait for the last of the longest


class _Begun(NamedTuple):
    pod_id: str
    line: str
    search: Search
    round: int
    time_ms: int
    in_gang: bool


class Adviser:
    """Lines take turns, each with its oldest pod that is due. A search may span many rounds."""

    def __init__(self) -> None:
        self.by_pod: dict[str, Advice] = {}
        self._allowance = Allowance()
        self._advised: defaultdict[str, set[str]] = defaultdict(set)  # by line
        self._line_of: dict[str, str] = {}  # of those
        self._verdicts: dict[str, tuple[str, str]] = {}  # by line
        self._due: OrderedDict[str, deque[str]] = OrderedDict()  # by line
        self._listed_round = self._listed_ms = 0
        self._begun: _Begun | None = None

    def note(self, pod_id: str, line: str, update: Update) -> None:
        """The pod has changed. It waits in this line, if in any."""
        self._forget(pod_id, update)
        if line and self._due:
            if line not in self._due:
                self._due[line] = deque()
                self._due.move_to_end(line, last=False)
            self._due[line].append(pod_id)

    def note_line(self, line: str, row: LineRow | None, update: Update) -> None:
        """Its pods' advice is void if it is gone, or waits for another reason."""
        before = self._verdicts.pop(line, None)
        if row:
            self._verdicts[line] = row.reason, row.detail
        if row and before == self._verdicts[line]:
            return
        for pod_id in list(self._advised.get(line, ())):
            self._forget(pod_id, update)
        if self._begun and self._begun.line == line:
            self._begun = None

    def refresh(self, ledger: LedgerView, update: Update) -> None:
        if ledger.is_too_large_to_rehearse:
            self._give_up(ledger, update)
            return
        self._forget(ALL_PODS, update)
        with self._allowance.turn(_SHARE):
            while self._allowance.is_left and (begun := self._begun or self._begin(ledger)):
                self._begun = begun
                if (ways := begun.search.advance()) is not None:
                    self._keep(begun, ways, update)

    def _give_up(self, ledger: LedgerView, update: Update) -> None:
        for pod_id in list(self._line_of):
            self._forget(pod_id, update)
        self._begun, self._due = None, OrderedDict()
        none = Advice(round=ledger.round, time_ms=ledger.now_ms, too_large=True)
        if self.by_pod.get(ALL_PODS) != none:
            self.by_pod[ALL_PODS] = none
            update.put(Key.ADVICE, ALL_PODS, none)

    def _begin(self, ledger: LedgerView) -> _Begun | None:
        while self._due or self._listed_round != ledger.round:
            if not self._due or abs(ledger.now_ms - self._listed_ms) > _RELIST_MS:
                self._list(ledger)
                continue
            line, pod_ids = self._due.popitem(last=False)
            pod = ledger.pods.get(pod_ids.popleft())
            if pod_ids:
                self._due[line] = pod_ids
            if pod and pod.line and pod.line.id == line:
                search = ledger.search_for_ways(pod.id)
                return _Begun(pod.id, line, search, ledger.round, ledger.now_ms, bool(pod.gang))
        return None

    def _list(self, ledger: LedgerView) -> None:
        """Lines whose first pod has no advice, or the oldest, go first."""
        lines: defaultdict[str, deque[str]] = defaultdict(deque)
        waiting = (pod for pod in ledger.pods.values() if pod.line)
        for pod in sorted(waiting, key=lambda pod: pod.age_ms):
            known = self.by_pod.get(pod.id)
            if pod.line and not (known and known.round == ledger.round):
                lines[pod.line.id].append(pod.id)

        def last_advised(line: tuple[str, deque[str]]) -> int:
            known = self.by_pod.get(line[1][0])
            return known.round if known else 0

        self._due = OrderedDict(sorted(lines.items(), key=last_advised))
        self._listed_round, self._listed_ms = ledger.round, ledger.now_ms

    def _keep(self, begun: _Begun, ways: Ways, update: Update) -> None:
        advice = advice_of(ways, begun.round, begun.time_ms, in_gang=begun.in_gang)
        self._begun, self.by_pod[begun.pod_id] = None, advice
        self._line_of[begun.pod_id] = begun.line
        self._advised[begun.line].add(begun.pod_id)
        update.put(Key.ADVICE, begun.pod_id, advice)

    def _forget(self, pod_id: str, update: Update) -> None:
        if self._begun and self._begun.pod_id == pod_id:
            self._begun = None
        if self.by_pod.pop(pod_id, None):
            update.put(Key.ADVICE, pod_id, None)
        if line := self._line_of.pop(pod_id, ""):
            unindex(self._advised, line, pod_id)
