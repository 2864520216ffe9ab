"""Chooses the runs that a review is about, and the fullest record of each."""

from nodetide_consumers.model.job_runs import latest_job_began, submitted
from nodetide_consumers.model.run_use import RunUse, record_of, run_use
from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job
from nodetide_schemas.state import JobDetail, JobState


def run_uses(detail: JobDetail, now: int) -> list[RunUse]:
    """Return the latest run of the job, or of each task of an array."""
    stored = {run.id: run for run in detail.runs}
    live = {state.id: state for state in detail.tasks or [detail.job]}
    ids = list(stored | live) if detail.tasks else [detail.job.id]
    uses = []
    for job_id in ids:
        run, state = stored.get(job_id), live.get(job_id)
        job = _record(job_id, run, state, detail.scheduled)
        if run is not None and (job.start is None or (run.job and run.job.start != job.start)):
            run = None  # an earlier run of a job that was requeued
        uses.append(run_use(job, run, [part for part in detail.parts if part.job == job_id], now))
    return uses


def runs_before(job: Job, detail: JobDetail, now: int) -> list[RunUse]:
    """Return the runs of a job that came before this one, or before it went back to the queue."""
    own = [(run.job, run) for run in detail.runs if run.job and run.id == job.id and run.job.start != job.start]
    began = latest_job_began([job, *(record for record, _ in own)])
    return [
        run_use(record, run, [], now)
        for record, run in own
        if record.start and record.end and submitted(record) >= began
    ]


def _record(job_id: str, run: Run | None, state: JobState | None, scheduled: Job | None) -> Job:
    """Return the fullest of the scheduler's records, or what stands in for one."""
    if scheduled is not None and scheduled.id == job_id and scheduled.held:
        return scheduled  # A stored run cannot tell that its job is on hold now.
    if run and run.job and run.source == "accounting" and (state is None or state.start == run.job.start):
        return run.job
    if scheduled is not None and scheduled.id == job_id:
        return scheduled
    if run and run.job and (state is None or (state.start, state.state) == (run.job.start, run.job.state)):
        return run.job
    if state is None:
        return record_of(run) if run else Job(id=job_id, state="unknown")
    return Job(
        id=job_id,
        display_id=state.display_id,
        het_id=state.het_id,
        count=state.count,
        state=state.state,
        reason=state.reason,
        submit=state.submit,
        start=state.start,
        end=state.end,
        time_limit=state.time_limit,
        time_suspended=state.time_suspended,
        nodes=state.nodes,
        cpus=round(state.cpus_alloc) if state.cpus_alloc else None,
        mem=state.mem_alloc,
        gpus=state.gpus_alloc,
    )
