"""The contract between all roles: messages, topics and the types of the settings. It does no I/O."""
