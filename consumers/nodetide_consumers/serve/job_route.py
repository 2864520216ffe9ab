"""One job or array, from live state while it waits or runs and from the store once it has finished."""

from collections.abc import Iterable

from aiohttp import web

from nodetide_consumers.advice.review import review_job
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.job_ids import first_process_of, without_server
from nodetide_consumers.model.job_totals import job_state, run_state
from nodetide_consumers.model.joined import LiveJob
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.store import StoreUnavailable
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import Run
from nodetide_schemas.state import JobDetail, JobState

_MAX_RUNS = 1000
# A node's fault is often found a little after the job that it ended.
_FINDING_DELAY_MS = 300_000


def job(context: RequestContext) -> JobDetail:
    schedule = context.view.schedule
    name = without_server(context.name, schedule.snapshot.scheduler if schedule else None)
    live_jobs = _find_live(context.view, name)
    runs, store_error = _find_stored(context, name)
    if not live_jobs and not runs:
        if store_error is not None:
            raise store_error
        hint = "" if context.live.settings.store else " now, and this server has no store of finished ones"
        raise web.HTTPNotFound(text=f"no job {context.name!r} is known{hint}")

    latest_runs = {run.id: run for run in runs}
    tasks = {run.id: run_state(run, context.view.now) for run in latest_runs.values()}
    for live_job in live_jobs:
        if not _is_superseded(live_job, latest_runs.get(live_job.id)):
            tasks[live_job.id] = job_state(live_job)
            latest_runs.pop(live_job.id, None)
    ordered = sorted(tasks.values(), key=lambda task: (task.start is None, task.start, task.id))
    is_array = len(ordered) > 1 or ordered[0].array_id == name
    detail = JobDetail(job=ordered[0], tasks=ordered if is_array else [], runs=runs[-_MAX_RUNS:])
    if (run := latest_runs.get(detail.job.id)) is not None:
        detail.scheduled = run.job
        nodes = {
            *run.by_node,
            *run.node_names.values(),
            *(held.node for held in (run.job.allocations if run.job else ())),
        }
    else:
        first = next(each for each in live_jobs if each.id == detail.job.id)
        detail.scheduled, detail.parts = first.scheduled, context.view.parts_of(first)
        held_before = first.scheduled.allocations if first.scheduled else ()
        nodes = {*(part.node for part in detail.parts), *(held.node for held in held_before)}
    _add_findings(context, detail, ordered, nodes, use_store=bool(runs))
    view = context.view
    detail.review = review_job(detail, view.schedule.health(view.now) if view.schedule else None, view.now)
    return detail


def _find_live(view: ClusterView, name: str) -> list[LiveJob]:
    listed = view.schedule.index.find(name) if view.schedule else []
    # A job that only nodes report is in no snapshot, so the name is also tried as it stands.
    found = list(filter(None, map(view.find_job, dict.fromkeys([name, *(job.id for job in listed)]))))
    return found or list(filter(None, [view.find_job(first_process_of(name))]))


def _find_stored(context: RequestContext, name: str) -> tuple[list[Run], StoreUnavailable | None]:
    """A job that is running can still be shown while the store is away."""
    if not context.live.settings.store:
        return [], None
    try:
        return context.runs(name), None
    except StoreUnavailable as error:
        return [], error


def _is_superseded(live_job: LiveJob, run: Run | None) -> bool:
    """The scheduler lists a job for a while after its end, but by then the store knows more about it."""
    scheduled = live_job.scheduled
    if run is None or run.job is None or run.job.end is None or scheduled is None or live_job.parts:
        return False
    is_waiting = scheduled.state == "pending" or scheduled.held
    return not is_waiting and (run.job.start or 0) >= (scheduled.start or 0)


def _add_findings(
    context: RequestContext, detail: JobDetail, tasks: list[JobState], nodes: set[str], use_store: bool
) -> None:
    ids = {task.id for task in tasks} | ({context.name} if detail.tasks else set())
    since = min(task.submit or task.start or 0 for task in tasks)  # the id may have been another job's before
    start, until = detail.job.start, (detail.job.end or context.view.now) + _FINDING_DELAY_MS
    candidates = context.live.findings.all()
    if use_store:
        store = context.stores.get()
        candidates = [
            *store.findings(jobs=ids, since=since),
            *store.findings(nodes=nodes, since=start, until=until),
            *candidates,
        ]
    findings = _distinct(candidates)
    detail.findings = context.visible(
        each
        for each in findings
        if each.job is not None
        and (each.job in ids or not ids.isdisjoint(each.jobs))
        and (each.resolved or until) >= since
    )
    if start is not None:
        detail.node_findings = context.visible(
            each
            for each in findings
            if each.job is None
            and not nodes.isdisjoint(each.nodes)
            and each.opened <= until
            and (each.resolved or until) >= start
        )


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    return sorted({(each.id, each.opened): each for each in findings}.values(), key=lambda each: each.opened)
