"""A real Slurm cluster on this machine. The header of ./slurm-lab lists its nodes, queues and users."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.services.lab import Lab
from tests.services.processes import is_listening, wait_until
from tests.services.roots import NODETIDE_FOLDERS, debian_root

# bookworm has Slurm 22.05, trixie 24.11, and sid the newest release.
SUITE = os.environ.get("TEST_SLURM", "trixie")


class SlurmLab(Lab):
    """`conf` holds extra slurm.conf lines. `suite` is the Debian release whose Slurm it runs."""

    script = Path(__file__).with_name("slurm-lab")
    inside = Path("/var/lib/slurm")
    programs = (("ss", "iproute2"),)
    port_count = 8
    nodes = ("node1", "node2", "node3")

    def __init__(self, directory, conf="", suite=SUITE, accounting=True, shards=0):
        super().__init__(directory)
        self._variables["LAB_ROOT"] = str(debian_root(suite, "usr/sbin/slurmrestd"))
        # Tests keep their files in the temporary folder, and commands in the lab start there.
        self._variables["LAB_BIND"] = " ".join(map(str, (*NODETIDE_FOLDERS, tempfile.gettempdir())))
        self._variables["LAB_CONF"] = f"PrologFlags=Contain\n{conf}"
        self._variables |= {"LAB_ACCOUNTING": "yes" if accounting else "no", "LAB_SHARDS": str(shards or "")}
        self._controller_port = self.port + 2
        self._rest_port = self.port + 7
        self.conf_path = self.directory / "etc" / "slurm.conf"
        self.database_url = f"mysql://reader:reader@127.0.0.1:{self.port}/slurm_acct_db"
        self.rest_url = f"http://127.0.0.1:{self._rest_port}"

    def start(self):
        super().start()
        wait_until(lambda: is_listening(self._rest_port), what="slurmrestd")
        self.release = tuple(map(int, self.run("sinfo", "--version").stdout.split()[1].split(".")[:2]))

    def token(self, user="root", lifespan=3600):
        """A JWT for the header X-SLURM-USER-TOKEN."""
        output = self.run("scontrol", "token", f"username={user}", f"lifespan={lifespan}").stdout
        return output.strip().removeprefix("SLURM_JWT=")

    def sbatch(self, script, *options, user="alice"):
        """Submit shell commands as a job and return its id: `sbatch("sleep 60", "-N2", user="bob")`."""
        text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        return self.run("sbatch", "--parsable", *options, user=user, input=text).stdout.strip()

    def state(self, job_id):
        """A job's state, or "" once the controller has forgotten it."""
        return self.run("squeue", "-h", "--states=all", "-o", "%T", "-j", job_id, check=False).stdout.strip()

    def wait_for_state(self, job_id, *states, timeout=120):
        wait_until(lambda: self.state(job_id) in states, timeout, f"job {job_id} to be {' or '.join(states)}")

    def cancel_all(self):
        """Cancel every job and wait until the queue is empty."""

        def queue_is_empty():
            job_ids = set(self.run("squeue", "-h", "-o", "%F").stdout.split())
            if job_ids:
                self.run("scancel", *job_ids, check=False)  # a job may end by itself first
            return not job_ids

        wait_until(queue_is_empty, 120, "the queue to empty")

    def stop_controller(self):
        self.run("scontrol", "shutdown", "slurmctld")
        wait_until(lambda: not is_listening(self._controller_port), what="slurmctld to stop")

    def start_controller(self):
        self._control("controller")

    @contextmanager
    def configured(self, **settings):
        """Change slurm.conf for the length of a `with` block: `configured(Epilog="/path")`."""
        original = self.conf_path.read_text()
        kept = [line for line in original.splitlines() if line.partition("=")[0] not in settings]
        added = [f"{key}={value}" for key, value in settings.items()]
        try:
            self._reconfigure("\n".join([*added, *kept, ""]))
            yield
        finally:
            self._reconfigure(original)

    def _reconfigure(self, text):
        self.conf_path.write_text(text)
        self.run("scontrol", "reconfigure")
