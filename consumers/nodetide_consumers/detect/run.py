"""The `detect` role: the feed goes through the engine, and findings go out."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack

from nodetide_consumers.detect.earlier_findings import EarlierFindings
from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.exemptions import check_exemptions
from nodetide_consumers.detect.site_rules import all_rules
from nodetide_consumers.notify.alertmanager import Alertmanager
from nodetide_consumers.notify.owner_mail import OwnerMail
from nodetide_consumers.notify.published import PublishedFindings
from nodetide_consumers.notify.receiver import Receiver
from nodetide_consumers.notify.webhook import Webhook
from nodetide_consumers.streams.feed import Feed
from nodetide_consumers.streams.silences import Silences
from nodetide_consumers.wording import printable
from nodetide_runtime.garbage import collect_seldom
from nodetide_runtime.health import HealthServer
from nodetide_runtime.secrets import read_secret
from nodetide_runtime.transport import Outbox
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, SAMPLES, SCHEDULER

log = logging.getLogger(__name__)

_POLL_S = 0.2
# A finding's cause lies up to one window back, and the samples that were current then a little further.
_REPLAY_MARGIN_S = 120.0
# Counted in polls and not by a clock, so that time in which this process was frozen or cut off proves nothing.
_QUIET_POLLS = 100
_QUIET_MS = int(_QUIET_POLLS * _POLL_S * 1000)
# The topic drops what is a month old, even if it is still open.
_REPUBLISH_MS = 7 * 24 * 3_600_000
# A restart must not notify of what is silenced, but a silences topic that does not answer must not stop detection.
_WAIT_FOR_SILENCES_S = 20.0


def run_detect(settings: Settings, stop: threading.Event) -> None:
    """Detect until `stop`."""
    # Each evaluation makes a short-lived list for every job, and by default that sets off hundreds of collections.
    collect_seldom()
    with HealthServer(settings, "detect") as health, ExitStack() as cleanup:
        detector = _Detector(settings, stop, health)
        cleanup.callback(detector.close)
        log.info("watching cluster %s", settings.cluster)
        while not stop.is_set():
            detector.turn()


class _Detector:
    def __init__(self, settings: Settings, stop: threading.Event, health: HealthServer) -> None:
        self._settings, self._stop, self._health = settings, stop, health
        detect = settings.detect
        self._rules = all_rules(settings)
        check_exemptions(detect.exempt, [kind.name for kind in self._rules])
        self._alertmanagers = [Alertmanager(detect, url) for url in detect.alertmanagers]
        webhook = read_secret("detect.webhook", detect.webhook, detect.webhook_file)
        self._receivers: list[Receiver] = [*self._alertmanagers, *([Webhook(settings, webhook)] if webhook else [])]
        if settings.mail.findings:
            self._receivers.append(OwnerMail(settings, lambda finding: self._engine.mail_user_of(finding)))
        # Until this replica is given partitions, the feed only finds the topics and joins the group.
        self._feed = Feed(settings, "detect", lookback=0, ordered=True, topics=(SAMPLES, SCHEDULER))
        self._feed.decode_messages(SAMPLES, lambda message: self._engine.decode_sample(message))
        self._feed.decode_messages(SCHEDULER, lambda message: self._engine.decode_part(message))
        self._ownership = self._feed.ownership
        self._engine = Engine(settings.cluster, detect, self._ownership, self._rules)
        self._outbox = Outbox(self._feed.transport.producer(on_error=ignore_error), FINDINGS)
        self._share: tuple[int, frozenset[int]] = (0, frozenset())
        self._quiet_polls = 0
        self._counted: dict[str, int] = {}
        self._published = PublishedFindings(detect.notify_severity, (), _listed_nodes)
        self._silences = Silences(settings, "detect", self._feed.now)
        self._silences.start()

    def turn(self) -> None:
        self._report()
        # Nothing more is read while Kafka lacks a finding, so a replica that takes over finds all that came before.
        if not self._outbox.flush(1.0):
            self._stop.wait(_POLL_S)
            return
        engine, week, read = self._engine, self._engine.now // _REPUBLISH_MS, self._feed.messages
        changes: list[Finding] = []
        for message, appended, _ in self._feed.stream(_POLL_S):
            if self._share[1] and not isinstance(message, Finding):
                changes += engine.add(message, appended)
        read = self._feed.messages - read
        if (self._ownership.partition_count, self._ownership.partitions) != self._share:
            self._follow_ownership([finding for finding in changes if engine.owns(finding)])
            return
        if not self._share[1]:
            return
        changes += self._advance_while_quiet(read > 0)
        self._publish(self._published.revise(changes, self._silences.active()))
        if week and engine.now // _REPUBLISH_MS != week:
            self._send(old for old in self._published.open.values() if engine.now - old.opened > _REPUBLISH_MS)
        self._health.count("nodetide_detect_messages", "Samples and snapshot parts read.", read)

    def close(self) -> None:
        self._outbox.flush(1.5)
        for receiver in self._receivers:
            receiver.close(1.5 / len(self._receivers))
        self._silences.close()
        self._feed.close()

    def _advance_while_quiet(self, heard: bool) -> list[Finding]:
        """Messages move event time. When Kafka answers and has none at all, the broker's clock moves it instead."""
        feed = self._feed
        is_quiet = not heard and feed.connected and feed.caught_up and not feed.lag_messages
        self._quiet_polls = self._quiet_polls + 1 if is_quiet else 0
        return self._engine.advance(feed.now() - _QUIET_MS) if self._quiet_polls > _QUIET_POLLS else []

    def _follow_ownership(self, unpublished: list[Finding]) -> None:
        count, partitions = self._share
        self._share = self._ownership.partition_count, self._ownership.partitions
        gained = bool(self._share[1]) and (self._share[0] != count or not self._share[1] <= partitions)
        if self._ownership.generation:
            log.info("this replica has %d of %d partitions", len(self._share[1]), self._share[0])
        if gained:
            self._take_over()
            unpublished = []  # the replay finds them again
        else:
            self._engine.drop_unowned()
        self._published.keep_only([*self._engine.open_findings, *unpublished])
        # Before the receivers start, so that none is told of a finding that was silenced while no detector ran.
        self._publish(self._published.revise(unpublished, self._silences.active()))
        for alertmanager in self._alertmanagers:
            alertmanager.speak_for(self._published.open.values())
        for receiver in self._receivers if gained else ():
            receiver.start()

    def _take_over(self) -> None:
        """Load what was published, and replay the longest window, since symptoms are known only to their watcher."""
        engine = Engine(self._settings.cluster, self._settings.detect, self._ownership, self._rules)
        engine.keep_learning_of(self._engine)
        lookback = engine.longest_window + _REPLAY_MARGIN_S
        earlier = EarlierFindings(resolved_since=self._feed.now() - int(2 * lookback * 1000))
        earlier.load(self._settings, self._keeps_going)
        self._wait_for_silences()
        if self._stop.is_set():
            return
        engine.inherit(earlier.latest.values(), self._feed.now(), earlier.worst)
        log.info("took over %d open findings; replaying %.0f s", len(engine.open_findings), lookback)
        owned = {name: finding for name, finding in earlier.latest.items() if engine.owns(finding)}
        still_open = [finding for finding in owned.values() if finding.resolved is None]
        self._published = PublishedFindings(self._settings.detect.notify_severity, still_open, _listed_nodes)
        # The last owner may have published a resolution or an update, and died before it could end the old alert.
        for alertmanager in self._alertmanagers:
            alertmanager.inherit([*(old for old in earlier.superseded if old.id in owned), *owned.values()])

        self._feed.rewind(lookback)
        self._engine, self._quiet_polls = engine, 0
        self._counted.pop("nodetide_detect_rule_errors", None)

    def _keeps_going(self) -> bool:
        self._health.beat()
        return not self._stop.is_set()

    def _wait_for_silences(self) -> None:
        deadline = time.monotonic() + _WAIT_FOR_SILENCES_S
        while not (self._silences.settled.wait(_POLL_S) or self._stop.is_set() or time.monotonic() > deadline):
            self._health.beat()

    def _send(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._outbox.send(finding.id, encode(finding))

    def _publish(self, changes: list[Finding]) -> None:
        self._send(changes)
        for alertmanager in self._alertmanagers if changes else ():
            alertmanager.update(changes)
        for finding in changes:
            level = logging.DEBUG if finding.severity == "info" else logging.INFO
            log.log(level, "%s", printable(_describe(finding)))
        opened = sum(finding.resolved is None and not finding.revision for finding in changes)
        self._health.count("nodetide_detect_findings_opened", "Findings opened.", opened)

    def _report(self) -> None:
        health, feed = self._health, self._feed
        health.beat()
        # A spare replica, which has no partitions, is ready too.
        is_reading = feed.connected and feed.caught_up and self._ownership.generation > 0
        health.ready = is_reading and not self._outbox.is_failing
        health.gauge("nodetide_detect_partitions", "Partitions whose keys this replica watches.", len(self._share[1]))
        health.gauge("nodetide_detect_lag_seconds", "How far reading is behind the samples topic.", feed.lag_seconds)
        failures = sum(receiver.failures for receiver in self._receivers)
        dropped = sum(receiver.dropped for receiver in self._receivers)
        for name, description, total in (
            ("nodetide_detect_rule_errors", "Times that a rule failed.", self._engine.rule_errors),
            ("nodetide_detect_notification_failures", "Attempts to notify that will be repeated.", failures),
            ("nodetide_detect_notifications_dropped", "Notifications that were refused or given up.", dropped),
        ):
            health.count(name, description, total - self._counted.get(name, 0))
            self._counted[name] = total


def _listed_nodes(finding: Finding) -> list[str]:
    return finding.nodes


def _describe(finding: Finding) -> str:
    if finding.resolved:
        return f"resolved {finding.id}"
    silenced = f" (silence {finding.silenced.id})" if finding.silenced else ""
    return f"{'updated' if finding.revision else 'opened'} {finding.id}{silenced}: {finding.summary}"
