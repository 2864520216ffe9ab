"""The role that asks the scheduler, and publishes snapshots and finished runs."""
