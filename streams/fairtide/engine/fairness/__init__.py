"""Costs, entitlements, limits, and the order in which queues are served."""
