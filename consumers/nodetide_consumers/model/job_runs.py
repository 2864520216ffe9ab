"""How a job's runs belong together, and how long each waited. A scheduler may give one id to several jobs in turn."""

from collections.abc import Iterable, Sequence

from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job

RESTARTED_STATES = frozenset({"requeued", "resized", "node_fail", "preempted"})
"""A run that ends in one of these may be followed by another of the same job."""

_LONGEST_PAUSE_MS = 30 * 86_400_000


def waiting_since(job: Job) -> int | None:
    """Return when a job became free to start, or None while its owner's or another's choice keeps it back."""
    if job.state == "pending" and (job.held or job.depends_on or job.not_before):
        return None
    return job.eligible or job.submit


def latest_job_began(records: Iterable[Job]) -> int:
    """Of the records that have had one id, return when the first of the latest job or array was submitted."""
    began = until = 0
    latest: dict[str, Job] = {}
    for job in sorted(records, key=lambda job: (submitted(job), job.start or 0)):
        if not latest or not _continues(job, latest, until):
            began, latest = submitted(job), {}
        latest[job.display_id or job.id] = job
        until = max(until, job.end or submitted(job))
    return began


def submitted(job: Job) -> int:
    return job.submit or job.start or job.end or 0


def _continues(job: Job, latest: dict[str, Job], until: int) -> bool:
    other = next(iter(latest.values()))
    if job.user and other.user and job.user != other.user:
        return False
    if job.submit and job.submit == other.submit:
        return True
    if (job.array_id, job.het_id) != (other.array_id, other.het_id) or submitted(job) - until > _LONGEST_PAUSE_MS:
        return False
    before = latest.get(job.display_id or job.id)
    # A folded record stands for other tasks as time goes on, and Slurm submits a job anew when it requeues it.
    return before is None or job.count > 1 or bool(job.restarts) or before.state in RESTARTED_STATES | {"unknown"}


def of_latest_job(runs: Sequence[Run], listed: Iterable[Job] = ()) -> list[Run]:
    """Leave out the runs of earlier jobs that had the same id. `listed` are the records that the scheduler has now."""
    stored = [run.job for run in runs if run.job]
    known = {(job.id, job.start) for job in stored}
    began = latest_job_began([*stored, *(job for job in listed if (job.id, job.start) not in known)])
    return [
        run for run in runs if (submitted(run.job) if run.job else run.usage.last_taken if run.usage else 0) >= began
    ]
