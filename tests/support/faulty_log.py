"""A log in memory with Kafka's offsets and transactions, and clients of it that fail."""

from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import (
    CommitUnknown,
    Fenced,
    Message,
    OpenTransaction,
    Record,
    Span,
    Unavailable,
)
from fairtide.log.local import LocalLog
from fairtide.log.topics import Topic


class Crash(BaseException):
    """`kill -9`: no handler of the product may see it."""


class Broker:
    """Markers and aborted records take offsets, and an open transaction holds the end back."""

    def __init__(self, clock_ms=wall_clock_ms):
        self.slots = {topic: [] for topic in Topic}  # a message, or None where readers see nothing
        self.aborted = {topic: {} for topic in Topic}  # by offset
        self.epoch = 0
        self.clock_ms = clock_ms
        self.open = {}  # where the open records begin, by topic
        self.written = []  # the topics of the present transaction, which get its markers
        self._prepared = False

    def end(self, topic):
        return self.open.get(topic, len(self.slots[topic]))

    def write(self, topic, message):
        self.open.setdefault(topic, len(self.slots[topic]))
        self.written += [topic] * (topic not in self.written)
        self.slots[topic].append(message)

    def prepare(self):
        """The commit is decided, but nothing shows it until `settle`."""
        self._prepared = True

    def finish(self, *, commit, lost=()):
        """A topic whose marker is `lost` stays open until a later transaction writes there."""
        for topic in self.written:
            if topic not in lost:
                slots, start = self.slots[topic], self.open.pop(topic)
                if not commit:
                    self.aborted[topic] |= dict(enumerate(slots[start:], start))
                    slots[start:] = [None] * (len(slots) - start)
                slots.append(None)
        self.written, self._prepared = [], False

    def settle(self):
        self.finish(commit=self._prepared)

    def fence(self):
        self.settle()
        self.epoch += 1


class FaultyLog(LocalLog):
    """One client. `happens(name)` says whether a fault strikes; `pause()` lets others run."""

    def __init__(self, broker, happens=lambda _: False, pause=lambda: None):
        super().__init__("faults")
        self.broker, self.happens, self.pause = broker, happens, pause

    def span(self, topic):
        if self.happens("outage"):
            raise Unavailable("no broker answers")
        return Span(0, self.broker.end(topic))

    def read(self, topic, start=None, end=None):
        last = self.span(topic).end
        if end is not None and last < min(end, len(self.broker.slots[topic])):
            raise OpenTransaction(f"{topic}: the transaction at offset {last} is still open")
        for offset in range(start or 0, last if end is None else min(end, last)):
            if message := self.broker.slots[topic][offset]:
                yield Record(offset, message.value, message.key)

    def read_backwards(self, topic, end=None):
        yield from reversed(list(self.read(topic, 0, end)))

    def lead(self):
        if self.happens("pause before leading"):
            self.pause()
        self.broker.fence()
        return Transactions(self)

    def verify(self):
        return []

    def _store(self, records):
        for topic, added in records.items():
            self.broker.slots[topic] += [Message(each.value, each.key) for each in added]


class Transactions:
    """Stray commits and aborts, left over from earlier requests, may hit a transaction."""

    def __init__(self, log):
        self._log, self._broker = log, log.broker
        self._epoch = log.broker.epoch

    def stage(self, batch):
        spans = {}
        adopts = any(topic not in self._broker.written for topic in self._broker.open)
        for topic, messages in batch.items():
            offsets = []
            for message in messages:
                self._run_risks()
                offsets.append(len(self._broker.slots[topic]))
                self._broker.write(topic, message)
            if offsets:
                spans[topic] = Span(offsets[0], offsets[-1] + 1)
        if adopts and self._log.happens("crash while completing a commit"):
            raise Crash
        return spans

    def commit(self, batch):
        spans = self.stage(batch)
        self._run_risks()
        happens = self._log.happens
        if happens("unknown commit, lost"):
            raise CommitUnknown("no answer came")
        if happens("unknown commit, landing later"):
            self._broker.prepare()
            raise CommitUnknown("no answer came")
        lost = []
        if happens("lost markers"):
            lost = [topic for topic in self._broker.written if happens(f"lost marker in {topic}")]
        self._broker.finish(commit=True, lost=lost)
        if Topic.ROUNDS in lost:
            raise OpenTransaction("rounds: the transaction is still open")
        if happens("unknown commit, landed"):
            raise CommitUnknown("no answer came")
        if happens("crash after a commit"):
            raise Crash
        if happens("pause after a commit"):
            self._log.pause()
        return spans

    def unsettled(self):
        return list(self._broker.open)

    def abort_leftovers(self):
        self._abort_in(self.unsettled())

    def read_uncommitted(self, topic, span):
        slots, aborted = self._broker.slots[topic], self._broker.aborted[topic]
        found = {offset: slots[offset] or aborted.get(offset) for offset in range(*span)}
        return [Record(offset, each.value, each.key) for offset, each in found.items() if each]

    def broker_time_ms(self):
        self._abort_in([Topic.SNAPSHOTS])
        return self._broker.clock_ms()

    def close(self):
        """Like a dead process, it leaves its transaction for the next leader to settle."""

    def _abort_in(self, topics):
        if topics and self._epoch != self._broker.epoch:
            raise Fenced("another writer has taken over")
        for topic in topics:
            self._broker.write(topic, Message(b""))
        if topics:
            self._broker.finish(commit=False)

    def _run_risks(self):
        happens = self._log.happens
        if happens("pause in a transaction"):
            self._log.pause()
        if self._epoch != self._broker.epoch:
            raise Fenced("another writer has taken over")
        if happens("crash in a transaction"):
            raise Crash
        for fault, commit in (("stray abort", False), ("stray commit", True)):
            if happens(fault):
                self._broker.finish(commit=commit)
