"""The one path of a round: begin, fold the events, then decide or apply what was decided."""

from collections.abc import Callable, Iterable, Sequence

from fairtide.core.draft import SnapshotDraft
from fairtide.core.view import LedgerView
from fairtide.engine import Engine, RoundResult
from fairtide.ledger import Ledger
from fairtide.ledger.pulse import Pulse, no_pulse
from fairtide.model.changes import Change
from fairtide.model.errors import InputError
from fairtide.model.events import Event
from fairtide.model.state import StateRecord

OnReject = Callable[[Event, InputError], None]


class Core:
    """A ledger, empty or from a snapshot, and its engine. Drop it if a method raises.

    A round's events are drawn one at a time, once it has begun. One that the ledger rejects changes
    nothing, and goes to `on_reject` before the next is drawn. `brief` is as for `Engine`.
    """

    _ledger_type = Ledger

    def __init__(
        self, snapshot: Iterable[StateRecord] | None = None, *, brief: bool = False
    ) -> None:
        self._ledger = self._ledger_type() if snapshot is None else self._ledger_type.load(snapshot)
        self._brief = brief
        self._engine: Engine | None = None
        self.ledger = LedgerView(self._ledger)

    @property
    def decided_last_round(self) -> bool:
        """If not, it doesn't know which rows its readers have."""
        return self._engine is not None

    def run_round(
        self,
        now_ms: int,
        events: Iterable[Event],
        on_reject: OnReject,
        *,
        refresh: bool = False,
        fold_only: bool = False,
        draft: SnapshotDraft | None = None,
        pulse: Pulse = no_pulse,
        on_folded: Pulse = no_pulse,
    ) -> RoundResult:
        """Decide the next round. `refresh` and `fold_only` are as for `Engine.decide`."""
        ledger = self._ledger
        ledger.begin_round(ledger.round + 1, now_ms, pulse)
        self._fold(events, on_reject, accepted=False)
        ledger.settle()
        on_folded()
        self._engine = self._engine or Engine(ledger, brief=self._brief)
        touched = ledger.pods.touched  # which the engine adds to
        result = self._engine.decide(refresh=refresh, fold_only=fold_only)
        if draft:
            draft.forget(touched)
        return result

    def apply_round(
        self,
        number: int,
        now_ms: int,
        events: Iterable[Event],
        on_reject: OnReject,
        changes: Sequence[Change] = (),
        *,
        accepted: bool = False,
        pulse: Pulse = no_pulse,
    ) -> None:
        """Take a round without deciding it. Events that it has `accepted` aren't judged again."""
        self._ledger.begin_round(number, now_ms, pulse)
        self._fold(events, on_reject, accepted=accepted)
        self._ledger.finish_round(changes)
        self._engine = None

    def draft_snapshot(self, encode: Callable[[StateRecord], bytes]) -> SnapshotDraft:
        """Start a snapshot. Pass it to every `run_round` until it is finished."""
        return SnapshotDraft(self._ledger, encode)

    def _fold(self, events: Iterable[Event], on_reject: OnReject, *, accepted: bool) -> None:
        fold = self._ledger.fold
        for event in events:
            try:
                fold(event, accepted=accepted)
            except InputError as error:
                on_reject(event, error)
