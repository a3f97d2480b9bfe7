"""Flavors: a unit is tried on one at a time, so every other rule sees a known request."""
