"""Keeping room for a unit that has waited long, and lending it meanwhile."""
