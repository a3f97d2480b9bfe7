"""The bound on one round's search, and where the next round goes on.

A *search* looks at many nodes or victims for one line or gang, so each counts as the pool's number
of nodes. A round makes so many from the front of the order. It then passes over the units that the
rounds before searched for in vain, makes as many again, and ends. So the front is always served,
nothing overtakes a unit that hasn't had its turn, and every unit gets one.
"""

from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.changes import SearchMark
from fairtide.model.reasons import Wait

SEARCH_LIMIT = Blocked(Wait.ROUND_LIMIT, "the search goes on in the next round")
PASSED_OVER = Blocked(Wait.ROUND_LIMIT, "an earlier round searched for it in vain")


def _key(unit: Unit) -> Gang | Line:
    return unit.gang if unit.whole and unit.gang else unit.lines[0]


class SearchLimit:
    """For one round."""

    def __init__(self, ledger: Ledger) -> None:
        self.reached = False
        self._ledger = ledger
        self._mark = mark = ledger.search_mark or SearchMark(round=0)
        nodes = max(1, ledger.nodes.types.node_count)
        self._front = max(1, ledger.policy.round.max_nodes_searched // (2 * nodes))
        self._resume_at = max(self._front, mark.searched)
        # A gang can be searched for as a whole, and then for each line of its spare members.
        self.may_bind = 2 * len(ledger.pods.waiting.lines) > self._front
        self._has_news = bool(ledger.pods.touched or ledger.nodes.touched)
        self._turns: dict[Gang | Line, bool] = {}  # whether it is searched for
        self._placed: set[Gang | Line] = set()  # those that have left the order

    def check(self, unit: Unit) -> Blocked | None:
        """Why this round doesn't search for the unit."""
        if not self.may_bind or unit.id in self._ledger.pods.holds:
            return None
        key = _key(unit)
        if key not in self._turns:
            place = len(self._turns)
            if place >= self._resume_at + self._front:
                self.reached = True
                return SEARCH_LIMIT
            self._turns[key] = not self._front <= place < self._resume_at
        return None if self._turns[key] else PASSED_OVER

    def note_placed(self, unit: Unit) -> None:
        """The unit no longer waits."""
        if self._turns:
            self._placed.add(_key(unit))

    @property
    def any_placed(self) -> bool:
        """If not, `note_refused` does nothing."""
        return bool(self._placed)

    @property
    def has_left_out(self) -> bool:
        """Whether any unit was passed over, or has had no turn."""
        return self.reached or not all(self._turns.values())

    def note_refused(self, unit: Unit) -> None:
        """The unit waits, even if others of its line were placed."""
        if self._placed:
            self._placed.discard(_key(unit))

    def mark(self, recorder: Recorder, *, placed: bool) -> None:
        """Record where the next round goes on, and ask for it."""
        ledger, passed_over = self._ledger, not all(self._turns.values())
        changed = placed or bool(recorder.changes)
        repeat = passed_over and (self._mark.repeat or self._has_news or changed)
        if passed_over and self._mark.due_ms is not None:
            recorder.wake_at(self._mark.due_ms)
        if self.reached:
            searched = len(self._turns.keys() - self._placed)
            repeat = repeat or changed
            due_ms = recorder.deadline_ms
            mark = SearchMark(round=ledger.round, searched=searched, repeat=repeat, due_ms=due_ms)
            recorder.record(mark)
        else:
            end_search(ledger, recorder)
        if self.reached or repeat:
            recorder.retry_soon()


def end_search(ledger: Ledger, recorder: Recorder) -> None:
    """The next round starts from the front."""
    if ledger.search_mark is not None:
        recorder.record(SearchMark(round=ledger.round, finished=True))
