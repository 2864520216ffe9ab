"""Standard output, for people or for programs."""

import io
import json
import sys

import msgspec
from rich.console import Console

_UNWRAPPED = 10_000


def open_console(*, piped_width: int = _UNWRAPPED) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale without UTF-8 loses the bars, and not the whole report
    return Console(width=None if sys.stdout.isatty() else piped_width, highlight=False)


def as_json(answer: object) -> str:
    """Escape all but ASCII: JSON's own rules would let a name's C1 controls through to a terminal."""
    return json.dumps(msgspec.to_builtins(answer), indent=2 if sys.stdout.isatty() else None)
