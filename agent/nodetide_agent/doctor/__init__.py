"""Checks of what this machine can read and keep. They change nothing."""
