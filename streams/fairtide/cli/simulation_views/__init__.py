"""A simulation for people: its tables, and the page of `--report`."""
