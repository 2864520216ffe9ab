"""Marking what a series has not done lately."""
