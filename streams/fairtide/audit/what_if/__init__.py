"""Taking the workload out of a log, and comparing what became of it under two policies."""
