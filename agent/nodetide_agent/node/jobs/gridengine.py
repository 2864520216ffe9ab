"""The jobs that Grid Engine's execution daemon lists in its spool."""

import os
import re
from typing import NamedTuple

from nodetide_agent.node.background import BackgroundReader, NoAnswer
from nodetide_agent.node.files import list_folder, read_if_possible, read_number
from nodetide_agent.node.source_health import describe

_USUAL_SPOOLS = (
    "/var/spool/gridengine/execd",
    "/var/spool/gridengine/default/spool",
    "/var/spool/gridengine",
    "/var/spool/sge",
    "/opt/sge/default/spool",
)
_PATIENCE_S = 0.5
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


def list_active_jobs(active_jobs: str) -> list[ActiveJob]:
    """Return each job, and each task that a parallel job has started here, which has a group of its own."""
    jobs = []
    for name in os.listdir(active_jobs):
        if match := _TASK_FOLDER.fullmatch(name):
            folder = f"{active_jobs}/{name}"
            tasks = [f"{folder}/{task}" for task in list_folder(folder) if task[0].isdigit()]
            jobs += [job for path in (folder, *tasks) if (job := read_active_job(path, *match.groups()))]
    return jobs


class ExecdSpool:
    """It is often on NFS, so a thread reads it. While it cannot be read, the jobs that it last listed stand."""

    def __init__(self, root: str, node: str, configured: str | None) -> None:
        if configured:
            self._candidates = [f"{root}/{configured.lstrip('/')}/active_jobs"]
            self._not_found = f"node.gridengine_spool: there is no folder {self._candidates[0]}"
        else:
            spools = list(_USUAL_SPOOLS)
            if "SGE_ROOT" in os.environ:
                spools.insert(0, f"{os.environ['SGE_ROOT']}/{os.environ.get('SGE_CELL', 'default')}/spool")
            self._candidates = [f"{root}{spool}/{node.split('.')[0]}/active_jobs" for spool in spools]
            self._not_found = "Grid Engine's spool was not found: set node.gridengine_spool"
        self._reader = BackgroundReader("gridengine", self._list)
        self.is_here = bool(configured)
        self.jobs: list[ActiveJob] = []
        self.fault: str | None = "Grid Engine's spool has not answered yet"

    def refresh(self) -> None:
        self._reader.ask()
        try:
            if (jobs := self._reader.answer(_PATIENCE_S)) is not None:
                self.jobs, self.fault, self.is_here = jobs, None, True
        except FileNotFoundError:
            self.fault = self._not_found
        except (OSError, NoAnswer) as error:
            self.fault = f"Grid Engine's spool: {describe(error)}"
            self.is_here |= isinstance(error, PermissionError)

    def job_id(self, number: str, task: str) -> str:
        if task == "1":
            self.refresh()
            if all(job.id != f"{number}.1" for job in self.jobs):
                return number
        return f"{number}.{task}"

    def close(self) -> None:
        self._reader.close()

    def _list(self) -> list[ActiveJob]:
        for folder in filter(os.path.isdir, self._candidates):
            return list_active_jobs(folder)
        raise FileNotFoundError
