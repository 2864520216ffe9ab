"""A scheduler whose accounting is a file that the fault test writes, and the real poller on it.

`python -m benchmarks.faults.scheduler FILE poll ...` is `nodetide poll ...` with that scheduler.
"""

import itertools
import json
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings


class Ended(NamedTuple):
    """A finished run, with what its bill rests on."""

    job: str
    user: str
    start: int
    end: int
    cpus: int


def read_accounting(path: Path) -> list[Ended]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Ended(*json.loads(line)) for line in whole_lines]


def end_jobs(path: Path, stop: threading.Event) -> None:
    """Add a finished run twice a second, until `stop`."""
    with path.open("ab", buffering=0) as accounting:
        for number in itertools.count(1):
            end = int(time.time()) * 1000
            run = Ended(str(number), f"user{number % 5}", end - 1000 * (1 + number % 90), end, 1 + number % 16)
            accounting.write(json.dumps(run).encode() + b"\n")
            if stop.wait(0.5):
                return


class _FileScheduler(Backend):
    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return True

    def sources(self) -> SchedulerSources:
        return SchedulerSources(nodes=list, queues=list, jobs=list)

    def finished_runs(self, since: int, until: int) -> Iterable[Job]:
        return [
            Job(id=job, user=user, state="completed", submit=start, start=start, end=end, cpus=cpus)
            for job, user, start, end, cpus in read_accounting(Path(sys.argv[1]))
            if since <= end <= until
        ]


if __name__ == "__main__":
    from nodetide.cli import main as nodetide
    from nodetide_agent.poller.schedulers.registry import BACKENDS

    BACKENDS["slurm"] = _FileScheduler
    nodetide(sys.argv[2:])
