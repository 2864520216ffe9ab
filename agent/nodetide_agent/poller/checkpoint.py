"""The file that says how far accounting has been published."""

import os
from pathlib import Path

import msgspec

from nodetide_runtime.paths import state_directory
from nodetide_runtime.private_files import private_opener
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import Time
from nodetide_schemas.settings import Settings

_VERSION = 1


class _Content(msgspec.Struct):
    v: int
    cluster: str = ""
    scheduler: str = ""
    through: Time = 0


class Checkpoint:
    def __init__(self, settings: Settings, scheduler: str) -> None:
        default = Path(state_directory(), f"poll-{settings.cluster}-{scheduler}.json")
        self._path = Path(settings.poll.checkpoint or default)
        self._cluster = settings.cluster
        self._scheduler = scheduler

    def load(self) -> int | None:
        """Return the time through which Kafka has every finished run, if there is one."""
        try:
            content = msgspec.json.decode(self._path.read_bytes(), type=_Content)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise NodetideError(f"cannot read the checkpoint {self._path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise NodetideError(
                f"the checkpoint {self._path} is damaged ({error}): delete it, and give --since to cover the gap"
            ) from None
        if content.v != _VERSION:
            raise NodetideError(
                f"the checkpoint {self._path} has version {content.v}, and this release reads {_VERSION}: upgrade it"
            )
        if (content.cluster, content.scheduler) != (self._cluster, self._scheduler):
            raise NodetideError(
                f"the checkpoint {self._path} belongs to cluster {content.cluster!r} on {content.scheduler!r}: "
                "give each poller its own poll.checkpoint"
            )
        return content.through

    def save(self, through: int) -> None:
        """Replace the file in one step, so that a crash leaves the old one or the new."""
        draft = self._path.with_name(f"{self._path.name}.{os.getpid()}.new")
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(draft, "wb", opener=private_opener) as file:
                file.write(msgspec.json.encode(_Content(_VERSION, self._cluster, self._scheduler, through)) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            raise NodetideError(
                f"cannot write the checkpoint {self._path} (poll.checkpoint): {error.strerror}"
            ) from None
