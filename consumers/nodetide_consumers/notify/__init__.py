"""Sending findings to people. Each receiver has a thread, so that none can stall detection."""
