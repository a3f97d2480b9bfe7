"""Other systems' records of jobs and nodes, as traces. `docs/traces.md` gives the formats."""
