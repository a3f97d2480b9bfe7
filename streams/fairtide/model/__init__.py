"""Quantities, shapes, events, policy and output records: plain data, no I/O."""
