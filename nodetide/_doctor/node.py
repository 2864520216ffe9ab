"""Whether an agent could do its work here."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from nodetide._doctor.check import Check
from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs.discovery import V2, Discovery
from nodetide_agent.node.run import node_name, spool_folder
from nodetide_agent.node.single_sample import sample_once
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import SOURCE_OK, Sample
from nodetide_schemas.settings import Settings

_MOUNT_THE_HOST = "In a container, mount the host's /proc and /sys under one folder, and name it in node.root."
_PRIVILEGES = "docs/agent.md says what each source needs; node.skip turns an optional one off."
_HIDES_PROCESSES = re.compile(r"^\S+ /proc proc \S*hidepid=(?!0|off)", re.MULTILINE)


def check_node(settings: Settings) -> Iterator[Check]:
    try:
        sample = sample_once(settings)
    except NodetideError as error:
        yield Check("node", "failed", str(error), _MOUNT_THE_HOST)
        return
    if sample.mem_total is None:
        yield Check("node", "failed", f"{settings.node.root} has no readable proc/meminfo", _MOUNT_THE_HOST)
        return
    yield Check("node", "ok", f"{sample.node} has {sample.cpus} CPUs and {sample.mem_total / 2**30:.0f} GiB")
    yield _check_jobs(settings, sample)
    yield from _check_permissions(sample)


def _check_jobs(settings: Settings, sample: Sample) -> Check:
    root = settings.node.root.rstrip("/")
    discovery = Discovery(root, node_name(settings), only_own_node=False)
    discovery.scan()
    if (fault := (sample.sources or {}).get("jobs", SOURCE_OK)) != SOURCE_OK:
        fix = "Let the agent's user read the jobs' cgroups and their processes in /proc (docs/agent.md)."
        return Check("jobs", "failed", fault, fix)
    count = len(sample.jobs or ()) + sum(use.unnamed_jobs for use in sample.strays or ())
    if discovery.schedulers:
        layout = (
            f"{' and '.join(sorted(discovery.schedulers))} cgroups ({'v2' if set(discovery.mounts) == {V2} else 'v1'})"
        )
        unmeasured = [job.id for job in sample.jobs or () if job.cpu_s is None or job.mem is None]
        if unmeasured:
            fix = "Turn on the scheduler's cpu and memory cgroups; for Slurm, JobAcctGatherType=jobacct_gather/cgroup."
            return Check("jobs", "warning", f"job {unmeasured[0]} has no CPU time or no memory in its {layout}", fix)
        return Check("jobs", "ok", f"{count} in {layout}")
    if sample.jobs is None:
        return Check("jobs", "failed", f"{root}/proc shows no process, and there is no job cgroup", _MOUNT_THE_HOST)
    if sample.strays is None:
        return Check("jobs", "ok", f"no scheduler runs jobs here, so its {count} process sessions count as jobs")
    if count:
        return Check("jobs", "ok", f"{count} by their process trees, as the scheduler keeps no cgroups here")
    fix = "If jobs are running, turn on the scheduler's cgroups; for Slurm, ProctrackType=proctrack/cgroup."
    return Check("jobs", "warning", f"this is a compute node, but {root}/sys/fs/cgroup has no job's cgroup", fix)


def _check_permissions(sample: Sample) -> Iterator[Check]:
    failed = {name: why for name, why in (sample.sources or {}).items() if why != SOURCE_OK and name != "jobs"}
    for name, why in failed.items():
        yield Check("permissions", "warning", f"cannot read {name}: {why}", _PRIVILEGES)
    if _HIDES_PROCESSES.search(os.fsdecode(read_if_possible("/proc/mounts"))) and not os.access(
        "/proc/1/stat", os.R_OK
    ):
        fix = "Add the agent's user to the group in /proc's gid= mount option."
        yield Check(
            "permissions", "warning", "/proc is mounted with hidepid, so other users' processes are hidden", fix
        )
    elif not failed:
        yield Check("permissions", "ok", f"all {len(sample.sources or ())} sources can be read")


def check_spool(settings: Settings) -> Iterator[Check]:
    folder = Path(spool_folder(settings)).absolute()
    if not settings.agent.spool_mib:
        yield Check("spool", "skipped", "agent.spool_mib is 0, so samples wait only in memory")
        return
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    fix = "Give the agent a folder that it can write, with --spool or agent.spool."
    if not existing.is_dir():
        yield Check("spool", "failed", f"{folder} cannot be used, as {existing} is not a folder", fix)
    elif not os.access(existing, os.W_OK | os.X_OK):
        yield Check("spool", "failed", f"{existing} is read-only for this user, so a crash would lose samples", fix)
    elif (free := shutil.disk_usage(existing).free / 2**20) < settings.agent.spool_mib:
        found = f"{folder} has {free:.0f} MiB free, and may need {settings.agent.spool_mib:g}"
        yield Check("spool", "warning" if free else "failed", found, "Free some space, or move the spool.")
    else:
        yield Check("spool", "ok", f"{folder} can be written")
