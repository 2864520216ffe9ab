"""The `*.prom` files of a folder, as node_exporter's textfile collector takes them."""

import os
import stat
import time

from nodetide_agent.node.site.readings import Readings, checked
from nodetide_agent.node.source_health import SourceError, describe

_MOST_FILES = 32
_LARGEST_FILE = 64 * 1024


class Textfiles:
    def __init__(self, folder: str, max_age_s: float) -> None:
        self._folder, self._max_age_s = folder, max_age_s
        self._parsed: dict[str, tuple[tuple[int, int, int], Readings]] = {}

    def read(self) -> dict[str, Readings | str]:
        """Return, by its source's name, each file's values or what is wrong with it."""
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(".prom") and name[0] != ".")
        found: dict[str, Readings | str] = {"textfile": {}}
        if len(names) > _MOST_FILES:
            found["textfile"] = f"only {_MOST_FILES} files are read, so {names[_MOST_FILES]} and those after it are not"
        self._parsed = {name: self._parsed[name] for name in self._parsed.keys() & names}
        for name in names[:_MOST_FILES]:
            try:
                found[f"textfile:{name}"] = self._read_file(name)
            except (OSError, SourceError) as error:
                found[f"textfile:{name}"] = describe(error)
        return found

    def _read_file(self, name: str) -> Readings:
        path = os.path.join(self._folder, name)
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("it is not a plain file")
        if (age := time.time() - status.st_mtime) > self._max_age_s:
            raise SourceError(f"it is stale: written {age:.0f} s ago, and node.textfile_max_age is {self._max_age_s:g}")
        version = status.st_ino, status.st_ctime_ns, status.st_size
        if name not in self._parsed or self._parsed[name][0] != version:
            with open(path, "rb") as file:
                self._parsed[name] = version, parse(file.read(_LARGEST_FILE + 1))
        return self._parsed[name][1]


def parse(content: bytes) -> Readings:
    if len(content) > _LARGEST_FILE:
        raise SourceError(f"it is larger than {_LARGEST_FILE // 1024} KiB")
    try:
        lines = [line.strip() for line in content.decode("utf-8-sig").replace("\r", "\n").split("\n")]
    except UnicodeDecodeError:
        raise SourceError("it is not UTF-8 text") from None
    return checked(_value(line) for line in lines if line and not line.startswith("#"))


def _value(line: str) -> tuple[str, float]:
    end = line.rfind("}") + 1 or len(line.split()[0])
    numbers = line[end:].split()
    if len(numbers) == 2 and numbers[1].isdecimal():
        raise SourceError(f"{line[:80]!r} has a timestamp, and values take the time of the sample")
    try:
        (number,) = numbers
        return line[:end], float(number)
    except ValueError:
        raise SourceError(f"{line[:80]!r} is not a series and a number") from None
