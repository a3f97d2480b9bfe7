"""Faust reads aborted records unless it runs transactions itself. This thread never does."""

from typing import Any

from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

# A partition that is resumed waits for the fetch in flight, which Faust lets last 1.5 s.
_FETCH_WAIT_MS = 200


class CommittedReader(AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # both are read when it starts
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer
