"""Verifying a log: replay, and a checker that shares no code with the scheduler."""
