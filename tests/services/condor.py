"""A real HTCondor pool on this machine. The header of ./condor-lab describes its host and users."""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.services.lab import Lab
from tests.services.processes import wait_until
from tests.services.roots import NODETIDE_FOLDERS, debian_root

SUITE = os.environ.get("TEST_CONDOR", "trixie")
IDLE, RUNNING, HELD = 1, 2, 5  # values of JobStatus


class CondorLab(Lab):
    """`conf` holds extra configuration lines. The release is Debian trixie's, unless TEST_CONDOR is `sid`.

    With `cgroups`, HTCondor enforces memory limits. That is on cgroup v1, so it always takes trixie's release.

    `command_prefix(user="nodetide")` runs a command with no privilege, and with its state in that user's home.
    """

    script = Path(__file__).with_name("condor-lab")
    inside = Path("/var/lib/condor")
    programs = (("socat", "socat"), ("ss", "iproute2"), ("pgrep", "procps"))
    port_count = 1

    def __init__(self, directory, conf="", cgroups=False):
        super().__init__(directory)
        root = debian_root("trixie" if cgroups else SUITE, "usr/sbin/condor_master")
        self._variables |= {"LAB_ROOT": str(root), "LAB_BIND": " ".join(map(str, NODETIDE_FOLDERS)), "LAB_CONF": conf}
        self._variables["LAB_CGROUPS"] = "yes" if cgroups else ""
        self._scripts = 0

    def submit(self, script, *commands, queue="", user="alice"):
        """Submit shell commands and return the cluster's id: `submit("sleep 60", "request_cpus=2", queue=3)`."""
        self._scripts += 1
        path = self.home(user) / f"job{self._scripts}.sh"
        path.write_text(script if script.startswith("#!") else f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        description = "\n".join([f"executable={path.name}", *commands, f"queue {queue}", ""])
        return self.run("condor_submit", "-terse", "-", user=user, input=description).stdout.partition(".")[0]

    def attribute(self, job_id, name):
        """An attribute of a job in the queue, as condor_q prints it, or "" once the job has left."""
        return self.run("condor_q", "-allusers", job_id, "-af", name).stdout.strip()

    def wait_for_state(self, job_id, status, timeout=120):
        """Wait for a JobStatus, or for None, which means that the job has left the queue."""
        expected = str(status or "")
        wait_until(lambda: self.attribute(job_id, "JobStatus") == expected, timeout, f"job {job_id} to be {status}")

    def cancel_all(self):
        """Remove every job and wait until the queue is empty."""
        self.run("condor_rm", "-all", check=False)  # it fails when there is nothing to remove
        wait_until(lambda: not self.run("condor_q", "-allusers", "-af", "ProcId").stdout, 120, "the queue to empty")
        slots = ("condor_status", "-af", "State")
        wait_until(lambda: self.run(*slots).stdout.split() == ["Unclaimed"], 120, "the slots to be given back")
        # The collector's news can be seconds old. A starter that is left would be a job to any agent on this machine.
        wait_until(lambda: self.run("pgrep", "-x", "condor_starter", check=False).returncode == 1, 120, "no starter")

    @contextmanager
    def configured(self, **settings):
        """Change the configuration for the length of a `with` block: `configured(JOB_EPOCH_HISTORY="")`."""
        try:
            self._reconfigure("".join(f"{name} = {value}\n" for name, value in settings.items()))
            yield
        finally:
            self._reconfigure("")

    def _reconfigure(self, text):
        (self.directory / "test.conf").write_text(text)
        self.run("condor_reconfig")
