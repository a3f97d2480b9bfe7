"""What a leader's committed rounds say of a pool, kept up at the cost of what each changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from typing import Self

from fairtide.core import LedgerView
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, WholeRound, open_envelope
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import Mode
from fairtide.model.latest_rows import fold_rows
from fairtide.model.quantity import BATCH_RESOURCES, CPU, MEMORY
from fairtide.model.reasons import Cause
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import OWN_PODS_SUFFIX, PodRow, PodState, QueueRow, Row, ShareRow
from fairtide.processors.handovers import handovers_in
from fairtide.processors.metric_labels import OTHER, Labels

_REVOCATIONS = (Cause.REVOKED, Cause.YIELDED)


class PoolState:
    """For one term as leader. Counts are keyed by label values, and all else by true names."""

    def __init__(self, ledger: LedgerView, labels: Labels) -> None:
        self._ledger = ledger
        self._labels = labels
        self.record: RoundRecord | None = None
        self.is_new_pool = ledger.round == 0
        self.paused = ledger.mode is Mode.PAUSED
        self.queues: dict[str, QueueRow] = {}
        self.shares: dict[str, ShareRow] = {}
        self.named: set[str] = set()  # the queues that have series of their own
        self.resources: list[str] = []
        self.waiting = {
            pod.id: (pod.queue_name, pod.since_ms)
            for pod in ledger.pods.values()
            if pod.queue is not None and pod.shown_state is PodState.WAITING
        }
        self.placeholders = set(filter(self._is_placeholder, self.waiting))  # of those
        self.scheduled: Counter[tuple[str, str]] = Counter()  # by queue and class
        self.preempted: Counter[tuple[str, str]] = Counter()
        self.revoked: Counter[str] = Counter()  # by queue
        self.timed_out: Counter[str] = Counter()
        self.guests: Counter[str] = Counter()
        self.holders = [hold.queue for hold in ledger.holds.values()]

    def frozen(self) -> Self:
        """A copy that later rounds leave alone."""
        twin = copy(self)
        twin.queues, twin.shares = self.queues.copy(), self.shares.copy()
        twin.scheduled, twin.preempted = self.scheduled.copy(), self.preempted.copy()
        twin.waiting, twin.revoked = self.waiting.copy(), self.revoked.copy()
        twin.timed_out, twin.guests = self.timed_out.copy(), self.guests.copy()
        twin.placeholders = self.placeholders.copy()
        return twin

    def _is_placeholder(self, pod_id: str) -> bool:
        pod = self._ledger.pods.get(pod_id)
        return pod is not None and pod.profile.shape.placeholder

    def of_pods(self, decisions: Iterable[Decision]) -> list[Decision]:
        """Those of the latest round that aren't about placeholders."""
        return [each for each in decisions if not (each.gang and self._is_placeholder(each.pod_id))]

    def label(self, queue: str) -> str:
        """The series for the pods that name this queue."""
        name = own if (own := queue + OWN_PODS_SUFFIX) in self.queues else queue
        return name if name in self.named else OTHER

    def waits_s(self, decisions: Sequence[Decision], now_ms: int) -> Iterator[float]:
        """How long each placed pod waited. Ask before taking the round's rows.

        A placeholder has done the waiting for the pod that takes over from it.
        """
        heirs = handovers_in(decisions, anywhere=True)
        for decision in decisions:
            if decision.kind is Kind.PLACED and decision.id not in heirs:
                waited = self.waiting.get(decision.pod_id)
                yield (now_ms - waited[1]) / 1000 if waited else 0.0

    def take_rows(self, record: RoundRecord, rows: Sequence[Row]) -> None:
        self.record, self.paused = record, self._ledger.mode is Mode.PAUSED
        self.holders = [hold.queue for hold in self._ledger.holds.values()]
        fold_rows(self.queues, QueueRow, rows, refresh=record.refresh)
        fold_rows(self.shares, ShareRow, rows, refresh=record.refresh)
        for row in rows:
            if isinstance(row, PodRow):
                if row.state is PodState.WAITING:
                    self.waiting[row.id] = (row.queue, row.since_ms)
                    if self._is_placeholder(row.id):
                        self.placeholders.add(row.id)
                else:
                    self.waiting.pop(row.id, None)
                    self.placeholders.discard(row.id)
        self._name_series(record)

    def count(self, decisions: Iterable[Decision]) -> None:
        """Count a round's decisions, once its rows are taken."""
        alike = Counter([(d.kind, d.queue, d.priority_class, d.reason, d.guest) for d in decisions])
        classes = self._ledger.policy.priority_classes
        for (kind, queue, priority_class, reason, guest), count in alike.items():
            key = (self.label(queue), self._labels.priority_class(priority_class, classes))
            if kind is Kind.PLACED:
                self.scheduled[key] += count
                self.guests[key[0]] += count * guest
            elif kind is Kind.PREEMPTED:
                self.preempted[key] += count
                self.revoked[key[0]] += count * (reason in _REVOCATIONS)
                self.timed_out[key[0]] += count * (reason == Cause.TIMED_OUT)

    def _name_series(self, record: RoundRecord) -> None:
        listed = self._ledger.policy.queues
        unlisted = {name: None for name in self.queues if name not in listed and name != OTHER}
        granted = self._labels.queues.grant(unlisted, record.time_ms)
        before, self.named = self.named, {*granted, *(self.queues.keys() & listed) - {OTHER}}
        if gone := before - self.named:
            for counts in (self.scheduled, self.preempted):
                for key in [key for key in counts if key[0] in gone]:
                    del counts[key]
            for name in gone:
                del self.revoked[name], self.timed_out[name], self.guests[name]
        # The first are granted first, so a node's inventions can't crowd them out.
        usual = (CPU, MEMORY, *BATCH_RESOURCES, *self._ledger.policy.nodes.accelerators)
        capacity = record.report.capacity
        offered = dict.fromkeys([*(name for name in usual if name in capacity), *capacity])
        self.resources = self._labels.resources.grant(offered, record.time_ms)


def recall_rows(log: Log) -> tuple[RoundRecord, list[Row]] | None:
    """The log's last round, and the queue and share rows that lead up to it."""
    codec, start = Codec(log), None
    with closing(log.read_backwards(Topic.ROUNDS, None)) as messages:
        for message in messages:
            if open_envelope(codec, message.value)[1].refresh:
                start = message.offset
                break
    if start is None:
        return None
    latest: dict[tuple[type, str], Row] = {}
    last: WholeRound | None = None
    with closing(RoundReader(log, start)) as reader:
        for last in reader.read():
            for row in last.rows():
                if isinstance(row, QueueRow | ShareRow):
                    latest[type(row), row.name] = row
    return (last.record, list(latest.values())) if last else None
