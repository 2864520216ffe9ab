"""Reads keys from the terminal as they are pressed."""

import os
import re
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_SEQUENCES = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
_NAMES = {
    **{f"\x1b{mode}{letter}": name for mode in "[O" for letter, name in _SEQUENCES.items()},
    "\x1b[1~": "home",
    "\x1b[4~": "end",
    "\x1b[5~": "page up",
    "\x1b[6~": "page down",
    "\x1b": "escape",
    "\t": "tab",
    "\r": "enter",
    "\n": "enter",
    "\x7f": "backspace",
    "\b": "backspace",
}


@contextmanager
def unbuffered(terminal: int) -> Iterator[None]:
    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)


def read_keys(terminal: int, timeout: float) -> list[str]:
    """Return the keys pressed within `timeout`: characters, or names such as `page up`."""
    if not select.select([terminal], [], [], timeout)[0]:
        return []
    typed = os.read(terminal, 1024)
    if not typed:
        raise EOFError
    return [_NAMES.get(key, key) for key in _KEY.findall(typed.decode(errors="ignore"))]
