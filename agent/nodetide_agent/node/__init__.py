"""The daemon on every node."""
