"""Finds the jobs on a node, and reads what each one uses."""
