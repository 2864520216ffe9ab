"""Live state as Prometheus metrics: nodetide's own, and those of prometheus-slurm-exporter."""
