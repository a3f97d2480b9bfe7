"""A policy from the objects of another scheduler, with a list of all that has no equal."""
