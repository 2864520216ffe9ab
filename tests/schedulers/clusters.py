"""One small cluster under each scheduler, real where it can run here and played from files where it cannot."""

import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from nodetide_agent.poller.poller import Poller
from nodetide_runtime.settings import load_settings

DATA = Path(__file__).with_name("data")
SECRET = "hunter2"

# By scheduler: its name, its accounting log, and the file that answers each command line (a shell pattern).
_PBS = {"qstat -B -f": "qstat-Bf.txt", "qstat -Q -f": "qstat-Qf.txt"}
PLAYED = {
    "pbs": ("pbs", "20261225", _PBS | {"qstat -f -t -F json": "qstat-f.json", "pbsnodes -av": "pbsnodes.txt"}),
    "torque": ("pbs", "20261225", _PBS | {"qstat -x -t": "qstat-x.xml", "pbsnodes -a": "pbsnodes.txt"}),
    "lsf": (
        "lsf",
        "lsb.acct",
        {f"{name} *-json": f"{name}.json" for name in ("bjobs", "bhosts", "bqueues")}
        | {f"{name} -r -w": f"{name}.txt" for name in ("bmgroup", "bugroup")}
        | {"bqueues -l": "bqueues-l.txt", "lshosts -w": "lshosts.txt", "lsid*": "lsid.txt"},
    ),
    "htcondor": (
        "htcondor",
        None,
        {f"{name} *-json*": f"{name}.json" for name in ("condor_q", "condor_status", "condor_history")}
        | {"condor_q *-af*": "requests.txt", "condor_version*": "condor_version.txt"},
    ),
}
LAB_COMMANDS = {
    "gridengine": ("qstat", "qhost", "qconf"),
    "htcondor": ("condor_q", "condor_status", "condor_history", "condor_version"),
    "slurm": ("sinfo", "squeue", "scontrol", "sdiag", "sshare", "sacct", "sacctmgr"),
}


@dataclass
class Site:
    """A folder of commands that comes first on PATH, and the settings that go with them."""

    folder: Path
    flags: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)

    def install(self, monkeypatch):
        self.folder.mkdir(exist_ok=True)
        monkeypatch.setenv("PATH", f"{self.folder}{os.pathsep}{os.environ['PATH']}")
        return self

    def script(self, name, body):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def answer(self, line, body):
        """Have a command line run `body`. Any line without an answer fails, as with an unknown option."""
        self.answers[line] = body
        name = line.split()[0].rstrip("*")
        cases = (f"{known.replace(' ', '?')}) {does};;" for known, does in self.answers.items())
        self.script(name, f'case "{name} $*" in {" ".join(cases)} *) echo invalid option >&2; exit 2;; esac')

    def play(self, kind):
        scheduler, log, answers = PLAYED[kind]
        self.flags["poll.scheduler"] = scheduler
        for line, file in answers.items():
            self.answer(line, f"cat {shlex.quote(str(DATA / kind / file))}")
        if log:
            copy = Path(shutil.copyfile(DATA / kind / log, self.folder / log))
            os.utime(copy, (1798196580, 1798196580))
            self.flags["schedulers.accounting_log"] = str(self.folder if scheduler == "pbs" else copy)
        return self

    def enter(self, scheduler, lab):
        """Have the scheduler's commands run in a lab."""
        self.flags["poll.scheduler"] = scheduler
        for name in LAB_COMMANDS[scheduler]:
            # The lab's own helpers find these scripts too, when they are already inside it.
            inside = f'[ -z "$LAB_NODE" ] || exec /usr/bin/{name} "$@"'
            self.script(name, f'{inside}\nexec {shlex.join(lab.command_prefix())} /usr/bin/{name} "$@"')
        if scheduler == "gridengine":
            self.flags["schedulers.accounting_log"] = str(lab.accounting_path)
        return self

    def break_commands(self, body):
        for path in self.folder.iterdir():
            if os.access(path, os.X_OK):
                self.script(path.name, body)

    def poller(self):
        return Poller(load_settings(None, {}, self.flags))
