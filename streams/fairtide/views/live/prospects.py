"""Outlooks and obstacles for all waiting pods, kept as fresh as a share of the CPU allows."""

from fairtide.core import LedgerView, Survey
from fairtide.processors.allowance import Allowance
from fairtide.views.live.publisher import Update
from fairtide.views.live.store import Key
from fairtide.views.pods import obstacles_of, outlook_of
from fairtide.views.records.explanations import Obstacles, Outlook

_SHARE = 0.025  # of the time that has passed, for each


class Outlooks:
    """One survey is written out over many turns, and only then is the next one made."""

    def __init__(self) -> None:
        self.by_pod: dict[str, Outlook] = {}
        self._allowance = Allowance()
        self._survey: Survey | None = None
        self._stale: list[str] = []  # the most wanted last
        self._void: set[str] = set()  # pods that have stopped waiting since the survey

    def forget(self, pod_id: str, update: Update) -> None:
        """The pod doesn't wait."""
        if self._stale:
            self._void.add(pod_id)
        if self.by_pod.pop(pod_id, None):
            update.put(Key.OUTLOOKS, pod_id, None)

    def refresh(self, ledger: LedgerView, update: Update) -> None:
        with self._allowance.turn(_SHARE):
            is_old = self._survey is None or self._survey.round != ledger.round
            if is_old and not self._stale and self._allowance.is_left:
                self._begin(ledger.survey())
            while self._survey and self._stale and self._allowance.is_left:
                pod_id = self._stale.pop()
                outlook = None if pod_id in self._void else outlook_of(self._survey, pod_id)
                update.put(Key.OUTLOOKS, pod_id, outlook)
                if outlook:
                    self.by_pod[pod_id] = outlook
                else:
                    self.by_pod.pop(pod_id, None)

    def _begin(self, survey: Survey) -> None:
        self._survey, self._void = survey, set()
        self._stale = [*self.by_pod, *(survey.places.keys() - self.by_pod.keys())]


class LineObstacles:
    """Lines that have no answer yet go first, and then those with the oldest."""

    def __init__(self) -> None:
        self.by_line: dict[str, Obstacles] = {}
        self._allowance = Allowance()
        self._rounds: dict[str, int] = {}  # in which each line was last tried
        self._round = 0
        self._stale: list[tuple[str, str]] = []  # a line and a pod of it; the most wanted last

    def note(self, line: str, pod_id: str) -> None:
        """A pod has joined the line. A new one doesn't wait for all others to be tried again."""
        if self._stale and line not in self._rounds:
            self._rounds[line] = 0
            self._stale.append((line, pod_id))

    def forget(self, line: str, update: Update) -> None:
        """The line is gone, or about to be tried again."""
        self._rounds.pop(line, None)
        if self.by_line.pop(line, None):
            update.put(Key.OBSTACLES, line, None)

    def refresh(self, ledger: LedgerView, update: Update) -> None:
        with self._allowance.turn(_SHARE):
            # Listing thousands of lines in every round would take the whole allowance.
            if self._round != ledger.round and not self._stale and self._allowance.is_left:
                lines = [(pod.line.id, pod.id) for pod in ledger.oldest_of_each_line() if pod.line]
                self._stale = sorted(lines, key=lambda each: -self._rounds.get(each[0], 0))
                self._round = ledger.round
            while self._stale and self._allowance.is_left:
                line, pod_id = self._stale.pop()
                if (pod := ledger.pods.get(pod_id)) and pod.line and pod.line.id == line:
                    self.forget(line, update)
                    self._rounds[line] = ledger.round
                    if found := obstacles_of(ledger, pod_id):
                        self.by_line[line] = found
                        update.put(Key.OBSTACLES, line, found)
