"""Sends what waits in the spool, from a process that outlives the command which queued it."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nodetide_consumers.mail.job_notice import with_report
from nodetide_consumers.mail.spool import MailSpool, WaitingMail, try_sending
from nodetide_consumers.notify.smtp import Mailer, MailServerAway
from nodetide_runtime.paths import state_directory
from nodetide_runtime.private_files import private_opener
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)

_RETRY_S = 5.0
_LARGEST_LOG_BYTES = 2**20
# A mail server keeps trying for about as long.
_HOLD_IN_MEMORY_S = 5 * 86_400


def open_spool(settings: Settings) -> MailSpool:
    return MailSpool(settings.mail.spool or os.path.join(state_directory(), "mail"))


def send_now(spool: MailSpool, settings: Settings) -> str | None:
    """Try each waiting mail once, unless another process is at it. Return why the server cannot be used, if so."""
    mailer = Mailer(settings.mail)
    with spool.sending() as is_sender:
        return spool.send(partial(with_report, settings, mailer), mailer) if is_sender else None


def send_in_the_background(spool: MailSpool, read_settings: Callable[[], Settings]) -> None:
    """The settings are read again for each round, so that mending them is enough."""
    if not _detach(str(spool.folder / "log")):
        return
    try:
        # Looking again after the lock is let go catches a mail whose own process found it held.
        while len(spool):
            with spool.sending() as is_sender:
                if not is_sender:
                    return
                _send_until_empty(spool, read_settings)
    except Exception:
        log.exception("sending stopped; the next mail starts it again")
    finally:
        os._exit(0)


def _send_until_empty(spool: MailSpool, read_settings: Callable[[], Settings]) -> None:
    logged = None
    while True:
        try:
            settings = read_settings()
            mailer = Mailer(settings.mail)
            problem = spool.send(partial(with_report, settings, mailer), mailer)
        except NodetideError as error:
            problem = str(error)
        if problem and problem != logged:
            log.warning("%s; still trying", problem)
        logged = problem
        if not len(spool):
            return
        time.sleep(_RETRY_S)


def send_without_a_spool(waiting: WaitingMail, settings: Settings) -> None:
    """Hold one mail in a background process, for an account that can write no folder."""
    mailer = Mailer(settings.mail)
    if not _detach(os.devnull):
        return
    try:
        while time.time() < waiting.since + _HOLD_IN_MEMORY_S:
            with suppress(MailServerAway):
                if try_sending(waiting, partial(with_report, settings, mailer), mailer):
                    return
            time.sleep(_RETRY_S)
    finally:
        os._exit(0)


def _detach(log_file: str) -> bool:
    """Return True in a new process that has no tie to the caller, and False in the caller.

    slurmctld waits until its MailProg's output is closed, and then kills that process group.
    """
    if child := os.fork():
        os.waitpid(child, 0)
        return False
    os.setsid()
    if os.fork():
        os._exit(0)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    try:
        is_full = os.path.exists(log_file) and os.path.getsize(log_file) > _LARGEST_LOG_BYTES
        output = private_opener(log_file, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if is_full else os.O_APPEND))
    except OSError:
        output = 0
    os.dup2(output, 1)
    os.dup2(output, 2)
    return True
