"""Workloads: the objects from which controllers and operators create pods."""
