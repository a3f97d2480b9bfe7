"""Reading inputs so that no decision rests on half of a story.

Topics have no order between them, and a batch has a cap. So a node could be read before the pods
that were reported on it a moment earlier, or a job before the policy that limits it. To prevent
that, the intake fixes a *cut*, the end of every topic, and hands over batches until it is reached
exactly. Only then may a round decide.

A flood that outruns the scheduler would make each cut longer than the last, and decisions ever
rarer. So a topic's part of a cut ends after `_BATCHES_IN_A_CUT`, and the rest waits for the next.
"""

import time
from collections.abc import Mapping

from fairtide.log.contract import Log, PastEnd, Record
from fairtide.log.spans import SpanReader
from fairtide.log.topics import INPUTS, Topic
from fairtide.processors.open_transactions import OpenTransactions

# Ends are looked up stage by stage. So whatever was written before a record inside the cut, to a
# topic of a later stage, is inside the cut too: above all, the pods that are on a node.
_CUT_STAGES = (
    (Topic.NODES, Topic.USAGE),
    (Topic.JOBS,),
    (Topic.PODS,),
    (Topic.CONTROL, Topic.POLICY, Topic.NODES),
)
_CUT_ATTEMPTS = 3
_BATCHES_IN_A_CUT = 10
# A new leader reads all that piled up without one, since that is finite. Unless nodes are news,
# though, nothing is overbooked by leaving these unread.
_DEFERRABLE = (Topic.JOBS, Topic.USAGE)
_NAP_S = 0.005


class Intake:
    def __init__(
        self,
        log: Log,
        readers: Mapping[Topic, SpanReader],
        positions: Mapping[Topic, int],
        max_records: int,
        max_bytes: int,
    ) -> None:
        self._log = log
        self._positions = dict(positions)
        self._max_records = max_records
        self._max_bytes = max_bytes
        self._readers = {topic: readers[topic] for topic in INPUTS}
        self._open_transactions = OpenTransactions(log, self._readers)
        self._cut: dict[Topic, int] = {}
        self._batches_left: dict[Topic, int] = {}  # of the topics whose part of the cut is bounded
        self._is_first_cut = True

    def wait(self, timeout_s: float) -> bool:
        """Whether input has arrived, waiting up to the timeout for some."""
        deadline = time.monotonic() + timeout_s
        while not self._poll():
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left_s, _NAP_S))
        return True

    def take(self) -> tuple[dict[Topic, list[Record]], bool]:
        """The next batch, and whether it reaches the cut."""
        if not self._cut:
            self._begin_cut()
        batch: dict[Topic, list[Record]] = {}
        count = size = 0
        for topic in INPUTS:
            if self._positions[topic] == self._cut[topic]:
                continue
            for record in self._readers[topic].read(self._positions[topic], self._cut[topic]):
                batch.setdefault(topic, []).append(record)
                count += 1
                size += len(record.value) + len(record.key or b"")
                if count >= self._max_records or size >= self._max_bytes:
                    self._positions[topic] = record.offset + 1
                    self._count_batch(topic)
                    return batch, self._finish_cut()
            self._positions[topic] = self._cut[topic]
        return batch, self._finish_cut()

    def lag(self) -> dict[Topic, int]:
        return {topic: reader.lag() for topic, reader in self._readers.items()}

    def held_s(self) -> dict[Topic, float]:
        return self._open_transactions.ages_s()

    def _poll(self) -> bool:
        """Every topic, so that a busy one leaves no other's lag out of date."""
        arrived = [self._readers[topic].has_records(at) for topic, at in self._positions.items()]
        self._open_transactions.look()
        return any(arrived)

    def _begin_cut(self) -> None:
        self._cut = self._find_cut()
        bounded: tuple[Topic, ...] = INPUTS
        if self._is_first_cut:
            bounded = () if self._cut[Topic.NODES] > self._positions[Topic.NODES] else _DEFERRABLE
        self._batches_left = dict.fromkeys(bounded, _BATCHES_IN_A_CUT)
        self._is_first_cut = False

    def _find_cut(self) -> dict[Topic, int]:
        for _ in range(_CUT_ATTEMPTS):
            first, *later = map(self._log.ends, _CUT_STAGES)
            cut = {topic: end for ends in (*later, first) for topic, end in ends.items()}
            if later[-1][Topic.NODES] == cut[Topic.NODES]:  # else a job may overtake a cordon
                break
        for topic, position in self._positions.items():
            if cut[topic] < position:
                raise PastEnd(topic, position, cut[topic])
        return cut

    def _count_batch(self, topic: Topic) -> None:
        if topic in self._batches_left:
            self._batches_left[topic] -= 1
            if not self._batches_left[topic]:
                self._cut[topic] = self._positions[topic]

    def _finish_cut(self) -> bool:
        reached = self._positions == self._cut
        if reached:
            self._cut = {}
        return reached
