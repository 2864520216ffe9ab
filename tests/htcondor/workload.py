"""Jobs whose use is known, for the real pool."""

import uuid

from tests.services.processes import wait_until

# Each run holds its memory, burns the next of the CPU times, notes what the kernel says that it used, and waits.
_WORKER = """#!/usr/bin/python3
import os, time
notes, held = "{notes}", b"x" * ({mib} << 20)
run = len(open(notes).readlines()) if os.path.exists(notes) else 0
while os.times().user < {burns}[run]:
    sum(range(100_000))
with open(notes, "a") as file:
    print(*os.times()[:2], file=file)
while not os.path.exists(notes + ".end"):
    time.sleep(0.3)
"""


class Worker:
    """One job, which burns `burns[0]` seconds of user time in its first run, and so on."""

    def __init__(self, lab, burns, *commands, mib=1, user="alice"):
        self._lab = lab
        self._notes = lab.home(user) / uuid.uuid4().hex
        script = _WORKER.format(notes=lab.inside / "home" / user / self._notes.name, mib=mib, burns=list(burns))
        self.cluster = lab.submit(script, *commands, user=user)
        self.id = f"{self.cluster}.0"

    @property
    def used(self):
        """The user and system time of each run that has done its work."""
        lines = self._notes.read_text().splitlines() if self._notes.exists() else []
        return [tuple(map(float, line.split())) for line in lines]

    def wait_for_run(self, number):
        """Wait until that run, counted from 1, has done its work, and return its CPU time."""
        wait_until(lambda: len(self.used) >= number, 120, f"run {number} of job {self.id}")
        return sum(self.used[number - 1])

    def evict(self):
        self._lab.run("condor_vacate_job", self.id)

    def finish(self):
        self._notes.with_suffix(".end").touch()
        wait_until(lambda: self._lab.run("condor_history", self.id, "-af", "ProcId").stdout, 120, "its history")
