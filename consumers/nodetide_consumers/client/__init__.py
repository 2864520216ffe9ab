"""What other programs use to read the topics and to ask `serve`."""
