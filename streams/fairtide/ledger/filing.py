"""Filing pods in lines and lanes, a batch at a time."""

from collections import defaultdict
from typing import Any

from fairtide.ledger.entries import Entry, drop, merge
from fairtide.ledger.lanes import Lane
from fairtide.ledger.lines import Line, LineKey
from fairtide.ledger.pods import Pod
from fairtide.ledger.queues import Queue


class Files:
    """A pod's own `line` and `lane` change at once; their entries change at `sort`."""

    def __init__(self) -> None:
        self.lines: dict[LineKey, Line] = {}
        self.leaves_by_rank: dict[int, set[Queue]] = {}  # that have lanes of that rank
        self._joining: defaultdict[Line, list[Entry]] = defaultdict(list)
        self._leaving: defaultdict[Line | Lane, list[Entry]] = defaultdict(list)

    def file_waiting(self, pod: Pod, key: Any) -> None:
        """File a pod that is in no line or lane. The key is a plain tuple of a `LineKey`."""
        line = self.lines.get(key)
        if line is None:
            line = Line(LineKey(*key))
            self.lines[line.key] = line
            line.key.queue.lines.add(line)
            if pod.gang is not None:
                pod.gang.lines.add(line)
        event = pod.event
        pod.line = line
        pod.entry = entry = (pod.age_ms, event.namespace, event.name, pod.id, pod)
        self._joining[line].append(entry)

    def file_placed(self, pod: Pod, queue: Queue, node_id: str) -> None:
        """File a pod that is in no line or lane."""
        profile, gang = pod.profile, pod.gang
        lanes = queue.lanes.get(profile.rank)
        if lanes is None:
            lanes = queue.lanes[profile.rank] = {}
            self.leaves_by_rank.setdefault(profile.rank, set()).add(queue)
        lane = lanes.get(gang or profile)
        if lane is None:
            lane = lanes[gang or profile] = Lane(queue, profile.rank, gang or profile)
        pod.lane, lane.unsorted[pod] = lane, node_id

    def unfile(self, pod: Pod) -> None:
        """Take a pod out of the line or lane that it was in at the last `sort`, if any."""
        if (file := pod.line or pod.lane) is not None:
            gone = self._leaving[file]
            if pod.entry is not None:
                gone.append(pod.entry)
            elif pod.lane is not None:
                del pod.lane.unsorted[pod]
            pod.line = pod.lane = pod.entry = None

    def sort(self) -> None:
        """Bring the entries up to date, and drop the lines and lanes that are empty."""
        for file, gone in self._leaving.items():
            if gone:
                drop(file.entries, gone)
            if not (
                file.entries or (file.unsorted if type(file) is Lane else file in self._joining)
            ):
                self._close(file)
        for line, new in self._joining.items():
            merge(line.entries, new)
        self._leaving.clear()
        self._joining.clear()

    def _close(self, file: Line | Lane) -> None:
        if isinstance(file, Line):
            del self.lines[file.key]
            file.key.queue.lines.remove(file)
            if file.key.gang is not None:
                file.key.gang.lines.remove(file)
            return
        queue, rank = file.queue, file.rank
        del queue.lanes[rank][file.key]
        if not queue.lanes[rank]:
            del queue.lanes[rank]
            self.leaves_by_rank[rank].remove(queue)
            if not self.leaves_by_rank[rank]:
                del self.leaves_by_rank[rank]
