"""Works out a job's id and owner from what the node alone can see."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nodetide_agent.jobs.discovery import JobCgroup
from nodetide_agent.jobs.gridengine import Spool
from nodetide_agent.jobs.processes import parse_status
from nodetide_agent.node.background import Errands
from nodetide_agent.node.files import list_folder, number_after, read_if_possible
from nodetide_schemas.record import clean_text

Pids = Mapping[int, str]
"""Each process of a job, with its cgroup."""

STEPD_TITLE = re.compile(rb"slurmstepd: \[(\d{1,20})\.")
_AD_NUMBER = re.compile(rb"^(ClusterId|ProcId) *= *(\d{1,20})\s*$", re.MULTILINE)
_MOST_PROCESSES_ASKED = 64


class Identity(NamedTuple):
    id: str
    name: str | None = None
    lasts_while: str | None = None
    """A file that goes with the job, where the cgroup may be handed on to another."""


class Clues(NamedTuple):
    """Where to look, apart from a cgroup's path."""

    root: str
    gridengine: Spool
    htcondor_execute: str
    errands: Errands

    def memory_of(self, pid: int, name: str) -> bytes:
        """Return a process's `cmdline` or `environ`, neither of which is ever published.

        They lie in its memory, which a page fault on a hung file system keeps locked. Then this raises NoAnswer.
        """
        return self.errands.run(read_if_possible, f"{self.root}/proc/{pid}/{name}")


def indexed(number: str, index: str | None) -> str:
    return number if index is None else f"{number}[{index}]"


def variable(clues: Clues, pids: Iterable[int], name: bytes) -> bytes | None:
    """Return a variable of the first process that shows it. Users can set these, so they are asked last."""
    for pid in sorted(pids)[:_MOST_PROCESSES_ASKED]:
        if found := re.search(rb"(?:^|\0)%b=([^\0]+)" % name, clues.memory_of(pid, "environ")):
            return found[1]
    return None


def _slurm(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity | None:
    if "id" in cgroup.parts:
        return Identity(cgroup.parts["id"])
    # The folder is named by a SLUID, which does not hold the id. Users' processes never enter `slurm`.
    for pid, folder in pids.items():
        if folder.endswith("/slurm") and (title := STEPD_TITLE.match(clues.memory_of(pid, "cmdline"))):
            return Identity(title[1].decode())
    number = variable(clues, pids, b"SLURM_JOB_ID")
    return Identity(number[:20].decode()) if number and number.isdigit() else None


def _pbs(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity:
    ordinal = int(cgroup.parts.get("ordinal", 0))
    return Identity(indexed(cgroup.parts["id"], str(ordinal - 1) if ordinal > 1 else cgroup.parts.get("index")))


def _gridengine(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity:
    number = cgroup.parts["id"]
    if "task" in cgroup.parts:
        return Identity(clues.gridengine.job_id(number, cgroup.parts["task"]))
    return Identity(f"{number}.{cgroup.parts['index']}" if "index" in cgroup.parts else number)


def lsf_index(clues: Clues, pids: Iterable[int]) -> str | None:
    index = variable(clues, pids, b"LSB_JOBINDEX")
    return index[:20].decode() if index and index.isdigit() and int(index[:20]) else None


def _lsf(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity | None:
    if "index" in cgroup.parts:
        return Identity(indexed(cgroup.parts["id"], cgroup.parts["index"]))
    return Identity(indexed(cgroup.parts["id"], lsf_index(clues, pids)))


def read_job_ad(path: str) -> Identity | None:
    # The job's owner can replace this file, and opening a pipe would never return.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            ad = dict(_AD_NUMBER.findall(os.read(descriptor, 1 << 20)))
        finally:
            os.close(descriptor)
    except OSError:
        return None
    if len(ad) < 2:
        return None
    return Identity(f"{int(ad[b'ClusterId'])}.{int(ad[b'ProcId'])}", lasts_while=path)


def htcondor_job(starters: Iterable[int], pids: Iterable[int], clues: Clues) -> Identity | None:
    """A job's scratch folder is named after its starter, which is the parent of its first process."""
    for starter in starters:
        scratch = f"{clues.root}{clues.htcondor_execute}/dir_{starter}"
        for folder in (scratch, f"{scratch}/scratch", f"{scratch}/htcondor"):
            if identity := read_job_ad(f"{folder}/.job.ad"):
                return identity
    path = variable(clues, pids, b"_CONDOR_JOB_AD")
    if not path or not path.endswith(b"/.job.ad"):
        return None
    return clues.errands.run(read_job_ad, clues.root + os.fsdecode(path))


def _htcondor(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity | None:
    statuses = (read_if_possible(f"{clues.root}/proc/{pid}/status") for pid in sorted(pids)[:_MOST_PROCESSES_ASKED])
    parents = {number_after(status, b"PPid:") for status in statuses}
    return htcondor_job(sorted(parent for parent in parents if parent and parent not in pids), pids, clues)


def _kubernetes(cgroup: JobCgroup, pids: Pids, clues: Clues) -> Identity:
    uid = cgroup.parts["id"].replace("_", "-")
    for folder in list_folder(f"{clues.root}/var/log/pods"):
        if folder.endswith(f"_{uid}"):
            return Identity(uid, clean_text(folder.rpartition("_")[0].replace("_", "/", 1)))
    return Identity(uid)


IDENTIFY: dict[str, Callable[[JobCgroup, Pids, Clues], Identity | None]] = {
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
