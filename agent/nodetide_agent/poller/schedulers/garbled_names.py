"""Keeps out a job whose user or account has bytes that could not be decoded, since two such names may become one."""

import re

from nodetide_agent.poller.schedulers.formats import BadRow, ClusterNamed, SavedRecord
from nodetide_schemas.scheduler import Job

_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_WORD = re.compile(rf"[\w{_UNDECODED}]+")
_MOST_WORDS = 100_000


class GarbledNames:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._lines_read = 0
        self._first_lines: dict[str, int] = {}

    def note(self, piece: str) -> str:
        """Take the file's next piece of text, and return it."""
        if _UNDECODED in piece and len(self._first_lines) < _MOST_WORDS:
            for number, line in enumerate(piece.split("\n"), self._lines_read + 1):
                for word in _garbled_words(line):
                    self._first_lines.setdefault(word, number)
        self._lines_read += piece.count("\n")
        return piece

    def check(self, item: SavedRecord | BadRow | ClusterNamed) -> SavedRecord | BadRow | ClusterNamed:
        if self._first_lines and isinstance(item, Job):
            for field, name in ("user", item.user), ("account", item.account):
                for word in _garbled_words(name or ""):
                    cause = f"the {field} {name!r} of job {item.id} is not {self._encoding}"
                    return BadRow(self._first_lines.get(word, 0), f"{cause}: give --encoding, such as latin-1", item.id)
        return item


def _garbled_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if _UNDECODED in word] if _UNDECODED in text else []
