"""Record what a real Slurm answers the poller, and play it back where that release cannot be installed.

`TEST_SLURM=sid python -m tests.slurm.recording` runs the workload in a lab and writes recordings/RELEASE.json.gz.
The tables are kept by column name, so a recording outlives a change in the columns that the poller asks for.
"""

import gzip
import json
import time
from pathlib import Path

import httpx
import msgspec

from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.errors import NotProvided
from nodetide_agent.poller.schedulers.slurm import sacct, sinfo, squeue
from nodetide_agent.poller.schedulers.slurm.rest_client import RestClient
from nodetide_schemas.settings import Settings
from tests.services.processes import open_directory
from tests.services.slurm import SlurmLab
from tests.slurm import workload
from tests.slurm.comparing import expected_metrics

RECORDINGS = Path(__file__).with_name("recordings")
_CELL, _ROW = "<cell>", "<row>"
_ENVIRONMENT = ("env", "SLURM_TIME_FORMAT=%s", "SLURM_BITSTR_LEN=0", "TZ=UTC")
_PLAIN_COMMANDS = (
    "sdiag",
    "sshare -nP -o Account,User,FairShare",
    "scontrol --all --local -d show job",
    "scontrol --all --local -o show node",
    "scontrol show config",
    "sacct --helpformat",
    "sacctmgr show config",
)


def _record(lab):
    def output(*command):
        return lab.run(*_ENVIRONMENT, *command, node="head").stdout

    def table(command, columns):
        printed = output(*command.split(), "-h", "-O", f":{_CELL},".join(columns) + f":{_ROW}")
        return [dict(zip(columns, row.split(_CELL), strict=True)) for row in printed.split(f"{_ROW}\n")[:-1]]

    ids = workload.start(lab)
    login = {"X-SLURM-USER-NAME": "root", "X-SLURM-USER-TOKEN": lab.token()}
    with httpx.Client(base_url=lab.rest_url, headers=login, trust_env=False) as client:
        versions = (f"v0.0.{number}" for number in range(60, 36, -1))
        version = next(version for version in versions if client.get(f"/slurm/{version}/ping").is_success)
        answers = {
            route: client.get(f"/slurm/{version}/{route}")
            for route in ("nodes", "partitions", "jobs", "diag", "shares", "conf")
        }
    recorded = {
        "ids": ids,
        "metrics": [[*key, value] for key, value in expected_metrics(lab).items()],
        "sinfo": table("sinfo --all --local -N", sinfo.COLUMNS),
        "squeue": table("squeue --all --local --states=all", squeue.COLUMNS),
        "commands": {command: output(*command.split()) for command in _PLAIN_COMMANDS},
        "rest": {route: answer.text for route, answer in answers.items() if answer.is_success},
        "time": int(time.time()),
    }
    workload.finish(lab)
    offered = recorded["commands"]["sacct --helpformat"].split()
    columns = [column for column in (*sacct.COLUMNS, *sacct.NEWER_COLUMNS) if column in offered]
    # Without states, sacct leaves out the jobs that never became eligible.
    ended = ("-Snow-1hours", "-Enow+1hours", "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO")
    printed = output("sacct", "-aDnp", "--noconvert", *ended, f"--delimiter={_CELL}", f"-o{','.join(columns)}")
    cells = printed.split(_CELL)[:-1]
    rows = (cells[first : first + len(columns)] for first in range(0, len(cells), len(columns)))
    recorded["sacct"] = [dict(zip(columns, [row[0].lstrip("\n"), *row[1:]], strict=True)) for row in rows]
    return recorded


class Playback:
    """Answers the poller from a recording. A test may change `.recorded` between polls."""

    def __init__(self, release, monkeypatch):
        self.recorded = json.loads(gzip.decompress((RECORDINGS / f"{release}.json.gz").read_bytes()))
        monkeypatch.setattr(Commands, "stream", lambda _, argv, *more, **options: iter([self._answer(argv).encode()]))
        monkeypatch.setattr(RestClient, "get", lambda _, route, optional=False: iter([self._rest(route).encode()]))
        monkeypatch.setattr("os.geteuid", lambda: 0)  # who recorded it

    def poller(self, rest=False, **poll):
        slurm = {"rest_url": "http://127.0.0.1:1", "token": "recorded"} if rest else {}
        return Poller(msgspec.convert({"poll": {"scheduler": "slurm", **poll}, "slurm": slurm}, Settings))

    def _rest(self, route):
        if route not in self.recorded["rest"]:
            raise NotProvided(route)
        return self.recorded["rest"][route]

    def _answer(self, argv):
        if (command := " ".join(argv)) in self.recorded["commands"]:
            return self.recorded["commands"][command]
        if argv[0] == "sacct":
            options = dict(word.partition("=")[::2] for word in argv)
            if "--jobs" in options:
                return "\n".join({row["JobIDRaw"] for row in self.recorded["sacct"]} & {*options["--jobs"].split(",")})
            marks = dict.fromkeys(options["--format"].split(","), options["--delimiter"])
        else:
            marks = dict(column.split(":") for column in argv[-1].split(","))
        rows = [{column: column for column in marks}, *self.recorded[argv[0]]]
        return "".join("".join(row.get(column, "") + mark for column, mark in marks.items()) + "\n" for row in rows)


if __name__ == "__main__":
    with open_directory("slurm") as directory, SlurmLab(directory) as started:
        RECORDINGS.mkdir(exist_ok=True)
        path = RECORDINGS / "{}.{:02}.json.gz".format(*started.release)
        path.write_bytes(gzip.compress(json.dumps(_record(started), indent=1).encode(), mtime=0))
