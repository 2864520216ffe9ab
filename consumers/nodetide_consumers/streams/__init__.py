"""Reading Kafka: what every consumer shares."""
