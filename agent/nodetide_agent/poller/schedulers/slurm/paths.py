"""A job's working folder and output file."""

import posixpath
import re
from sys import intern

from nodetide_agent.poller.schedulers.slurm.values import ABSENT
from nodetide_schemas.scheduler import Job

_PLACEHOLDER = re.compile(r"%(\d{0,2})([%Aajux])")
_WIDEST_NUMBER = 10


def set_paths(job: Job, work_dir: str | None, output: str | None) -> None:
    """`output` may be relative, and have the placeholders of `sbatch --output`. Call this once `job` has its ids."""
    if not (job.start and work_dir):
        return
    job.work_dir = intern(work_dir)
    if output and output not in ABSENT:
        job.output_file = posixpath.join(work_dir, _filled_in(output, job) if "%" in output else output)


def default_output(job: Job) -> str:
    """Return what a batch job that names no file writes to."""
    return "slurm-%A_%a.out" if job.array_id else "slurm-%j.out"


def _filled_in(pattern: str, job: Job) -> str:
    """A placeholder whose value is not known here, such as that of the node, stays as it is."""
    if "\\" in pattern:  # which tells Slurm to fill in nothing
        return pattern.replace("\\", "")
    numbers = {"j": job.id, "A": job.array_id or job.id, "a": None if job.array_task is None else str(job.array_task)}
    texts = {"%": "%", "u": job.user, "x": job.name}

    def value(match: re.Match[str]) -> str:
        if number := numbers.get(match[2]):
            return number.zfill(min(int(match[1] or 0), _WIDEST_NUMBER))
        return texts.get(match[2]) or match[0]

    return _PLACEHOLDER.sub(value, pattern)
