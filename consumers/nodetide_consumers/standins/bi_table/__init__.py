"""The flat table of finished jobs that BI tools read."""
