"""The mutating webhook. It keeps no state, and needs neither Kafka nor a bridge."""
