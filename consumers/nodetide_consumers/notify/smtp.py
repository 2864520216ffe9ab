"""Addresses a mail, and hands it to the site's SMTP server."""

import hashlib
import re
import smtplib
import socket
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.charset import QP, Charset
from email.header import Header
from email.message import Message
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import quote

from nodetide_consumers.wording import printable
from nodetide_runtime.addresses import Address
from nodetide_runtime.secrets import read_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.mail import MailSettings

_TIMEOUT_S = 30.0
_LONGEST_SUBJECT = 300
_ADDRESS = re.compile(r"\w[\w.+='-]{0,63}(@[\w.-]{1,253})?", re.ASCII)
_NEEDS_LOGIN = 530
_UTF_8 = Charset("utf-8")
_UTF_8.body_encoding = QP


class Mail(NamedTuple):
    id: str
    """From `mail_id`. It is the same at every attempt, so that a mail which arrives twice is shown once."""
    to: Sequence[str]
    subject: str
    body: str


class MailServerAway(NodetideError):
    """No mail can be sent now, for a reason that the site can mend."""


class MailRefused(NodetideError):
    """The server works, but does not take this mail."""

    def __init__(self, code: int, words: bytes | str) -> None:
        super().__init__(f"{code} {printable(words.decode(errors='replace') if isinstance(words, bytes) else words)}")
        self.is_final = code >= 500


def mail_id(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def addresses_in(text: str | None) -> list[str]:
    """Return the addresses in a user's list, without whatever could be taken for more than an address."""
    return [each for each in map(str.strip, (text or "").split(",")) if _ADDRESS.fullmatch(each)]


class Mailer:
    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings
        self._server = Address.parse(settings.server, "mail.server")
        self._sender = settings.sender or f"nodetide@{settings.domain or socket.gethostname()}"
        self._password = read_secret("mail.password", settings.password, settings.password_file)
        if settings.username and (settings.tls == "none" or not self._password):
            raise NodetideError("mail.username needs mail.password_file, and mail.tls to keep the password secret")
        for address in (self._sender, *settings.addresses.values(), *settings.admins, settings.redirect_to or "none"):
            if not _ADDRESS.fullmatch(address):
                raise NodetideError(f"{address!r} in the mail settings is not a plain address, such as ana@example.org")
        try:
            self._trust = None if settings.tls == "none" else ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise NodetideError(f"cannot use mail.ca_file {settings.ca_file}: {error.strerror}") from None

    def addresses_of(self, user: str, by_scheduler: str | None = None) -> list[str]:
        """With nothing else to go by, it is the bare name, which the mail server takes for a local account."""
        settings = self._settings
        if user in settings.addresses:
            return [settings.addresses[user]]
        asked = [each for each in addresses_in(by_scheduler) if "@" in each]
        return asked or addresses_in(f"{user}@{settings.domain}" if settings.domain and "@" not in user else user)

    def link(self, section: str, name: str) -> str:
        """Return a line that leads to the web page, or nothing if the site has not said where that is."""
        page = self._settings.page_url
        return f"\n{page.rstrip('/')}/#/{section}/{quote(name, safe='')}\n" if page else ""

    def redirected(self, mail: Mail) -> Mail:
        """Return a mail that nobody asked for as it is to be sent, which may be to `mail.redirect_to`."""
        if (instead := self._settings.redirect_to) is None:
            return mail
        return Mail(mail_id(mail.id, instead), [instead], f"[for {', '.join(mail.to)}] {mail.subject}", mail.body)

    def send(self, mail: Mail) -> None:
        """Raise MailRefused or MailServerAway unless the server has taken it, for at least one of its recipients."""
        try:
            with closing(self._connect()) as server:
                server.sendmail(self._sender, list(mail.to), self._encoded(mail))
                with suppress(OSError):
                    server.quit()
        except smtplib.SMTPRecipientsRefused as error:
            code, words = min(error.recipients.values())
            if code == _NEEDS_LOGIN:
                raise MailServerAway(f"{self._server} wants a login: set mail.username") from None
            raise MailRefused(code, words) from None
        except smtplib.SMTPDataError as error:
            raise MailRefused(error.smtp_code, error.smtp_error) from None
        except OSError as error:  # which smtplib's other errors are too
            raise MailServerAway(f"cannot send mail through {self._server}: {printable(str(error))}") from None

    def _connect(self) -> smtplib.SMTP:
        host, port, settings = self._server.host or "localhost", self._server.port, self._settings
        if settings.tls == "implicit":
            server: smtplib.SMTP = smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT_S, context=self._trust)
        else:
            server = smtplib.SMTP(host, port, timeout=_TIMEOUT_S)
        try:
            if settings.tls == "starttls":
                server.starttls(context=self._trust)
            if settings.username:
                server.login(settings.username, self._password or "")
        except OSError:
            server.close()
            raise
        return server

    def _encoded(self, mail: Mail) -> str:
        """The newer EmailMessage is not used, since it would decode a job name that imitates an encoded header."""
        message, subject = Message(), printable(mail.subject)[:_LONGEST_SUBJECT]
        message["From"], message["To"], message["Date"] = self._sender, ", ".join(mail.to), formatdate(localtime=True)
        message["Subject"] = subject if subject.isascii() and "=?" not in subject else Header(subject, _UTF_8).encode()
        message["Message-ID"] = f"<{mail.id}@nodetide.invalid>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_payload(mail.body, _UTF_8)
        return message.as_string()


def as_preview(mail: Mail) -> str:
    return f"To: {', '.join(mail.to)}\nSubject: {printable(mail.subject)}\n\n{mail.body}"
