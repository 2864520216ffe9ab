"""Usage reports, and moving history in and out of the store as files."""
