"""The scheduler: a pure step, recovery from the log, and the loop that joins them."""
