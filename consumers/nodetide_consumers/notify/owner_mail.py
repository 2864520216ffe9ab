"""Mails each finding about a job to its owner, once. The `mailed` topic remembers which have been."""

import logging
import textwrap
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress

from nodetide_consumers.notify.finding_queue import FindingQueue
from nodetide_consumers.notify.receiver import Outcome, Receiver
from nodetide_consumers.notify.smtp import Mail, Mailer, MailRefused, MailServerAway, mail_id
from nodetide_consumers.wording import printable
from nodetide_runtime.transport import Cause, Partition, Transport, TransportError
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.mailed import Mailed
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import MAILED

log = logging.getLogger(__name__)

_DAY_MS = 86_400_000
_PATIENCE_S = 10.0


class OwnerMail(Receiver):
    def __init__(self, settings: Settings, address_by_scheduler: Callable[[Finding], str | None]) -> None:
        super().__init__(f"mail to owners through {settings.mail.server}", settings.mail.severity)
        self._settings, self._address_by_scheduler = settings.mail, address_by_scheduler
        self._mailer = Mailer(settings.mail)
        self._queue = FindingQueue(settings, "mail")
        self._sent = _SentMail(self._queue.transport, self._queue.group)

    def _work(self) -> None:
        self._queue.follow(self._deliver, self._back_off, self._stop)

    def _deliver(self, finding: Finding, _: bytes) -> Outcome | None:
        user = finding.user
        if not (user and finding.job and self.wants(finding)) or user in self._settings.opt_out:
            return None
        name = mail_id(finding.cluster, finding.id)
        try:
            if not self._sent.has(name):
                room = self._settings.daily_cap - self._sent.count_today(user)
                was_sent = room > 0 and self._send(name, user, finding, is_last=room == 1)
                self._sent.add(Mailed(v=1, cluster=finding.cluster, id=name, user=user, sent=was_sent))
            self._sent.save()
        except TransportError as error:
            cure = ": run `nodetide topics`" if error.cause in (Cause.NO_TOPIC, Cause.DENIED) else ""
            return self._failed(f"cannot use the mailed topic ({error}){cure}")
        except (MailServerAway, MailRefused) as error:
            return self._failed(f"failed ({error})")
        return self._succeeded()

    def _send(self, name: str, user: str, finding: Finding, *, is_last: bool) -> bool:
        """Return False if the server will never take it."""
        asked, usual = (self._mailer.addresses_of(user, each) for each in (self._address_by_scheduler(finding), None))
        subject = f"[{finding.cluster}] Job {finding.job}: {finding.rule.removeprefix('job_').replace('_', ' ')}"
        mail = Mail(name, usual, subject, self._body(finding, is_last))
        # An address that a user typed must not hold up everyone's mail, so it gets one try.
        if asked != usual:
            with suppress(MailRefused):
                self._mailer.send(self._mailer.redirected(mail._replace(to=asked)))
                return True
        try:
            if usual:
                self._mailer.send(self._mailer.redirected(mail))
                return True
        except MailRefused as error:
            if not error.is_final:
                raise
            log.warning("the mail server refused a finding for %s: %s", printable(user), error)
        self.dropped += 1
        return False

    def _body(self, finding: Finding, is_last: bool) -> str:
        job = printable(finding.job or "")
        paragraphs = [
            finding.summary,
            finding.advice,
            f"`nodetide job {job}` shows more. If this is as you meant it, `nodetide silence` quiets such findings.",
            *(["That is your last such mail for today. `nodetide top findings` lists any others."] * is_last),
        ]
        text = "\n\n".join(textwrap.fill(printable(each), 76) for each in paragraphs)
        return f"{text}\n{self._mailer.link('jobs', finding.job or '')}"


class _SentMail:
    def __init__(self, transport: Transport, group: str) -> None:
        self._transport, self._group = transport, group
        self._decoder = MessageDecoder(Mailed, transport.cluster)
        self._next: dict[Partition, int] = {}
        self._ids: set[str] = set()
        self._times: dict[str, dict[str, int]] = defaultdict(dict)
        self._unsaved: list[Mailed] = []

    def has(self, name: str) -> bool:
        if name not in self._ids:
            self._read_others()
        return name in self._ids

    def count_today(self, user: str) -> int:
        times = self._times[user] = {name: at for name, at in self._times[user].items() if at > now_ms() - _DAY_MS}
        return len(times)

    def add(self, mailed: Mailed) -> None:
        self._note(mailed, now_ms())
        self._unsaved.append(mailed)

    def save(self) -> None:
        if self._unsaved:
            with closing(self._transport.producer(give_up_after=_PATIENCE_S, on_error=ignore_error)) as producer:
                producer.deliver(MAILED, [(each.id, encode(each)) for each in self._unsaved])
            self._unsaved = []

    def _note(self, mailed: Mailed, time: int) -> None:
        self._ids.add(mailed.id)
        if mailed.sent:
            self._times[mailed.user][mailed.id] = time

    def _read_others(self) -> None:
        # Mail is rare, so no connection is kept for this.
        with self._transport.reader(self._group, patience=_PATIENCE_S, on_error=ignore_error) as reader:
            kept = {partition: reader.span(partition) for partition in reader.partitions(MAILED)}
            # An offset outside what is kept is from a topic that has since been made anew.
            starts = {
                key: at for key, span in kept.items() if span.start <= (at := self._next.get(key, -1)) <= span.stop
            }
            unread = {key: range(starts.get(key, span.start), span.stop) for key, span in kept.items()}
            for message in reader.read_spans(unread):
                with suppress(UnreadableMessage):
                    self._note(self._decoder.decode(message.value), message.appended)
            self._next = {key: span.stop for key, span in kept.items()}
