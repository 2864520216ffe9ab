"""Live state as nodetide's own Prometheus metrics."""
