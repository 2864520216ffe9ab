"""Looks inside jobs, at their steps, programs and threads."""
