"""The fold: nodes, pods and queues as the events and recorded changes leave them. No I/O."""

from fairtide.ledger.ledger import Ledger

__all__ = ["Ledger"]
