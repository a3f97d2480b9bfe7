"""Chargeback: `meter.py` counts what pods hold, and `sums.py` adds that up for a period."""
