"""Asking Slurm's commands for fields that no user's text can imitate."""

import os
import secrets
import string
from collections.abc import Iterable, Iterator, Sequence

from nodetide_agent.poller.schedulers.errors import UnreadableOutput

# These change what a command selects or how it prints.
_DEFAULTS_PREFIXES = ("SQUEUE_", "SINFO_", "SACCT_", "SSHARE_", "SCONTROL_", "SDIAG_", "SLURM_JSON", "SLURM_YAML")


def environment() -> dict[str, str | None]:
    """Return the changes that make output complete, with times as Unix seconds."""
    removed = {name: None for name in os.environ if name.startswith(_DEFAULTS_PREFIXES)}
    return {**removed, "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}


def new_mark() -> str:
    """Return a delimiter for one call. Job names may hold any byte, so only an unforeseeable one is safe."""
    return "|" + "".join(secrets.choice(string.ascii_letters) for _ in range(8))


def split_stream(chunks: Iterable[bytes], separator: bytes) -> Iterator[str]:
    """Give the text between separators, and what follows the last, without holding all of it."""
    rest = b""
    between = separator.decode()
    for chunk in chunks:
        whole, found, rest = (rest + chunk).rpartition(separator)
        if found:
            yield from whole.decode(errors="replace").split(between)
    yield rest.decode(errors="replace")


class ColumnParsers:
    """The `-O` option of one call of squeue or sinfo, and the reader of its output."""

    def __init__(self, program: str, names: Sequence[str]) -> None:
        self._program = program
        self._width = len(names)
        self._between, self._after = new_mark(), new_mark()
        self.option = f":{self._between},".join(names) + f":{self._after}"

    def rows(self, chunks: Iterable[bytes]) -> Iterator[list[str]]:
        """Give the rows below the header, which is the proof that an empty answer is an answer."""
        records = split_stream(chunks, f"{self._after}\n".encode())
        if next(records).count(self._between) != self._width - 1:
            raise UnreadableOutput(f"{self._program} did not print the columns that were asked for")
        return (record.split(self._between) for record in records if record.strip())
