"""Telemetry for HPC clusters."""
