"""Faust's tables, with changelogs that are written and read here.

Faust only logs a failed write, and commits the input's offset all the same. It fences no earlier
writer. Its recovery never ends on a transaction's marker. Here a write returns once Kafka has
committed it, and raises if not. RocksDB is written last, so it never holds what a changelog lacks.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import faust
from faust.tables import TableManager
from faust.tables.recovery import Recovery
from faust.types import TP, CollectionT

from fairtide.log.contract import LogError
from fairtide.processors.faust_worker.changelog import ChangelogWriter, Changes


class _NoRecovery(Recovery):
    def add_active(self, table: CollectionT, tp: TP) -> None:
        pass


class UnrecoveredTables(TableManager):
    """Leaves reading the changelogs to `Shard.claim`."""

    @property
    def recovery(self) -> Recovery:
        if self._recovery is None:
            self._recovery = _NoRecovery(self.app, self, beacon=self.beacon, loop=self.loop)
        return self._recovery


class Table:
    """A Faust table of bytes, by partition, so that one write can serve a batch of events."""

    def __init__(
        self, app: faust.App, name: str, partitions: int, options: Mapping[str, int]
    ) -> None:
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

    def keep(self, changes: Changes, partition: int) -> None:
        """In RocksDB only."""
        database = self._store._db_for_partition(partition)
        for key, value in changes.items():
            if value is None:
                database.delete(key.encode())
            else:
                database.put(key.encode(), value)


class Shard:
    """One partition of the tables that an inbox feeds. They may be used while it is claimed."""

    def __init__(
        self,
        tables: list[Table],
        partition: int,
        new_writer: Callable[[], ChangelogWriter],
        on_progress: Callable[[], None],
    ) -> None:
        self._tables, self._partition = tables, partition
        self._new_writer, self._on_progress = new_writer, on_progress
        self._writer: ChangelogWriter | None = None

    @property
    def claimed(self) -> bool:
        return self._writer is not None

    async def claim(self) -> None:
        """Fence whoever had it, and then fill the tables from their changelogs."""
        await self.release()
        writer = self._writer = self._new_writer()
        names = [table.changelog for table in self._tables]
        try:
            contents = await asyncio.to_thread(writer.claim, names, self._on_progress)
        except LogError:
            await self.release()
            raise
        for table in self._tables:
            stale = dict.fromkeys(table.items(self._partition))
            table.keep({**stale, **contents[table.changelog]}, self._partition)

    async def write(self, changes: Mapping[Table, Changes]) -> None:
        """All or none. After a `LogError` it may be either, and the claim is gone."""
        assert self._writer is not None
        if by_name := {table.changelog: values for table, values in changes.items() if values}:
            try:
                await asyncio.to_thread(self._writer.write, by_name)
            except LogError:
                await self.release()
                raise
            for table, values in changes.items():
                table.keep(values, self._partition)

    async def release(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await asyncio.to_thread(writer.close)
