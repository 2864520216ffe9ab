"""A real Grid Engine cell on this machine. The header of ./sge-lab lists its queues, projects and users."""

import warnings
from pathlib import Path

from tests.services.lab import UIDS, Lab
from tests.services.processes import run_checked, wait_until


class SgeLab(Lab):
    script = Path(__file__).with_name("sge-lab")
    inside = Path("/var/spool/gridengine")
    programs = (
        ("sge_qmaster", "gridengine-master"),
        ("sge_execd", "gridengine-exec"),
        ("qconf", "gridengine-client"),
        ("socat", "socat"),
        ("ss", "iproute2"),
    )
    port_count = 2

    def start(self):
        try:
            super().start()
        except RuntimeError as error:
            # Now and then the master never answers on a busy machine. That is the lab's failure, not a test's.
            warnings.warn(f"starting the lab again after: {error}", stacklevel=1)
            run_checked(["find", self.directory, "-mindepth", "1", "-delete"])
            super().start()

    def __init__(self, directory):
        super().__init__(directory)
        self.accounting_path = self.directory / "cell" / "common" / "accounting"

    def qsub(self, script, *options, user="alice"):
        """Submit shell commands as a job and return its id: `qsub("sleep 60", "-pe", "smp", "2")`."""
        output = self.run("qsub", "-terse", *options, user=user, input=f"{script}\n").stdout
        return output.strip().partition(".")[0]  # an array's id is followed by its task range

    def states(self):
        """The state letters of each job in the queue, by id. An array has those of its last row."""
        rows = (line.split() for line in self.run("qstat", "-u", "*").stdout.splitlines()[2:])
        return {row[0]: row[4] for row in rows}

    def wait_for_state(self, job_id, *states, timeout=120):
        """Wait for state letters such as "r", or for None, which means that the job has left the queue."""
        wait_until(lambda: self.states().get(job_id) in states, timeout, f"job {job_id} to be in {states}")

    def cancel_all(self):
        """Delete every job and wait until the queue is empty."""
        self.run("qdel", "-u", ",".join(UIDS), check=False)  # it fails when there is nothing to delete
        wait_until(lambda: not self.states(), 120, "the queue to empty")
