"""The note that `nodetide up` leaves, by which other commands find what it runs."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from nodetide_runtime.paths import state_directory
from nodetide_schemas.settings import Settings


class _Note(msgspec.Struct):
    v: int
    cluster: str
    brokers: str | None
    embedded: bool
    store: str | None
    server: str | None


def _note_path() -> str:
    return os.path.join(state_directory(), "up.json")


@contextlib.contextmanager
def announce_up(settings: Settings) -> Iterator[None]:
    """Leave the note, locked for as long as `up` lives. The newest `up` is the one that is found."""
    kafka = settings.kafka
    note = _Note(1, settings.cluster, kafka.brokers, kafka.embedded, settings.store, settings.server)
    os.makedirs(state_directory(), exist_ok=True)
    draft = f"{_note_path()}.{os.getpid()}"
    # The store's URL may hold a password.
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(note))
        file.flush()
        os.replace(draft, _note_path())
        yield


def fill_from_running_up(settings: Settings) -> Settings:
    """Point what is unset at `up`. Its store outlives it, but its broker and server do not."""
    try:
        with open(_note_path(), "rb") as file:
            note = msgspec.json.decode(file.read(), type=_Note)
            running = _is_locked(file.fileno())
    except (OSError, msgspec.DecodeError):
        return settings
    if settings.kafka.brokers not in (None, note.brokers) or settings.store not in (None, note.store):
        return settings  # they describe another installation
    cluster = note.cluster if settings.cluster == Settings().cluster else settings.cluster
    settings = replace(settings, cluster=cluster, store=note.store)
    if not running:
        return settings
    kafka = replace(settings.kafka, brokers=note.brokers, embedded=note.embedded)
    return replace(settings, kafka=kafka, server=settings.server or note.server)


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
