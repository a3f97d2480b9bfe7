"""A round: decisions and a report from the ledger and its time. No I/O."""

from fairtide.engine.round import ENGINE_REVISION, Engine, RoundResult

__all__ = ["ENGINE_REVISION", "Engine", "RoundResult"]
