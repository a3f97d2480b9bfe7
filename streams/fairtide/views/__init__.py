"""The reading side: what a pool looks like, from Redis or from a log."""
