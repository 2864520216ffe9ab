"""Getting samples to Kafka through outages, crashes and bad disks."""
