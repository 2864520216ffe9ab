"""The local log of `nodetide up`: a private SQLite file that stands in for Kafka on one machine.

Each topic has one partition, and each group one active member. Spreading work is left to Kafka.
"""
