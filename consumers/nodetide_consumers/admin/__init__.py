"""Looking after a cluster's topics."""
