"""What the controller knew of a run, and accounting leaves out.

Accounting has only the GPUs and models that AccountingStorageTRES lists, and sacct takes 128 off a higher exit code.
It does not say how the job asked for its resources, or for how many tasks.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from nodetide_agent.poller.schedulers.slurm.jobs import plain_allocations
from nodetide_agent.poller.schedulers.slurm.submit_options import lacks_memory_option
from nodetide_schemas.scheduler import ACTIVE_STATES, Job

_CUT_BY_SACCT = 128
_FORGET_EVERY_S = 600.0


class _Seen(NamedTuple):
    at: float
    gpus: int | None
    gpu_models: dict[str, int] | None
    exit_code: int | None
    step_exit_code: int | None
    tasks: int | None
    submit_options: dict[str, str] | None


class ControllerCache:
    """One thread may call `note` while another calls `complete`."""

    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._seen: dict[tuple[str, int | None], _Seen] = {}
        self._forget_due = 0.0

    def note(self, listed: Iterable[Job]) -> None:
        now = time.monotonic()
        for job in listed:
            if job.start:
                key = (job.id, job.submit)
                # Once a job has ended, the controller shows only the GPUs that it asked for.
                held = job if job.state in ACTIVE_STATES else self._seen.get(key, job)
                # While a job leaves its nodes, its totals no longer show how it asked for memory.
                asked = self._seen.get(key, job) if lacks_memory_option(job) else job
                codes = job.exit_code, job.failed_step_exit_code
                self._seen[key] = _Seen(now, held.gpus, held.gpu_models, *codes, job.tasks, asked.submit_options)
        if now >= self._forget_due:
            self._forget_due = now + _FORGET_EVERY_S
            self._seen = {key: seen for key, seen in self._seen.items() if now - seen.at <= self._keep_s}

    def complete(self, runs: Iterable[Job]) -> None:
        for run in runs:
            if not (run.start and (seen := self._seen.get((run.id, run.submit)))):
                continue
            run.tasks, run.submit_options = seen.tasks, seen.submit_options
            if not run.gpus:
                run.gpus = seen.gpus
                run.allocations = plain_allocations(run)
            if run.gpus == seen.gpus:
                run.gpu_models = seen.gpu_models or run.gpu_models
            if seen.exit_code == (run.exit_code or 0) + _CUT_BY_SACCT:
                run.exit_code = seen.exit_code
            if run.failed_step and seen.step_exit_code == (run.failed_step_exit_code or 0) + _CUT_BY_SACCT:
                run.failed_step_exit_code = seen.step_exit_code
