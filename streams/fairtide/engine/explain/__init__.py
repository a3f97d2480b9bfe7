"""Answers about waiting pods, worked out between rounds. Every trial here is undone."""
