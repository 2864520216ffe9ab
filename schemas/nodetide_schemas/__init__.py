"""The contract between all roles: messages, topics and settings."""
