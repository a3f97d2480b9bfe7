"""Placing a gang by the network's levels: its domain, its slices, and its ranks."""
