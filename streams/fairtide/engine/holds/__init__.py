"""Keeping nodes for a unit that has waited long."""
