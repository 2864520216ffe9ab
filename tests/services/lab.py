"""What the Slurm and Grid Engine labs share: each is a shell script with `up`, `run` and `down`."""

import os
from pathlib import Path

from tests.services.processes import NoCgroupV1, Service, Unavailable, find_program, free_port, run_checked

UIDS = {"alice": 61001, "bob": 61002, "carol": 61003}


class Lab(Service):
    """`directory` holds all the lab's state. Processes inside the lab see it at `inside`."""

    script: Path
    inside: Path
    programs: tuple[tuple[str, str], ...]  # each program that the script needs, and its Debian package
    port_count: int

    def __init__(self, directory):
        self.directory = Path(directory).absolute()
        self.port = free_port(self.port_count)
        self._variables = {"LAB_PORT": str(self.port)}
        self._started = False

    def _check_machine(self):
        if os.geteuid() != 0:
            raise Unavailable(f"{self.script.name} needs root")
        if not Path("/sys/fs/cgroup/freezer").is_dir():
            raise NoCgroupV1(f"{self.script.name} needs cgroup v1: boot with systemd.unified_cgroup_hierarchy=0")
        for program, package in self.programs:
            find_program(program, package)
        if run_checked(["unshare", "--mount", "true"], check=False).returncode != 0:
            raise Unavailable(f"{self.script.name} needs to make namespaces: run the container privileged")

    def _control(self, action):
        run_checked([self.script, action, self.directory], env=os.environ | self._variables, timeout=400)

    def start(self):
        self._check_machine()
        self._started = True
        self._control("up")

    def stop(self):
        if self._started:
            self._control("down")

    def command_prefix(self, node="node1", user=None):
        """Words that make a command run in the lab, as root unless `user` is given.

        The command keeps the prefix's process id, so signals reach it, and the caller must end it.
        A user's command starts in that user's home folder.
        """
        return ["env", f"LAB_NODE={node}", f"LAB_USER={user or ''}", str(self.script), "run", str(self.directory)]

    def run(self, *command, node="node1", user=None, check=True, **options):
        """Run a command in the lab and return its CompletedProcess. It raises on failure unless `check` is off."""
        return run_checked([*self.command_prefix(node, user), *command], check=check, **options)

    def home(self, user):
        """A user's home folder, where jobs start and write their output, as seen from outside the lab."""
        return self.directory / "home" / user
