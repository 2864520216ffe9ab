"""Bounds on what a message may hold. Each is set above what real clusters bring."""

MAX_MESSAGE_BYTES = 1_000_000
"""One message before compression. It fits the default limits of Kafka's clients and brokers."""

MAX_SNAPSHOT_PARTS = 1000
"""The parts of one snapshot, and of all the unfinished snapshots that a reader holds. A part has up to 2,000 jobs."""

MAX_JOBS_PER_NODE = 4096
MAX_GPUS_PER_NODE = 256
MAX_NAME_LENGTH = 255
MAX_TEXT_LENGTH = 4096
MAX_DEPENDENCIES = 100

MAX_STEPS_IN_A_LOOK = 8
MAX_PROGRAMS_IN_A_LOOK = 4
MAX_STEPS_OF_A_RUN = 32
MAX_XIDS = 8

MAX_EXTRA_SERIES = 200
MAX_EXTRA_READING = 1e100
