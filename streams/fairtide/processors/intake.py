"""Reading inputs so that no decision rests on half of a story.

Topics have no order between them, and a batch has a cap. So a node could be read before the pods
that were reported on it a moment earlier, or a job before the policy that limits it. To prevent
that, the intake fixes a *cut*, the end of every topic, and hands over batches until it is reached
exactly. Only then may a round decide.
"""

import time
from collections.abc import Mapping

from fairtide.log.contract import Log, PastEnd, Record
from fairtide.log.spans import SpanReader
from fairtide.log.topics import INPUTS, Topic

# Ends are looked up one by one. So whatever was written before a record inside the cut, to a
# topic later in this order, is inside the cut too: above all, the pods that are on a node.
_CUT_ORDER = (Topic.NODES, Topic.USAGE, Topic.JOBS, Topic.PODS, Topic.CONTROL, Topic.POLICY)
_CUT_ATTEMPTS = 3
# Unless nodes are news, nothing is overbooked by leaving these unread. So a flood on them puts off
# deciding only for so many batches.
_DEFERRABLE = (Topic.JOBS, Topic.USAGE)
_DEFERRABLE_BATCHES = 10
_NAP_S = 0.005


class Intake:
    def __init__(
        self, log: Log, positions: Mapping[Topic, int], max_records: int, max_bytes: int
    ) -> None:
        self._log = log
        self._positions = dict(positions)
        self._max_records = max_records
        self._max_bytes = max_bytes
        self._readers = {topic: SpanReader(log, topic) for topic in INPUTS}
        self._cut: dict[Topic, int] = {}

    def wait(self, timeout_s: float) -> bool:
        """Whether input has arrived, waiting up to the timeout for some."""
        deadline = time.monotonic() + timeout_s
        while not any(self._readers[each].has_records(at) for each, at in self._positions.items()):
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left_s, _NAP_S))
        return True

    def take(self) -> tuple[dict[Topic, list[Record]], bool]:
        """The next batch, and whether it reaches the cut."""
        self._cut = self._cut or self._find_cut()
        batch: dict[Topic, list[Record]] = {}
        count = size = 0
        for topic in INPUTS:
            for record in self._readers[topic].read(self._positions[topic], self._cut[topic]):
                batch.setdefault(topic, []).append(record)
                count += 1
                size += len(record.value) + len(record.key or b"")
                if count >= self._max_records or size >= self._max_bytes:
                    self._positions[topic] = record.offset + 1
                    return batch, self._finish_cut()
            self._positions[topic] = self._cut[topic]
        return batch, self._finish_cut()

    def lag(self) -> dict[Topic, int]:
        return {topic: reader.lag() for topic, reader in self._readers.items()}

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def _find_cut(self) -> dict[Topic, int]:
        for _ in range(_CUT_ATTEMPTS):
            cut = {topic: self._end(topic) for topic in _CUT_ORDER}
            if self._end(Topic.NODES) == cut[Topic.NODES]:  # else a job may overtake a cordon
                break
        if cut[Topic.NODES] == self._positions[Topic.NODES]:
            for topic in _DEFERRABLE:
                most = self._positions[topic] + _DEFERRABLE_BATCHES * self._max_records
                cut[topic] = min(cut[topic], most)
        return cut

    def _end(self, topic: Topic) -> int:
        position, end = self._positions[topic], self._log.span(topic).end
        if end < position:
            raise PastEnd(topic, position, end)
        return end

    def _finish_cut(self) -> bool:
        reached = self._positions == self._cut
        if reached:
            self._cut = {}
        return reached
