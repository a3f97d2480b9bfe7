"""Whom a claimant may preempt, and whom it does."""
