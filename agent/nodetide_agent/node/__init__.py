"""Readers of the node as a whole."""
