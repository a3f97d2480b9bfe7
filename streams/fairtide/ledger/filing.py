"""Filing pods in lines and lanes, a batch at a time."""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import Any

from fairtide.ledger.lines import Entry, Lane, Line, LineKey
from fairtide.ledger.pods import Pod
from fairtide.ledger.queues import Queue

# Up to so many changes, a binary search for each beats a pass over the whole list.
_FEW = 256


class Files:
    """A pod's own `line` and `lane` change at once; their entries change at `sort`."""

    def __init__(self) -> None:
        self.lines: dict[LineKey, Line] = {}
        self.leaves_by_rank: dict[int, set[Queue]] = {}  # that have lanes of that rank
        self._joining: defaultdict[Line | Lane, list[Entry]] = defaultdict(list)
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
        if gang is None:
            # Among equals, a node's pods lie together, so that a search for victims ends soon.
            since_ms = pod.since_ms if pod.started_ms is None else pod.started_ms
            entry = (since_ms, pod.age_ms, node_id, pod.event.name, pod.id, pod)
        else:
            entry = (0, pod.age_ms, "", pod.event.name, pod.id, pod)
        if lane.youngest and pod.seniority > lane.youngest:
            lane.youngest = pod.seniority
        pod.lane, pod.entry = lane, entry
        self._joining[lane].append(entry)

    def unfile(self, pod: Pod) -> None:
        """Take a pod out of the line or lane that it was in at the last `sort`, if any."""
        if (file := pod.line or pod.lane) is not None and pod.entry is not None:
            self._leaving[file].append(pod.entry)
            pod.line = pod.lane = pod.entry = None

    def sort(self) -> None:
        """Bring the entries up to date, and drop what has none."""
        joining = self._joining
        for file, gone in self._leaving.items():
            _drop(file.entries, gone)
            if not (file.entries or file in joining):
                self._close(file)
        for file, new in joining.items():
            _merge(file.entries, new)
        self._leaving.clear()
        joining.clear()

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


def _drop(entries: list[Entry], gone: list[Entry]) -> None:
    count = len(gone)
    if count == len(entries) or max(gone) is entries[count - 1]:
        del entries[:count]
    elif count <= _FEW:
        for entry in gone:
            del entries[bisect_left(entries, entry)]
    else:
        entries[:] = [entry for entry in entries if entry[-1].entry is entry]


def _merge(entries: list[Entry], new: list[Entry]) -> None:
    new.sort()
    if not entries or entries[-1] < new[0]:
        entries += new
    elif len(new) <= _FEW:
        for entry in new:
            insort(entries, entry)
    else:
        entries += new
        entries.sort()
