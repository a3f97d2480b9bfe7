"""Preferences: which of the nodes that take a pod it would rather have."""
