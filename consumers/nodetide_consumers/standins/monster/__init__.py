"""MonSTer's tables."""
