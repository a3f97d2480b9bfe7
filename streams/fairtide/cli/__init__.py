"""The `fairtide` command."""
