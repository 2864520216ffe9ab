"""Asking the poller inside the lab, and watching the commands that it runs there."""

import json
import sys
import uuid
from pathlib import Path


def ask(lab, *uid, poll=None, env=(), **slurm):
    settings = json.dumps({"slurm": slurm, "poll": poll or {}})
    return json.loads(
        lab.run("env", *env, sys.executable, str(Path(__file__).with_name("ask.py")), settings, *uid).stdout
    )


class Watched:
    """Stand-ins that note each call and run Slurm's own command. `after` gives shell text to put after one."""

    def __init__(self, lab, **after):
        name = f"watched-{uuid.uuid4().hex}"
        self.folder = lab.directory / name
        self.path = f"{lab.inside / name}:/usr/bin:/bin"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        (self.folder / "calls").touch()
        (self.folder / "calls").chmod(0o666)
        for program in ("sinfo", "squeue", "sdiag", "sshare", "scontrol", "sacct", "sacctmgr"):
            lines = ["#!/bin/sh", f"cd {lab.inside / name}", f'echo "$(id -un) {program}" >>calls']
            (self.folder / program).write_text("\n".join([*lines, f'/usr/bin/{program} "$@" {after.get(program, "")}']))
            (self.folder / program).chmod(0o755)

    def calls(self, user="root"):
        noted = (line.split() for line in (self.folder / "calls").read_text().splitlines())
        return [program for caller, program in noted if caller == user]
