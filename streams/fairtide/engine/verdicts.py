"""Why each line waits, kept from round to round so that only what changes costs anything."""

from fairtide.engine.admission import Candidates
from fairtide.engine.backlog import Backlog
from fairtide.engine.gangs.placeholders import NOT_NEEDED, is_left_over
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.profiles import Blocked


class Verdicts:
    """A round fills in `refused` and `parked`, and `close` enters them in `by_line`."""

    def __init__(self, candidates: Candidates) -> None:
        self.by_line: dict[Line, Blocked] = {}
        self.refused: dict[Line, Blocked] = {}
        self.parked: dict[Backlog, Blocked] = {}
        self._candidates = candidates
        self._unreviewed: list[Line] = []  # they may close before the candidates ever see them

    def close(self, otherwise: Blocked) -> set[Line]:
        """Call it once the round's changes are applied. Returns the lines that it looked at."""
        candidates = self._candidates
        lines = {*candidates.reviewed, *candidates.lines(), *self._unreviewed}
        self._unreviewed = candidates.unreviewed()
        lines.update(self._unreviewed)
        for backlog in candidates.backlogs.values():
            verdict = self.parked.get(backlog)
            if verdict is None or verdict != backlog.verdict:
                lines.update(backlog.units)
                backlog.verdict = verdict
        given = {line.key: verdict for line in lines if (verdict := self._given(line))}
        for line in lines:
            if not line.entries:
                self.by_line.pop(line, None)
                continue
            verdict = given.get(line.key) or line.blocked
            if verdict is None and line.key.gang_id and is_left_over(line):
                verdict = NOT_NEEDED
            elif verdict is None:
                # A pod whose hold began or ended has changed lines, but not reasons.
                held_as = "" if line.key.held_as else oldest(line).id
                verdict = given.get(line.key._replace(held_as=held_as), otherwise)
            self.by_line[line] = verdict
        self.refused, self.parked, candidates.reviewed = {}, {}, set()
        return lines

    def _given(self, line: Line) -> Blocked | None:
        if verdict := self.refused.get(line) or self._candidates.set_aside.get(line):
            return verdict
        backlog = self._candidates.backlogs.get((line.key.queue, line.key.profile.rank))
        return self.parked.get(backlog) if backlog and line in backlog.units else None
