"""Placements and gangs that have run out of time."""
