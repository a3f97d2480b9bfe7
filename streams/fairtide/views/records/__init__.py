"""What answers consist of: structs that `msgspec.json` encodes."""
