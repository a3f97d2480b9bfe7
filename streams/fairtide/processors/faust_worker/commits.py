"""Faust commits runs of acknowledged offsets, and miscounts the gaps that transactions leave.

Its commits then advance by one transaction a tick, however many were processed. It also
acknowledges the messages that it skips in a rebalance. A partition is processed in order, so
nothing needs counting: the processor says how far it has got, and that is committed.
"""

from typing import Any

from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP


class PositionConsumer(Consumer):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.processed: dict[TP, int] = {}  # positions not yet committed
        self._abandoned = False

    def committed(self, tp: TP) -> int:
        return self._committed_offset.get(tp) or 0

    def abandon(self) -> None:
        """The processors have stopped, so Faust mustn't wait for the messages that they held."""
        self._abandoned = True
        self._unacked_messages.clear()

    async def wait_empty(self) -> None:
        await (self.commit() if self._abandoned else super().wait_empty())

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass

    def _new_offset(self, tp: TP) -> int | None:
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        return self.processed.pop(tp, None)
