"""Readers of node-wide values, one for each source."""
