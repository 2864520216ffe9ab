"""Alertmanager's v2 API. It forgets an alert that is not sent again, so the open ones are repeated."""

import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from nodetide_consumers.notify.http_receiver import HttpReceiver
from nodetide_consumers.notify.receiver import Outcome
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.detect import DetectSettings

RESEND_EVERY_S = 60.0
# Long enough for another replica to take over, or for this one to restart.
VALID_FOR_MS = 10 * 60_000
_ALERTS_PER_REQUEST = 500
_MOST_UNSENT = 50_000
_API_PATH = "/api/v2/alerts"

_Labels = tuple[tuple[str, str], ...]


class Alertmanager(HttpReceiver):
    def __init__(self, settings: DetectSettings, url: str, resend_every: float = RESEND_EVERY_S) -> None:
        super().__init__(settings, "detect.alertmanagers", url)
        self._url = self._url.copy_with(path=self._url.path.rstrip("/").removesuffix(_API_PATH) + _API_PATH)
        self._resend_every = resend_every
        self._lock = threading.RLock()
        self._open: dict[str, Finding] = {}
        self._unsent: dict[_Labels, Finding] = {}

    def update(self, changes: Iterable[Finding]) -> None:
        """Take findings that have opened, changed or resolved, oldest first. It never waits for the network."""
        with self._lock:
            for finding in changes:
                # If the new state has the same labels, it takes this end's place below.
                if (old := self._open.pop(finding.id, None)) is not None:
                    self._unsent[_labels(old)] = replace(old, resolved=finding.resolved or now_ms())
                if finding.resolved is None and self.wants(finding):
                    self._open[finding.id] = self._unsent[_labels(finding)] = finding
                if old and len(self._unsent) > _MOST_UNSENT and self._unsent[_labels(old)].resolved is not None:
                    del self._unsent[_labels(old)]  # it ends by itself once it is not repeated
                    self.dropped += 1

    def inherit(self, messages: Iterable[Finding]) -> None:
        """End the alerts that these messages, oldest first, left behind. Nothing fires until `speak_for`."""
        with self._lock:
            self.update(messages)
            self._drop_firing()

    def speak_for(self, open_findings: Iterable[Finding]) -> None:
        """Repeat these from now on, and leave any others to the replica that has taken them."""
        with self._lock:
            self._open = {finding.id: finding for finding in open_findings if self.wants(finding)}
            self._drop_firing()
            self._repeat_open()

    def _drop_firing(self) -> None:
        self._unsent = {labels: each for labels, each in self._unsent.items() if each.resolved is not None}

    def _repeat_open(self) -> None:
        self._unsent |= {_labels(finding): finding for finding in self._open.values()}

    def _work(self) -> None:
        resend_at = time.monotonic() + self._resend_every
        while not self._stop.wait(0.2):
            with self._lock:
                if time.monotonic() >= resend_at:
                    resend_at = time.monotonic() + self._resend_every
                    self._repeat_open()
                due = list(self._unsent.values())
            if not self._send(due):
                self._back_off()

    def _send(self, findings: list[Finding]) -> bool:
        for start in range(0, len(findings), _ALERTS_PER_REQUEST):
            batch = findings[start : start + _ALERTS_PER_REQUEST]
            now = now_ms()
            if self._stop.is_set() or self._post(encode([alert(finding, now) for finding in batch])) is Outcome.LATER:
                return False
            with self._lock:
                for finding in batch:
                    if self._unsent.get(_labels(finding)) is finding:  # otherwise it has changed meanwhile
                        del self._unsent[_labels(finding)]
        return True


def _labels(finding: Finding) -> _Labels:
    """Labels are an alert's identity. When an update changes them, the old alert has to be ended."""
    labels = {
        "alertname": finding.rule,
        "cluster": finding.cluster,
        "severity": finding.severity,
        "finding": finding.id,
        "job_id": finding.job,
        "user": finding.user,
        "node": finding.nodes[0] if len(finding.nodes) == 1 else None,
    }
    return tuple((name, value) for name, value in labels.items() if value)


def alert(finding: Finding, now: int) -> dict[str, object]:
    annotations = {
        "summary": finding.summary,
        "advice": finding.advice,
        "evidence": encode(finding.evidence).decode(),
        "nodes": ",".join(finding.nodes),
        "jobs": ",".join(finding.jobs),
    }
    # An end stamped by a broker whose clock is ahead would keep the alert firing until then.
    ends = max(now, finding.opened) + VALID_FOR_MS if finding.resolved is None else min(now, finding.resolved)
    return {
        "labels": dict(_labels(finding)),
        "annotations": {name: value for name, value in annotations.items() if value},
        "startsAt": _rfc3339(min(now, finding.opened)),
        "endsAt": _rfc3339(ends),
    }


def _rfc3339(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")
