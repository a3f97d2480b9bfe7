"""A log in memory with Kafka's offsets and transactions, and clients of it that fail."""

from fairtide.log.contract import CommitUnknown, Fenced, Message, Record, Span, Unavailable
from fairtide.log.local import LocalLog
from fairtide.log.topics import Topic


class Crash(BaseException):
    """`kill -9`: no handler of the product may see it."""


class Broker:
    """Markers and aborted records take offsets, and an open transaction holds the end back."""

    def __init__(self):
        self.slots = {topic: [] for topic in Topic}  # a message, or None where readers see nothing
        self.epoch = 0
        self._open = {}  # where the open transaction began, by topic
        self._prepared = False
        self.markers_lost = False  # so only the next transaction's will end the open one

    def end(self, topic):
        return self._open.get(topic, len(self.slots[topic]))

    def write(self, topic, message):
        self._open.setdefault(topic, len(self.slots[topic]))
        self.slots[topic].append(message)

    def prepare(self):
        """The commit is decided, but nothing shows it until `settle`."""
        self._prepared = True

    def finish(self, *, commit):
        for topic, start in self._open.items():
            slots = self.slots[topic]
            if not commit:
                slots[start:] = [None] * (len(slots) - start)
            slots.append(None)
        self._open, self._prepared, self.markers_lost = {}, False, False

    def settle(self):
        if not self.markers_lost:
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
    """At most one stray commit or abort, left over from an earlier request, hits a transaction."""

    def __init__(self, log):
        self._log, self._broker = log, log.broker
        self._epoch = log.broker.epoch
        self._was_hit = False

    def stage(self, batch):
        spans = {}
        for topic, messages in batch.items():
            offsets = []
            for message in messages:
                self._run_risks()
                offsets.append(len(self._broker.slots[topic]))
                self._broker.write(topic, message)
            if offsets:
                spans[topic] = Span(offsets[0], offsets[-1] + 1)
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
        if happens("lost markers"):
            self._broker.markers_lost = True
            raise Unavailable("the transaction is still open")
        self._broker.finish(commit=True)
        self._was_hit = False
        if happens("unknown commit, landed"):
            raise CommitUnknown("no answer came")
        if happens("crash after a commit"):
            raise Crash
        if happens("pause after a commit"):
            self._log.pause()
        return spans

    def abort_leftovers(self):
        if self._epoch == self._broker.epoch:
            self._broker.finish(commit=False)

    def close(self):
        """Like a dead process, it leaves its transaction for the next leader to settle."""

    def _run_risks(self):
        happens = self._log.happens
        if happens("pause in a transaction"):
            self._log.pause()
        if self._epoch != self._broker.epoch:
            raise Fenced("another writer has taken over")
        if happens("crash in a transaction"):
            raise Crash
        for fault, commit in (("stray abort", False), ("stray commit", True)):
            if not self._was_hit and happens(fault):
                self._was_hit = True
                self._broker.finish(commit=commit)
