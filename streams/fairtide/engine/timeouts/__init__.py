"""Placements, gangs and runs that have run out of time."""
