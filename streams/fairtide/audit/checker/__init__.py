"""A second opinion on every round, from books of its own.

It takes only record types from the model, and nothing from the ledger or the engine. It asks
whether what was decided is allowed, never whether it was the best choice.
"""

from fairtide.audit.checker.checker import Checker, Violation

__all__ = ["Checker", "Violation"]
