"""The options and plumbing that commands share."""
