"""Mail that commands send: a job's report at its end, and the digest of waste."""
