"""Fairtide's speed and memory against its targets, and against Armada's simulator."""
