"""One plug-in of each kind."""

import csv
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from nodetide import plugins


@dataclass
class ScratchSettings:
    path: str = "/tmp"


class Scratch(plugins.Collector):
    """Measures how full the node's scratch space is."""

    settings: ScratchSettings

    def collect(self) -> dict[str, float]:
        disk = shutil.disk_usage(self.settings.path)
        return {"scratch_free_bytes": disk.free, "scratch_used_ratio": disk.used / disk.total}


@dataclass
class ScratchFullSettings:
    most: float = 0.95


class ScratchFull(plugins.NodeRule):
    advice = "Remove what finished jobs have left in the scratch space."
    settings: ScratchFullSettings

    def check(self, sample: plugins.Sample) -> plugins.Fault | None:
        used = (sample.extra or {}).get("scratch_used_ratio", 0)
        if used > self.settings.most:
            return plugins.Fault(f"has filled {used:.0%} of its scratch space", {"used": used})
        return None


class JsonLines(plugins.Sink):
    """Appends finished jobs and findings to the file at jsonl:///PATH."""

    topics = ("jobs", "findings")

    def open(self, url: str) -> None:
        self._path = url.removeprefix("jsonl://")

    def write(self, messages: Sequence[object]) -> None:
        with open(self._path, "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(messages))
            file.flush()
            os.fsync(file.fileno())


@dataclass
class BookingsSettings:
    file: str


class Bookings(plugins.Scheduler):
    """Workstations that people book in a CSV file, with the columns id, user, node, start and end."""

    settings: BookingsSettings

    def nodes(self) -> list[plugins.Node]:
        names = {held.node for job in self._read() for held in job.allocations}
        return [plugins.Node(name=name, available=True, state="up") for name in sorted(names)]

    def jobs(self) -> list[plugins.Job]:
        return [job for job in self._read() if job.end is None]

    def finished_runs(self, since: int, until: int) -> list[plugins.Job]:
        return [job for job in self._read() if job.end is not None]

    def _read(self) -> Iterator[plugins.Job]:
        now = time.time() * 1000
        with open(self.settings.file, encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                start, end = (int(datetime.fromisoformat(row[name]).timestamp() * 1000) for name in ("start", "end"))
                yield plugins.Job(
                    id=row["id"],
                    user=row["user"],
                    state="pending" if now < start else "running" if now < end else "completed",
                    start=start if start <= now else None,
                    end=end if end <= now else None,
                    allocations=[plugins.Allocation(node=row["node"])],
                )
