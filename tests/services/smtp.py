"""An SMTP server on loopback that keeps what it is sent."""

import email
import email.policy

from aiosmtpd.controller import Controller

from tests.services.processes import free_port, wait_until


class MailServer:
    """It refuses `gone@` for good. `options` are those of aiosmtpd."""

    def __init__(self, **options):
        self.port, self._options = free_port(), options
        self.address = f"127.0.0.1:{self.port}"
        self.mails = []
        self._controller = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, **self._options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    def wait_for(self, count, timeout=60):
        wait_until(lambda: len(self.mails) >= count, timeout, f"{count} mails")
        return self.mails

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"
