"""Checks of Kafka, the store and the server. They change nothing."""
