"""The Avro schemas, installed as the package `fairtide.schemas`."""
