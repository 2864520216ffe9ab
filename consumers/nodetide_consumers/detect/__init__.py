"""Findings: rules over live state, and their delivery."""
