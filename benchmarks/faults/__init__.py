"""The fault test: it harms real agents, a poller, sinks, Kafka and a database, and audits what was stored."""
