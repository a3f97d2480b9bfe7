"""Faust commits only runs of consecutive offsets, and miscounts the gaps that transactions leave.

Its commits then advance by one transaction a tick, however many were processed. No gap needs
counting: all that lies before the oldest message still in hand is done.
"""

from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP


class GaplessConsumer(Consumer):
    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass

    def _new_offset(self, tp: TP) -> int | None:
        in_hand = [message.offset for message in self._unacked_messages if message.tp == tp]
        oldest = min(in_hand, default=float("inf"))
        done = {offset for offset in self._acked[tp] if offset < oldest}
        self._acked[tp][:] = [offset for offset in self._acked[tp] if offset not in done]
        self._acked_index[tp].difference_update(done)
        return max(done) + 1 if done else None
