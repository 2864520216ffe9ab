"""ARC's LRMSInfo."""
