"""The note that `nodetide up` leaves, by which other commands find what it runs."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

import msgspec

from nodetide_runtime.paths import state_directory
from nodetide_runtime.private_files import make_private_folder, private_opener
from nodetide_schemas.settings import Settings


class _Note(msgspec.Struct):
    v: int
    cluster: str
    brokers: str | None
    store: str | None
    server: str | None
    log_file: str | None = None
    log_mib: float | None = None


def _note_path() -> str:
    return os.path.join(state_directory(), "up.json")


@contextlib.contextmanager
def announce_up(settings: Settings) -> Iterator[None]:
    """Leave the note, locked for as long as `up` lives. The newest `up` is the one that is found."""
    log = settings.local_log
    note = _Note(1, settings.cluster, settings.kafka.brokers, settings.store, settings.server, log.file, log.mib)
    make_private_folder(state_directory())
    draft = f"{_note_path()}.{os.getpid()}"
    # The store's URL may hold a password.
    with open(draft, "wb", opener=private_opener) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(note))
        file.flush()
        os.replace(draft, _note_path())
        yield


def defaults_from_up(settings: Settings) -> dict[str, object]:
    """Return the settings that lead to `up`, by dotted name. Its store outlives it, but nothing else does."""
    try:
        with open(_note_path(), "rb") as file:
            note = msgspec.json.decode(file.read(), type=_Note)
            running = _is_locked(file.fileno())
    except (OSError, msgspec.DecodeError):
        return {}
    # A sink that writes to an archive or another outlet is an addition to `up`, and not another installation.
    is_history = (settings.store or "").lower().startswith(("sqlite", "postgres"))
    places = (
        (settings.kafka.brokers, note.brokers),
        (settings.store if is_history else None, note.store),
        (settings.local_log.file, note.log_file),
    )
    if any(given not in (None, noted) for given, noted in places):
        return {}  # the settings describe another installation
    lasting: dict[str, object] = {"cluster": note.cluster, "store": note.store}
    transport = {"kafka.brokers": note.brokers, "local_log.file": note.log_file, "local_log.mib": note.log_mib}
    return {**lasting, **transport, "server": note.server} if running else lasting


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
