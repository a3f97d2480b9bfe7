"""Reading the records that committed reads hide, for a leader that mends a commit."""

import time

from confluent_kafka import Consumer, KafkaError, TopicPartition

from fairtide.log.contract import Record, Span, Unavailable
from fairtide.log.kafka.client import Diagnosis, close_in_time
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.topics import Topic

_WAIT_S = 0.1


def read_uncommitted(
    settings: KafkaSettings, topics: KafkaTopics, topic: Topic, span: Span
) -> list[Record]:
    """Fewer if the topic never got that far."""
    name, diagnosis = topics.require(topic), Diagnosis(settings)
    topics.note_reached(topic, span.end)
    position, end = span.start, min(span.end, topics.written_end(topic))
    config = settings.consumer_config(settings.name("reader"))
    consumer = diagnosis.connect(Consumer, config | {"isolation.level": "read_uncommitted"})
    records, heard_at = [], time.monotonic()
    try:
        consumer.assign([TopicPartition(name, 0, position)])
        while position < end:
            if time.monotonic() > heard_at + topics.patience_s(topic):
                raise Unavailable(f"{name}: no records come from offset {position}")
            if (message := consumer.poll(_WAIT_S)) is None:
                continue
            error, offset = message.error(), message.offset() or 0
            if not error:
                records.append(Record(offset, message.value() or b"", message.key()))
                position, heard_at = offset + 1, time.monotonic()
            elif error.code() == KafkaError._PARTITION_EOF:
                position = max(position, offset)
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # it joins no group
                raise diagnosis.explain(error, f"read topic {name}")
    finally:
        close_in_time(consumer.close)
    return [record for record in records if record.offset < end]
