"""Plays a scene into a transport in real time, and reads the findings back."""

import threading

from nodetide_consumers.client.topic_reader import read_topic
from nodetide_consumers.detect.rules import RULE_NAMES
from nodetide_runtime.transport import transport_for
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import FINDINGS, SAMPLES, SCHEDULER
from tests.detect.scene import Scene


def short_windows(**windows):
    """The environment of a detector that runs only these rules."""
    env = {"NODETIDE_DETECT_INTERVAL": "1", "NODETIDE_DETECT_RESOLVE_AFTER": "2"}
    env |= {f"NODETIDE_DETECT_{rule.upper()}_ENABLED": str(rule in windows).lower() for rule in RULE_NAMES}
    return env | {f"NODETIDE_DETECT_{rule.upper()}_WINDOW": str(window) for rule, window in windows.items()}


class LiveScene(Scene):
    """Sends a round of messages each second. Hold `lock` while changing it."""

    def __init__(self, settings, nodes=4):
        super().__init__(nodes, interval=2, start=now_ms(), cluster=settings.cluster)
        self.clock_error = 0
        self.lock = threading.Lock()
        self._producer = transport_for(settings, "test").producer()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @property
    def now(self):
        return now_ms() + self.clock_error

    def _send(self):
        while not self._stop.is_set():
            with self.lock:
                for message in self.messages():
                    if isinstance(message, Sample):
                        self._producer.send(SAMPLES, message.node, encode(message))
                    else:
                        for part in split_snapshot(message, self.cluster, "poller", self.seconds):
                            self._producer.send(SCHEDULER, "poller", encode(part))
                self.seconds += self.interval
            self._producer.flush(1)
            self._stop.wait(1)


def published(settings):
    decoder = MessageDecoder(Finding)
    return [decoder.decode(each.value) for each in read_topic(transport_for(settings, "test"), FINDINGS, since=0)]
