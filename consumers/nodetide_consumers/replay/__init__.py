"""Runs the detection engine over the past: stored history, or a CSV file of job samples."""
