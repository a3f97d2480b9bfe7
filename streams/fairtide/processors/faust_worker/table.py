"""Faust only logs a failed write to a changelog, and commits the input's offset all the same.

Here a write returns once Kafka has it, and raises if not, so the input is never acknowledged.
RocksDB is written last, and so never holds what the changelog lacks.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import faust
from aiokafka.errors import KafkaError  # type: ignore[import-untyped]
from faust.exceptions import ProducerSendError

from fairtide.log.contract import LogError

Changes = Mapping[str, bytes | None]  # `None` deletes


class Table:
    """A Faust table of bytes, by partition, so that one write can serve a batch of events."""

    def __init__(
        self, app: faust.App, name: str, partitions: int, options: Mapping[str, int]
    ) -> None:
        self._app = app
        table = app.Table(
            name, partitions=partitions, key_type=bytes, value_type=bytes, options=options
        )
        self._store: Any = table.data
        self.changelog = table.changelog_topic.get_topic_name()

    def get(self, key: str, partition: int = 0) -> bytes | None:
        value: bytes | None = self._store._db_for_partition(partition).get(key.encode())
        return value

    def items(self, partition: int = 0) -> dict[str, bytes]:
        stored = self._store._visible_items(self._store._db_for_partition(partition))
        return {key.decode(): value for key, value in stored}

    async def write(self, changes: Changes, partition: int = 0) -> None:
        if not changes:
            return
        send = self._app.producer.send
        try:
            sent = [
                await send(self.changelog, key.encode(), value, partition, None, None)
                for key, value in changes.items()
            ]
            *_, last = await asyncio.gather(*sent)
        except (KafkaError, ProducerSendError) as error:
            raise LogError(f"can't write to topic {self.changelog}: {error}") from None
        database = self._store._db_for_partition(partition)
        for key, value in changes.items():
            if value is None:
                database.delete(key.encode())
            else:
                database.put(key.encode(), value)
        self._store.set_persisted_offset(last.topic_partition, last.offset)
