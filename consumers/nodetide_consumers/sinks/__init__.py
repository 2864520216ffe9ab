"""Sinks: consumers that copy topics into a database."""
