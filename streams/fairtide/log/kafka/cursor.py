"""Reading one topic's committed records.

Each cursor has its own consumer, and so its own bounded buffer: topics that shared one would
queue behind each other's floods.
"""

import time
from collections import deque

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from fairtide.log.contract import Damaged, LogError, Record, Unavailable
from fairtide.log.follower import check_position
from fairtide.log.kafka.client import Diagnosis, close_in_time
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.topics import Topic

_MESSAGES_AT_ONCE = 500
_WAIT_S = 0.01  # a marker alone doesn't end the client's wait
# A quiet topic and a lost broker look alike to a consumer, so after this long it asks.
_QUIET_S = 3.0
_RECONNECT_S = 10.0
_STALL_S = 60.0
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError.INVALID_MSG}


class KafkaCursor:
    def __init__(
        self, settings: KafkaSettings, topics: KafkaTopics, topic: Topic, position: int, end: int
    ) -> None:
        self.position = position
        self._end = end
        self._topic = topic
        self._topics = topics
        self._name = topics.require(topic)
        self._messages: deque[Message] = deque()
        self._heard_at = time.monotonic()
        self._behind_since: float | None = None
        self._partition = TopicPartition(self._name, 0)
        self._diagnosis = Diagnosis(settings)
        self._config = settings.reader_config()
        self._connected_at_offset = self._noted = position
        self._consumer = self._connect()

    def take(self, before: int | None = None) -> Record | None:
        while self._messages or self._fetch():
            message = self._messages[0]
            if error := message.error():
                self._handle(error, message)  # if this raises, the error stays to be met again
                if self._messages:
                    self._messages.popleft()
                continue
            offset = message.offset()
            assert offset is not None
            if before is not None and offset >= before:
                self.position = offset
                return None
            self._messages.popleft()
            self.position = offset + 1
            return Record(offset, message.value() or b"", message.key())
        return None

    def wait_for(self, before: int) -> Record | None:
        """The next record, or None once the position reaches `before`, which must be settled."""
        deadline = None
        while self.position < before:
            if record := self.take(before):
                return record
            if self.position >= before:
                break
            deadline = deadline or time.monotonic() + _STALL_S
            if (message := self._consumer.poll(_WAIT_S)) is not None:
                self._messages.append(message)
            self.check_alive()
            if time.monotonic() > deadline:
                raise Unavailable(f"{self._name}: no records come from offset {self.position}")
        return None

    def known_end(self) -> int:
        return self._end

    def check_alive(self) -> None:
        self._note_progress()
        if self._messages or time.monotonic() - self._heard_at < _QUIET_S:
            return
        end = self._topics.end(self._topic)
        self._end, self._heard_at = max(self._end, end), time.monotonic()
        if end <= self.position:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = self._heard_at
        elif self._heard_at - self._behind_since > _RECONNECT_S:
            self._reconnect()  # it may be fetching from a broker that only thinks it leads

    def close(self) -> None:
        close_in_time(self._consumer.close)

    def _connect(self) -> Consumer:
        consumer = self._diagnosis.connect(Consumer, self._config)
        consumer.assign([TopicPartition(self._name, 0, self.position)])
        return consumer

    def _reconnect(self) -> None:
        former, self._consumer = self._consumer, self._connect()
        close_in_time(former.close)
        self._messages.clear()
        self._connected_at_offset = self.position
        self._heard_at, self._behind_since = time.monotonic(), None

    def _fetch(self) -> bool:
        """Call it only when no message is left."""
        self._messages.extend(self._consumer.consume(_MESSAGES_AT_ONCE, 0))
        if not self._messages:
            # The client hides markers, but its position steps over them.
            passed = self._consumer.position([self._partition])[0].offset
            self.position = max(self.position, passed)
            self._note_progress()
        # The high watermark, which is past any open transaction and all that it holds back.
        _, end = self._consumer.get_watermark_offsets(self._partition, cached=True)
        self._end = max(self._end, end)
        return bool(self._messages)

    def _note_progress(self) -> None:
        if self.position > self._noted:
            self._noted, self._heard_at, self._behind_since = self.position, time.monotonic(), None
            self._topics.note_reached(self._topic, self.position)

    def _handle(self, error: KafkaError, message: Message) -> None:
        code = error.code()
        if code == KafkaError._PARTITION_EOF:
            self.position = max(self.position, message.offset() or 0)
        elif code == KafkaError._AUTO_OFFSET_RESET:
            self._topics.note_reached(self._topic, self.position)
            check_position(self._name, self.position, self._topics.span(self._topic))
            if self.position > self._connected_at_offset:
                raise Damaged(
                    f"{self._name}: the records before offset {self.position} were replaced"
                )
            self._reconnect()  # its first broker had been replaced, and didn't know it yet
        elif code in _UNREADABLE:
            raise Damaged(f"{self._name} can't be read from offset {self.position}: {error.str()}")
        elif code != KafkaError.GROUP_AUTHORIZATION_FAILED:
            explained: LogError = self._diagnosis.explain(error, f"read topic {self._name}")
            if not isinstance(explained, Unavailable):  # the client mends those by itself
                raise explained
