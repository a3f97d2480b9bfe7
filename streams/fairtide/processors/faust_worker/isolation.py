"""Faust reads aborted records unless it runs transactions itself. This thread never does."""

import time
from typing import Any

from aiokafka.protocol.group import (  # type: ignore[import-untyped]
    HeartbeatRequest,
    SyncGroupRequest,
)
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

# A partition that is resumed waits for the fetch in flight, which Faust lets last 1.5 s.
_FETCH_WAIT_MS = 200


class CommittedReader(AIOKafkaConsumerThread):
    confirmed_at = float("-inf")  # when the group's coordinator last knew this worker as a member

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # both are read when it starts
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        send = consumer._client.send

        async def send_and_note(node_id: int, request: Any, **options: Any) -> Any:
            sent_at = time.monotonic()
            response = await send(node_id, request, **options)
            if isinstance(request, HeartbeatRequest | SyncGroupRequest) and not response.error_code:
                self.confirmed_at = sent_at
            return response

        consumer._client.send = send_and_note
        return consumer
