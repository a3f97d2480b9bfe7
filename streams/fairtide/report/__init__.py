"""A round's rows and report, from the ledger and what the round did."""
