"""Readers of GPUs."""
