"""A round: decisions and a report from the ledger and its time. No I/O."""

from fairtide.engine.round import ENGINE_REVISION, Engine, RoundResult
from fairtide.ledger.pulse import Pulse, no_pulse

__all__ = ["ENGINE_REVISION", "Engine", "Pulse", "RoundResult", "no_pulse"]
