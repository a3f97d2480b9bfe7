"""When a process may lead. Fencing makes any answer safe; a good one prevents duels."""

import time
from contextlib import closing
from threading import Event

from fairtide.log.contract import Log
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import wall_clock_ms

TAKEOVER_S = 10.0
_LOOK_S = 0.25


class Election:
    """The newest process leads. A fenced one stands by until work has waited with no round."""

    def __init__(self, log: Log, stop: Event) -> None:
        self.won = True
        self._log = log
        self._stop = stop

    def lose(self) -> None:
        self.won = False

    def stand_by(self, replica: Replica) -> None:
        """Keep the replica warm until this process has won, or is told to stop."""
        served_at = time.monotonic()
        while not (self.won or self._stop.is_set()):
            time.sleep(_LOOK_S)
            position = replica.reader.position
            replica.catch_up()
            if replica.reader.position > position or not self._work_waits(replica):
                served_at = time.monotonic()
            self.won = time.monotonic() - served_at > TAKEOVER_S

    def _work_waits(self, replica: Replica) -> bool:
        last = replica.state.last
        if last and last.next_deadline_ms is not None and last.next_deadline_ms <= wall_clock_ms():
            return True
        for topic, position in replica.state.positions.items():
            with closing(self._log.read(topic, position)) as records:
                if next(records, None):
                    return True
        return False
