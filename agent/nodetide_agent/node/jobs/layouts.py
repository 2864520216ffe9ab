"""Where each scheduler puts a job's cgroup."""

import re
from functools import lru_cache
from typing import NamedTuple


class Layout(NamedTuple):
    scheduler: str
    folders: tuple[re.Pattern[str], ...]
    """A pattern for each folder from a hierarchy's top down to the job's."""
    own_depth: int
    """How many of those folders must exist to show that the scheduler is here."""


def _layout(scheduler: str, path: str, own_depth: int) -> Layout:
    return Layout(scheduler, tuple(map(re.compile, path.split("/"))), own_depth)


_SLURM_SCOPE = r"(?:(?P<node>.+)_)?slurmstepd\.scope/job_(?P<id>\d+)|s[0-9A-HJKMNP-TV-Z]{13}"
_SITE_SLICE = r"(?!(?:system|user|machine|kubepods)\.).+\.slice"
_PBS_JOB = r"(?P<id>\d+)(?:[\[-](?P<index>\d+)\]?)?(?!.*\.orphan$)(?:\..+)?"
_CONDOR_SLOT = r".*slot\d.*"
_POD = r"pod(?P<id>[0-9a-f_-]{32,36})"

LAYOUTS = (
    _layout("slurm", r"slurm(?:_(?P<node>.+))?/uid_(?P<uid>\d+)/job_(?P<id>\d+)", 1),
    _layout("slurm", rf"system\.slice|{_SITE_SLICE}/{_SLURM_SCOPE}", 2),
    _layout("slurm", rf"{_SITE_SLICE}/.+\.slice/{_SLURM_SCOPE}", 3),
    _layout("pbs", rf".+\.service/jobid/{_PBS_JOB}", 2),
    _layout("pbs", r"pbs.*\.service/jobs/(?P<id>\d+)(?:\.(?P<ordinal>\d+))?", 2),
    _layout("pbs", r"pbs.*\.slice/pbs\w*-(?P<id>\d+)(?:\\x5b(?P<index>\d+)\\x5d)?(?!.*\.orphan)\..*slice", 1),
    _layout("pbs", rf"torque/{_PBS_JOB}", 1),
    _layout(
        "gridengine",
        rf"{_SITE_SLICE}/.+-jobs\.slice/[^.]+?(?:\.|-jobs-)(?P<id>\d+)(?:\.(?P<index>\d+))?\.(?:scope|slice)",
        2,
    ),
    _layout("gridengine", r"[AUS]GE|[aus]ge/(?P<id>\d+)\.(?P<task>\d+)", 1),
    _layout("lsf", r"lsf/[^.].*/job\.(?P<id>\d+)(?:\[(?P<index>\d+)\])?(?:\.\d+)*", 1),
    _layout("htcondor", rf"htcondor(?:\.slice)?/{_CONDOR_SLOT}", 1),
    _layout("htcondor", rf"system\.slice/htcondor(?:\.slice)?/{_CONDOR_SLOT}", 2),
    _layout("htcondor", rf"system\.slice/condor\.service/htcondor(?:\.slice)?/{_CONDOR_SLOT}", 3),
    _layout("kubernetes", rf"kubepods/{_POD}", 1),
    _layout("kubernetes", rf"kubepods/burstable|besteffort/{_POD}", 1),
    _layout("kubernetes", rf"kubepods\.slice/kubepods-{_POD}\.slice", 1),
    _layout("kubernetes", rf"kubepods\.slice/kubepods-(?:burstable|besteffort)\.slice/kubepods-\w+-{_POD}\.slice", 1),
)


@lru_cache(maxsize=256)  # most processes share their cgroups with others
def job_paths(proc_cgroup: bytes) -> frozenset[str]:
    """Return the job cgroups that a process is in, given its /proc/PID/cgroup."""
    found = set()
    for path in {line.split(":", 2)[-1] for line in proc_cgroup.decode(errors="surrogateescape").splitlines()}:
        names = path.split("/")
        for layout in LAYOUTS:
            depth = len(layout.folders)
            # In a container, the top of the hierarchy that is mounted need not be the top of this path.
            for start in range(1, len(names) - depth + 1):
                if all(map(re.Pattern.fullmatch, layout.folders, names[start:])):
                    found.add("/".join(names[start : start + depth]))
    return frozenset(found)
