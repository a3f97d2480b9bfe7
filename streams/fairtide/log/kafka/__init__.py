"""The log on Apache Kafka. Importing `settings` alone loads no client library."""
