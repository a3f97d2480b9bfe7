"""The log: the Avro codec, and one contract with back ends in memory, a folder and Kafka."""
