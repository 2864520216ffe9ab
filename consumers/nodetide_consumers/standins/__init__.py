"""Stand-ins for the tools that nodetide replaces."""
