"""What the schedulers' parsers share."""
