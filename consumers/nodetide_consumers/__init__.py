"""All that reads: cluster state, exporters, sinks, findings and the web page."""
