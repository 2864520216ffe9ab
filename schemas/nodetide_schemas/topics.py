"""The topics of one cluster."""

from typing import NamedTuple

from nodetide_schemas.limits import MAX_MESSAGE_BYTES

_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS


class Topic(NamedTuple):
    """A topic, with the partitions and the configuration that it is created with."""

    suffix: str
    partitions: int
    config: dict[str, str]
    is_optional: bool = False
    """Every role runs without it, and only its own feature is unavailable."""

    def name(self, cluster: str) -> str:
        return f"nodetide.{cluster}.{self.suffix}"

    @property
    def is_compacted(self) -> bool:
        """Only the latest message of each key is sure to be kept."""
        return "compact" in self.config.get("cleanup.policy", "")


def _topic(suffix: str, partitions: int, config: dict[str, object]) -> Topic:
    # Append time is the one clock that all readers share, whatever the nodes' clocks say.
    config = {"message.timestamp.type": "LogAppendTime", **config}
    return Topic(suffix, partitions, {key: str(value) for key, value in config.items()})


# Retention and compaction act on closed segments alone, so segments must close sooner than Kafka's 7 days.
SAMPLES = _topic("samples", 12, {"retention.ms": 3 * _DAY_MS, "segment.ms": 6 * _HOUR_MS})
SCHEDULER = _topic(
    "scheduler",
    1,
    {"retention.ms": _DAY_MS, "retention.bytes": 4 * 2**30, "segment.bytes": 256 * 2**20, "segment.ms": 6 * _HOUR_MS},
)
JOBS = _topic("jobs", 3, {"retention.ms": 30 * _DAY_MS, "segment.ms": _DAY_MS})
STATE = _topic("state", 12, {"cleanup.policy": "compact", "segment.ms": _HOUR_MS})
FINDINGS = _topic(
    "findings", 3, {"cleanup.policy": "compact,delete", "retention.ms": 30 * _DAY_MS, "segment.ms": _DAY_MS}
)
# Retention removes a silence some days after the longest could have ended, so none needs a tombstone.
SILENCES = _topic(
    "silences", 1, {"cleanup.policy": "compact,delete", "retention.ms": 100 * _DAY_MS, "segment.ms": _DAY_MS}
)._replace(is_optional=True)
MAILED = _topic("mailed", 1, {"retention.ms": 100 * _DAY_MS, "segment.ms": _DAY_MS})._replace(is_optional=True)
# Base64 makes a rejected message a third larger than the original.
REJECTED = _topic(
    "rejected", 1, {"retention.ms": 7 * _DAY_MS, "segment.ms": _DAY_MS, "max.message.bytes": 2 * MAX_MESSAGE_BYTES}
)

ALL_TOPICS = (SAMPLES, SCHEDULER, JOBS, STATE, FINDINGS, SILENCES, MAILED, REJECTED)


def group_id(cluster: str, role: str) -> str:
    return f"nodetide.{cluster}.{role}"
