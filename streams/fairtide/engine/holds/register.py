"""The holds in force, each change to them, and when a unit is due one."""

import math

from msgspec.structs import replace

from fairtide.engine.holds.backfill import Backfill
from fairtide.engine.holds.starvation import Starvation
from fairtide.engine.packing import Packer
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.model.changes import Hold
from fairtide.model.policy import HOUR_MS, MINUTE_MS, to_ms

_NEVER = 2**63


class HoldRegister:
    """For one round."""

    def __init__(
        self, ledger: Ledger, recorder: Recorder, packer: Packer, starvation: Starvation
    ) -> None:
        self.backfill, self.starvation = Backfill(ledger, packer), starvation
        self._ledger, self._recorder, self._packer = ledger, recorder, packer
        self._holds, self._policy = ledger.pods.holds, ledger.policy.holds
        self.changed_in: set[str] = set()  # the queues whose holds this round has changed
        self._count_holds()

    def on_nodes(self) -> list[Hold]:
        """Those that count toward `max_holds`."""
        return [hold for hold in self._holds.values() if hold.nodes]

    def _count_holds(self) -> None:
        self.rank_to_beat = -math.inf  # by a unit that wants a hold on nodes
        if len(holds := self.on_nodes()) >= self._policy.max_holds:
            self.rank_to_beat = min([math.inf, *(each.priority for each in holds)])

    def record(self, hold: Hold) -> None:
        """Begin, change or end a hold."""
        self._recorder.record(hold := replace(hold, round=self._ledger.round))
        self.backfill.note(hold)
        self.changed_in.add(hold.queue)
        self.starvation.room_was_freed()
        self._count_holds()

    def end(self, unit_id: str, why: str) -> None:
        """End a hold."""
        hold, guests = self._holds[unit_id], self._ledger.guests_of(unit_id)
        self._packer.transaction.charged += [pod.queue for pod in guests if pod.queue]
        self.record(replace(hold, nodes=(), amounts=(), limits=(), request={}, ended=why))

    def hold_of(self, unit: Unit, *, overdue: bool) -> Hold:
        """Its hold, or a new one that keeps nothing yet."""
        hold = self._holds.get(unit.id) or Hold(
            round=self._ledger.round,
            unit=unit.id,
            name=unit.title,
            queue=unit.queue.label,
            priority=unit.rank,
            since_ms=self._ledger.now_ms,
        )
        return replace(hold, overdue=hold.overdue or overdue)

    def due_ms(self, unit: Unit, *, overdue: bool) -> int:
        """When it has waited long enough for one."""
        if overdue and not all(queue.policy.weight for queue in unit.queue.path):
            return _NEVER  # such a queue gets only what nobody else wants
        submitted_ms: int = unit.seniority[0]
        wait_ms = to_ms(self._policy.wait_minutes, MINUTE_MS)
        return submitted_ms + max(wait_ms, to_ms(self._policy.overdue_hours, HOUR_MS) * overdue)

    def is_due(self, unit: Unit, *, overdue: bool) -> bool:
        """Whether it has waited long enough. If not, a round is due when it has."""
        due_ms = self.due_ms(unit, overdue=overdue)
        if self._ledger.now_ms < due_ms < _NEVER:
            self._recorder.wake_at(due_ms)
        return due_ms <= self._ledger.now_ms
