"""What a sink counts, for its /metrics."""

import threading

from nodetide_runtime.health import HealthServer

_COUNTERS = {
    "samples": "Samples stored.",
    "duplicate_samples": "Samples that came again, and changed nothing.",
    "missing_samples": "Samples absent from a node's sequence once its backlog was empty.",
    "expired_messages": "Messages that Kafka's retention, or a topic's deletion, removed before this sink stored them.",
    "recreated_topics": "Topics that were found to have been deleted and made anew.",
    "rewinds": "Times that the store was found to hold less than had been written to it, and was filled again.",
    "rejected_messages": "Messages set aside as unreadable or unstorable.",
    "write_errors": "Failed attempts to use the database.",
}


class Counts:
    def __init__(self, health: HealthServer) -> None:
        self._health = health
        self._lock = threading.Lock()
        self._database_up, self._upkeep_up = False, True
        for name in _COUNTERS:
            self.add(name, 0)
        self.set_lag(0.0)

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._health.count(f"nodetide_sink_{name}_total", _COUNTERS[name], amount)

    def set_database_up(self, up: bool) -> None:
        self._health.gauge("nodetide_sink_database_up", "Whether the last use of the database worked.", int(up))
        self._database_up = up
        self._health.ready = up and self._upkeep_up

    def set_upkeep_up(self, up: bool) -> None:
        self._health.gauge("nodetide_sink_upkeep_up", "Whether roll-ups and retention worked when last tried.", int(up))
        self._upkeep_up = up
        self._health.ready = up and self._database_up

    def set_lag(self, seconds: float) -> None:
        description = "How long the oldest message that this sink has yet to store has been in Kafka."
        self._health.gauge("nodetide_sink_lag_seconds", description, seconds)

    def set_last_stored(self, appended: int) -> None:
        description = "When Kafka appended the oldest message of the last batch stored."
        self._health.gauge("nodetide_sink_stored_timestamp_seconds", description, appended / 1000)
