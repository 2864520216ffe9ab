"""The transport on Apache Kafka."""
