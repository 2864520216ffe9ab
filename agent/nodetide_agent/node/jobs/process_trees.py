"""Groups processes into jobs where there is no cgroup: by the daemon that started them, or by session."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from nodetide_agent.node.background import NoAnswer
from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs.gridengine import ActiveJob
from nodetide_agent.node.jobs.htcondor import STARTER, starter_key
from nodetide_agent.node.jobs.identity import STEPD_TITLE, IdSources, indexed, lsf_index, variable
from nodetide_agent.node.jobs.processes import Process, ProcessTable

DAEMONS = {
    b"slurmd": "slurm",
    b"slurmstepd": "slurm",
    b"pbs_mom": "pbs",
    b"sge_execd": "gridengine",
    b"sbatchd": "lsf",
    b"condor_startd": "htcondor",
    STARTER: "htcondor",
    b"kubelet": "kubernetes",
}
"""Programs that make a machine a compute node."""

_PBS_ID = re.compile(rb"(\d{1,20})(?:[\[-](\d{1,20})\]?)?(?:\.|$)")
_PBS_SCRIPT = re.compile(rb"/mom_priv/jobs/([^/\0]+)\.SC(?:\0|$)")
_LSF_JOB_FILE = re.compile(rb"/\d{9,}\.(\d{1,20})(?:\.(\d{1,20}))?(?:\0|$)")
_NO_JOB = ""

ProcessTree = Sequence[Process]
"""A child of a daemon, followed by its descendants."""


def _id_of(number_and_index: re.Match[bytes] | None) -> str | None:
    if number_and_index is None:
        return None
    number, index = number_and_index.groups()
    return indexed(number.decode(), index.decode() if index else None)


def _slurm(daemon: Process, family: ProcessTree, id_sources: IdSources) -> str | None:
    title = STEPD_TITLE.match(id_sources.memory_of(daemon.pid, "cmdline"))
    return title[1].decode() if title else None


def _pbs(daemon: Process, family: ProcessTree, id_sources: IdSources) -> str | None:
    command_lines = (id_sources.memory_of(process.pid, "cmdline") for process in family[:8])
    scripts = (script[1] for script in map(_PBS_SCRIPT.search, command_lines) if script)
    full_id = variable(id_sources, [family[0].pid], b"PBS_JOBID") or next(scripts, b"")
    return _id_of(_PBS_ID.match(full_id))


def _lsf(daemon: Process, family: ProcessTree, id_sources: IdSources) -> str | None:
    pids = [process.pid for process in family[:2]]
    if (number := variable(id_sources, pids, b"LSB_JOBID")) and number.isdigit():
        return indexed(number[:20].decode(), lsf_index(id_sources, pids))
    return _id_of(_LSF_JOB_FILE.search(id_sources.memory_of(family[0].pid, "cmdline")))


def _htcondor(daemon: Process, family: ProcessTree, id_sources: IdSources) -> str | None:
    # As HTCondor starts, it runs a starter to find out what the node can do. That one's children are only probes.
    if b"\0-classad\0" in id_sources.memory_of(daemon.pid, "cmdline"):
        return _NO_JOB
    return starter_key(daemon.pid, daemon.stat.start_ticks)


LAUNCHERS: dict[bytes, Callable[[Process, ProcessTree, IdSources], str | None]] = {
    b"slurmstepd": _slurm,
    b"pbs_mom": _pbs,
    b"sbatchd": _lsf,
    STARTER: _htcondor,
}
"""Programs whose children are jobs, with the way to find such a job's id."""


def is_daemon(process: Process, first_user_uid: int) -> bool:
    """Anyone can give a program a daemon's name, but not a system account."""
    if process.stat.name not in DAEMONS or process.stat.is_zombie:
        return False
    return process.status.uid is not None and process.status.uid < max(first_user_uid, 1) and _is_on_this_host(process)


def _is_on_this_host(process: Process) -> bool:
    """A daemon in a container with a host name of its own belongs to another node."""
    proc = os.path.dirname(process.folder)
    namespaces = []
    for folder in (process.folder, f"{proc}/self", f"{proc}/1"):
        try:
            namespaces.append(os.readlink(f"{folder}/ns/uts"))
        except OSError:
            if not namespaces:
                # Only root may look. Anyone can see that it is outside the cgroups of the agent's own container.
                return proc != "/proc" or b":/.." not in read_if_possible(f"{process.folder}/cgroup")
    return namespaces[0] in namespaces[1:]


def _families(table: ProcessTable, daemons: Sequence[Process]) -> list[tuple[Process, ProcessTree]]:
    children: defaultdict[int, list[Process]] = defaultdict(list)
    for process in table.processes.values():
        children[process.stat.parent].append(process)
    families: list[tuple[Process, ProcessTree]] = []
    for daemon in daemons:
        # A starter forks to transfer files, and the plug-ins that the fork runs work for the starter's job.
        parent = table.processes.get(daemon.stat.parent)
        launcher = parent if parent and parent.stat.name == daemon.stat.name == STARTER else daemon
        for child in children.pop(daemon.pid, ()):
            if child not in daemons:
                family = [child]
                for member in family:
                    family += children.pop(member.pid, ())
                families.append((launcher, family))
    return families


def mark_launched_jobs(
    table: ProcessTable, daemons: Sequence[Process], id_sources: IdSources
) -> tuple[set[str], str | None]:
    """Set `job` on what the daemons have started. Return the ids, and a fault if a user's job has none."""
    ids, fault = set(), None
    for daemon, family in _families(table, daemons) if daemons else ():
        try:
            job_id = family[0].job or LAUNCHERS[daemon.stat.name](daemon, family, id_sources)
        except NoAnswer as error:
            fault = f"cannot find the id of a job: {error}"
            continue
        if job_id:
            ids.add(job_id)
            for process in family:
                process.job = job_id
        elif job_id != _NO_JOB and family[0].status.uid:
            fault = f"cannot find the id of a job that {daemon.stat.name.decode()} started: that may need root"
    return ids, fault


def mark_gridengine_jobs(table: ProcessTable, active: Sequence[ActiveJob]) -> set[str]:
    """Set `job` on the processes of Grid Engine's jobs, and return the ids."""
    by_group = {job.group: job.id for job in active if job.group != b"0"}
    by_shepherd = {job.shepherd: job.id for job in active}
    for process in table.processes.values() if active else ():
        if process.job is None and process.stat.name != b"sge_shepherd":
            marked = next((by_group[group] for group in process.status.groups if group in by_group), None)
            process.job = marked or by_shepherd.get(process.stat.parent)
    return {job.id for job in active}


def settle_marks(table: ProcessTable, active: Collection[str]) -> None:
    """Give a job the descendants and sessions of its processes, and take from it those that outlive it."""
    for process in table.processes.values():
        if process.job not in active:
            process.job = None
    for process in table.processes.values() if active else ():
        if process.job is None:
            leader = table.processes.get(process.stat.session, process)
            process.job = next((parent.job for parent in table.ancestors(process) if parent.job), leader.job)
