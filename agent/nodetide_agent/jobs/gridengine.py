"""The jobs that Grid Engine's execution daemon lists in its spool."""

import os
import re
from typing import NamedTuple

from nodetide_agent.node.files import list_folder, read_if_possible, read_number

_USUAL_SPOOLS = (
    "/var/spool/gridengine/execd",
    "/var/spool/gridengine/default/spool",
    "/var/spool/gridengine",
    "/var/spool/sge",
    "/opt/sge/default/spool",
)
_TASK_FOLDER = re.compile(r"(\d+)\.(\d+)")


class ActiveJob(NamedTuple):
    id: str
    group: bytes
    """The extra group id that marks each of its processes, even one that has left the tree."""
    shepherd: int | None


def _settings(content: bytes) -> dict[bytes, bytes]:
    """The first of two equal names wins: later lines may be the continuation of a user's value."""
    return {name: value for name, _, value in (line.partition(b"=") for line in reversed(content.splitlines()))}


def read_active_job(folder: str, number: str, task: str) -> ActiveJob | None:
    """Return None until the daemon has written the job's files."""
    config = _settings(read_if_possible(f"{folder}/config"))
    if b"add_grp_id" not in config:
        return None
    # The folder of a job that is no array also ends in `.1`.
    if b"ja_task_id" in config:
        is_array = config[b"ja_task_id"] != b"0"
    else:
        is_array = task != "1" or _settings(read_if_possible(f"{folder}/environment")).get(b"SGE_TASK_ID") == b"1"
    job_id = f"{number}.{task}" if is_array else number
    return ActiveJob(job_id, config[b"add_grp_id"], read_number(f"{folder}/pid"))


class Spool:
    def __init__(self, root: str, node: str, configured: str | None) -> None:
        self._configured = configured
        if configured:
            self._candidates = [f"{root}/{configured.lstrip('/')}/active_jobs"]
        else:
            spools = list(_USUAL_SPOOLS)
            if "SGE_ROOT" in os.environ:
                spools.insert(0, f"{os.environ['SGE_ROOT']}/{os.environ.get('SGE_CELL', 'default')}/spool")
            self._candidates = [f"{root}{spool}/{node.split('.')[0]}/active_jobs" for spool in spools]
        self.folder: str | None = None

    @property
    def fault(self) -> str | None:
        if self.folder:
            return None if os.access(self.folder, os.R_OK) else f"Permission denied: {self.folder}"
        if self._configured:
            return f"node.gridengine_spool: there is no folder {self._candidates[0]}"
        return "Grid Engine's spool was not found: set node.gridengine_spool"

    def locate(self) -> None:
        self.folder = next(filter(os.path.isdir, self._candidates), None)

    def active_jobs(self) -> list[ActiveJob]:
        """Return each job, and each task that a parallel job has started here, which has a group of its own."""
        jobs = []
        for name in list_folder(self.folder) if self.folder else ():
            if match := _TASK_FOLDER.fullmatch(name):
                folder = f"{self.folder}/{name}"
                tasks = [f"{folder}/{task}" for task in list_folder(folder) if task[0].isdigit()]
                jobs += [job for path in (folder, *tasks) if (job := read_active_job(path, *match.groups()))]
        return jobs

    def job_id(self, number: str, task: str) -> str:
        job = read_active_job(f"{self.folder}/{number}.{task}", number, task) if self.folder else None
        return job.id if job else number if task == "1" else f"{number}.{task}"
