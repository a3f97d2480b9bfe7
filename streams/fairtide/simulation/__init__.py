"""Runs a workload through the real scheduler in simulated time."""
