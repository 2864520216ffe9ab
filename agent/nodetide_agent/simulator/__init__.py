"""A made-up, seeded fleet with known faults."""
