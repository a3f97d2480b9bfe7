"""The waiting index: every waiting pod in its line, changed a batch at a time."""

from collections import defaultdict
from typing import Any

from fairtide.ledger.containers.entries import Entry, drop, merge
from fairtide.ledger.containers.journal import Journal
from fairtide.ledger.state.lines import Line, LineKey
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.queues import Queue
from fairtide.model.policy import OrderPolicy


def oldest(line: Line) -> Pod:
    """The pod at a line's head."""
    pod: Pod = line.entries[0][-1]
    return pod


def _owners(line: Line) -> tuple[Queue | str, ...]:
    key = line.key
    return (key.queue, key.gang_id) if key.gang_id else (key.queue,)


class WaitingIndex:
    """A pod's own `line` changes at once; the lines' entries change at `sort`."""

    def __init__(self, order: OrderPolicy) -> None:
        self.order = order
        self.has_had_limits = False  # until then, nothing could backfill
        self.lines: dict[LineKey, Line] = {}
        self.lines_of: dict[Queue | str, set[Line]] = {}  # by leaf, and by gang id
        self.changed: Journal[Line] = Journal()  # in its pods, or in why none can start
        self._joining: defaultdict[Line, list[Entry]] = defaultdict(list)
        self._leaving: defaultdict[Line, list[Entry]] = defaultdict(list)

    def add(self, pod: Pod, key: Any) -> None:
        """Enter a pod that is in no index. The key is a plain tuple of a `LineKey`."""
        line = self.lines.get(key)
        if line is None:
            line = Line(LineKey(*key), self.order)
            self.lines[line.key] = line
            self.has_had_limits |= bool(line.limit_seconds)
            for owner in _owners(line):
                self.lines_of.setdefault(owner, set()).add(line)
        event = pod.event
        pod.line = line
        pod.entry = entry = (pod.age_ms, event.namespace, event.name, pod.id, pod)
        self._joining[line].append(entry)

    def add_all(self, pods: list[Pod], line: Line) -> None:
        """Enter pods that are in no index, in a line that another has just been added to."""
        join = self._joining[line].append
        for pod in pods:
            event = pod.event
            pod.line = line
            pod.entry = entry = (pod.age_ms, event.namespace, event.name, pod.id, pod)
            join(entry)

    def remove(self, pod: Pod) -> None:
        """Take a pod out of the line that it was in at the last `sort`."""
        assert pod.line is not None
        assert pod.entry is not None
        self._leaving[pod.line].append(pod.entry)
        pod.line = pod.entry = None

    def sort(self) -> None:
        """Bring the entries up to date, and drop the lines that are empty."""
        for line, gone in self._leaving.items():
            drop(line.entries, gone)
            self.changed.note(line)
            if not (line.entries or line in self._joining):
                self._close(line)
        for line, new in self._joining.items():
            merge(line.entries, new)
            self.changed.note(line)
        self._leaving.clear()
        self._joining.clear()

    def readmit(self, leaf: Queue) -> None:
        """The policy may now admit, refuse or order the lines of this leaf otherwise."""
        for line in self.lines_of.get(leaf, ()):
            line.admit(self.order)
            self.has_had_limits |= bool(line.limit_seconds)
            self.changed.note(line)

    def _close(self, line: Line) -> None:
        del self.lines[line.key]
        for owner in _owners(line):
            self.lines_of[owner].remove(line)
            if not self.lines_of[owner]:
                del self.lines_of[owner]
