"""Works out a job's id and owner from what the node alone can see."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nodetide_agent.node.background import GuardedReads
from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs.discovery import JobCgroup
from nodetide_agent.node.jobs.gridengine import ExecdSpool
from nodetide_agent.node.jobs.htcondor import STARTER, starter_key
from nodetide_agent.node.jobs.processes import parse_status, read_stat, wall_clock_ms

Pids = Mapping[int, str]
"""Each process of a job, with its cgroup."""

STEPD_TITLE = re.compile(rb"slurmstepd: \[(\d{1,20})\.")
_MOST_PROCESSES_ASKED = 64


class Identity(NamedTuple):
    id: str
    """The job's id or, for HTCondor, the key that stands for it."""
    lasts_while: str | None = None
    """A file that goes with the job, where the cgroup may be handed on to another."""
    started_ms: int | None = None
    """When the job started, where its cgroup may be older."""


class IdSources(NamedTuple):
    """Where to look, apart from a cgroup's path."""

    root: str
    gridengine: ExecdSpool
    guarded_reads: GuardedReads

    def memory_of(self, pid: int, name: str) -> bytes:
        """Return a process's `cmdline` or `environ`, neither of which is ever published.

        They lie in its memory, which a page fault on a hung file system keeps locked. Then this raises NoAnswer.
        """
        return self.guarded_reads.run(read_if_possible, f"{self.root}/proc/{pid}/{name}")


def indexed(number: str, index: str | None) -> str:
    return number if index is None else f"{number}[{index}]"


def variable(id_sources: IdSources, pids: Iterable[int], name: bytes) -> bytes | None:
    """Return a variable of the first process that shows it. Users can set these, so they are asked last."""
    for pid in sorted(pids)[:_MOST_PROCESSES_ASKED]:
        if found := re.search(rb"(?:^|\0)%b=([^\0]+)" % name, id_sources.memory_of(pid, "environ")):
            return found[1]
    return None


def _slurm(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity | None:
    if "id" in cgroup.parts:
        return Identity(cgroup.parts["id"])
    # The folder is named by a SLUID, which does not hold the id. Users' processes never enter `slurm`.
    for pid, folder in pids.items():
        if folder.endswith("/slurm") and (title := STEPD_TITLE.match(id_sources.memory_of(pid, "cmdline"))):
            return Identity(title[1].decode())
    number = variable(id_sources, pids, b"SLURM_JOB_ID")
    return Identity(number[:20].decode()) if number and number.isdigit() else None


def _pbs(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity:
    ordinal = int(cgroup.parts.get("ordinal", 0))
    return Identity(indexed(cgroup.parts["id"], str(ordinal - 1) if ordinal > 1 else cgroup.parts.get("index")))


def _gridengine(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity:
    number = cgroup.parts["id"]
    if "task" in cgroup.parts:
        return Identity(id_sources.gridengine.job_id(number, cgroup.parts["task"]))
    return Identity(f"{number}.{cgroup.parts['index']}" if "index" in cgroup.parts else number)


def lsf_index(id_sources: IdSources, pids: Iterable[int]) -> str | None:
    index = variable(id_sources, pids, b"LSB_JOBINDEX")
    return index[:20].decode() if index and index.isdigit() and int(index[:20]) else None


def _lsf(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity | None:
    if "index" in cgroup.parts:
        return Identity(indexed(cgroup.parts["id"], cgroup.parts["index"]))
    return Identity(indexed(cgroup.parts["id"], lsf_index(id_sources, pids)))


def _htcondor(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity | None:
    """A starter runs one job, and is the parent of its first process. It stays outside the job's cgroup."""
    for pid in sorted(pids):
        stat = read_stat(id_sources.root, pid)
        parent = read_stat(id_sources.root, stat.parent) if stat and stat.parent not in pids else None
        if stat and parent and parent.name == STARTER:
            key = starter_key(stat.parent, parent.start_ticks)
            return Identity(
                key, f"{id_sources.root}/proc/{stat.parent}", wall_clock_ms(id_sources.root, parent.start_ticks)
            )
    return None


def _kubernetes(cgroup: JobCgroup, pids: Pids, id_sources: IdSources) -> Identity:
    return Identity(cgroup.parts["id"].replace("_", "-"))


IDENTIFY: dict[str, Callable[[JobCgroup, Pids, IdSources], Identity | None]] = {
    "slurm": _slurm,
    "pbs": _pbs,
    "gridengine": _gridengine,
    "lsf": _lsf,
    "htcondor": _htcondor,
    "kubernetes": _kubernetes,
}


def find_owner(root: str, pids: Pids) -> int | None:
    """Return the first user other than root. Root owns a job only if its own work runs as root."""
    owner = None
    for pid, folder in pids.items():
        if folder.endswith("/slurm"):
            continue
        status = read_if_possible(f"{root}/proc/{pid}/status")
        uid = parse_status(status).uid
        if uid:
            return uid
        if uid == 0 and "/step_extern" not in folder and not status.startswith(b"Name:\tslurm"):
            owner = 0
    return owner
