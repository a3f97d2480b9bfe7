"""Guarantee 6: the rows give every waiting pod a line, and every such line a named reason."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairtide.audit.checker.books import Books
from fairtide.model.reasons import Wait
from fairtide.model.rows import LineRow, PodRow, PodState, Row

_NAMED = frozenset(reason.value for reason in Wait)


class Reasons:
    """What a reader of the rows would believe."""

    def __init__(self) -> None:
        self._line_of: dict[str, str] = {}
        self._members: Counter[str] = Counter()
        self._reason_of: dict[str, str] = {}
        self._rowless: set[str] = set()

    def excuse(self, pod_id: str) -> None:
        """The pod comes from a snapshot, so its last row may lie before what is read."""
        self._rowless.add(pod_id)

    def of(self, pod_id: str) -> str:
        return self._reason_of.get(self._line_of.get(pod_id, ""), "")

    def problems(self, books: Books, rows: Iterable[Row], *, refresh: bool) -> Iterator[str]:
        lines: set[str] = set()
        pods = set(books.touched)
        if refresh:
            self._reason_of.clear()
            lines.update(self._members)
        for row in rows:
            if isinstance(row, LineRow):
                lines.add(row.id)
                self._reason_of.pop(row.id, None)
                if not row.deleted:
                    self._reason_of[row.id] = row.reason
            elif isinstance(row, PodRow):
                pods.add(row.id)
                self._leave_line(row.id)
                if row.state is PodState.WAITING and not row.deleted:
                    self._line_of[row.id] = row.line
                    self._members[row.line] += 1
                    lines.add(row.line)
        yield from sorted(filter(None, (self._pod_problem(books, pod_id) for pod_id in pods)))
        for line in sorted(lines):
            if line in self._members and self._reason_of.get(line) not in _NAMED:
                waiter = min(pod_id for pod_id, its in self._line_of.items() if its == line)
                yield f"pod {waiter} waits without a named reason"

    def _leave_line(self, pod_id: str) -> None:
        self._rowless.discard(pod_id)
        if (line := self._line_of.pop(pod_id, None)) is not None:
            self._members[line] -= 1
            if not self._members[line]:
                del self._members[line]

    def _pod_problem(self, books: Books, pod_id: str) -> str:
        if pod_id in books.waiting:
            if pod_id not in self._line_of and pod_id not in self._rowless:
                return f"pod {pod_id} waits, but no row says so"
        elif pod_id in self._line_of:
            return f"pod {pod_id} doesn't wait, but its last row says that it does"
        return ""
