"""What every role stands on: settings, secrets, addresses, health and the transport."""
