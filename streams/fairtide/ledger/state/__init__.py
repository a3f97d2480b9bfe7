"""What the ledger holds: pods, nodes, gangs, queues and time."""
