"""Finding things in a log without reading or decoding all of it."""
