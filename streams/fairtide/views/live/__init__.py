"""`fairtide views`: following a pool on Kafka, and keeping its tables and Redis up to date."""
