"""A folder in which mail waits until the server has taken it. One process at a time sends from it."""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from nodetide_consumers.notify.smtp import Mail, Mailer, MailRefused, MailServerAway
from nodetide_runtime.private_files import make_private_folder, private_opener

log = logging.getLogger(__name__)

_KEEP_SENT_S = 400 * 86_400


class WaitingMail(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    mail: Mail
    since: float
    """When it was first to be sent, in Unix seconds."""
    job: str | None = None
    """The job whose report is to be its body."""
    owner: str | None = None
    """Whose job that must be."""
    only_once: bool = False
    """It is remembered once it is sent, and not queued again."""


Compose = Callable[[WaitingMail], Mail | None]
"""Returns the mail as it is to be sent, or None while it must wait."""


def try_sending(waiting: WaitingMail, compose: Compose, mailer: Mailer) -> bool:
    """Return whether it is done with. Raise MailServerAway if no mail can be sent."""
    if (mail := compose(waiting)) is None:
        return False
    try:
        mailer.send(mail)
    except MailRefused as error:
        log.warning("the mail server refused a mail to %s: %s", ", ".join(mail.to), error)
        return error.is_final
    return True


class MailSpool:
    """Its methods raise OSError if the folder cannot be used."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder).expanduser()
        make_private_folder(self.folder)

    def add(self, waiting: WaitingMail) -> bool:
        """Return False if it has been sent before."""
        if (self.folder / f"{waiting.mail.id}.sent").exists():
            return False
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".draft", delete=False) as draft:
            draft.write(msgspec.json.encode(waiting))
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self.folder / f"{waiting.mail.id}.json")
        return True

    def __len__(self) -> int:
        return len(list(self.folder.glob("*.json")))

    @contextmanager
    def sending(self) -> Iterator[bool]:
        """Yield whether this process is now the one that sends."""
        with open(self.folder / "lock", "wb", opener=private_opener) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def send(self, compose: Compose, mailer: Mailer) -> str | None:
        """Try each mail once, the oldest first, and return why the server cannot be used if it cannot."""
        for path in sorted(self.folder.glob("*.json"), key=os.path.getmtime):
            try:
                waiting = msgspec.json.decode(path.read_bytes(), type=WaitingMail)
                if not try_sending(waiting, compose, mailer):
                    continue
            except msgspec.DecodeError as error:
                log.warning("set aside %s: %s", path, error)
                path.rename(path.with_suffix(".unreadable"))
                continue
            except MailServerAway as error:
                return str(error)
            if waiting.only_once:
                path.with_suffix(".sent").touch(0o600)
            path.unlink()
        for path in self.folder.glob("*.sent"):
            if path.stat().st_mtime < time.time() - _KEEP_SENT_S:
                path.unlink()
        return None
