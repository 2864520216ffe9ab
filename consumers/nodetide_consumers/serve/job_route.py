"""One job or array, from live state while it waits or runs and from the store once it has finished."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from aiohttp import web

from nodetide_consumers.advice.inside_review import runs_to_look_inside
from nodetide_consumers.advice.review import ArrayTotals, review_job
from nodetide_consumers.advice.site import Site, site_of
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.job_ids import first_process_of, plain_id
from nodetide_consumers.model.job_runs import of_latest_job
from nodetide_consumers.model.joined import LiveJob
from nodetide_consumers.serve.large_array import LargeArray
from nodetide_consumers.serve.listing import DEFAULT_LIMIT, refuse_unknown, whole_number
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.serve.responses import LongList, long_page
from nodetide_consumers.serve.tasks import MOST_TASKS, merge_tasks
from nodetide_consumers.store import StoreUnavailable
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import Run
from nodetide_schemas.state import JobDetail, JobState, Page

# A node's fault is often found a little after the job that it ended.
_FINDING_DELAY_MS = 300_000


class _Found(NamedTuple):
    name: str
    live_jobs: list[LiveJob]
    runs: list[Run]
    """Empty for a large array."""
    is_large: bool
    has_store: bool


def job(context: RequestContext) -> JobDetail:
    found, now = _find(context), context.view.now
    if found is None:
        hint = "" if context.live.settings.store else " now, and this server has no store of finished ones"
        raise web.HTTPNotFound(text=f"no job {context.name!r} is known{hint}")
    name, live_jobs, runs = found[:3]
    totals: ArrayTotals | None = None
    if found.is_large:
        with_findings = {job_id for each in context.live.findings.all() for job_id in (each.job, *each.jobs) if job_id}
        with _large_array(context, found) as array:
            totals, live_jobs, runs = array.summarise(with_findings)
    ordered, latest_runs = merge_tasks(live_jobs, runs, now)
    is_array = len(ordered) > 1 or ordered[0].array_id == name
    detail = JobDetail(job=ordered[0], tasks=ordered if is_array else [], runs=runs[-MOST_TASKS:])
    detail.tasks_omitted = max(0, totals.records - len(ordered)) if totals else 0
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
    schedule, record = context.view.schedule, detail.scheduled
    site = site_of(schedule.snapshot, record) if schedule else Site()
    namesakes = context.stores.get().namesakes(record, [task.id for task in ordered]) if record and runs else []
    namesakes = [run for run in namesakes if context.may_see(run)]
    insides = context.stores.get().job_insides(runs_to_look_inside(detail)) if runs else {}
    detail.review = review_job(detail, site, now, totals, namesakes, insides)
    detail.scheduled, detail.runs = record and context.discreet(record), [*map(context.discreet_run, detail.runs)]
    return detail


def tasks(context: RequestContext) -> Page[JobState] | LongList:
    refuse_unknown(context.query, ("state", "limit", "offset"))
    states, offset = set(context.query.get("state", ())), whole_number(context.query, "offset") or 0
    limit = DEFAULT_LIMIT if (asked := whole_number(context.query, "limit")) is None else asked
    found = _find(context)
    if found is None:
        raise web.HTTPNotFound(text="no such job or array is known")
    if not found.is_large:
        every = merge_tasks(found.live_jobs, found.runs, context.view.now).states
        matching = [task for task in every if not states or task.state in states]
        return Page(total=len(matching), items=matching[offset:][:limit])

    def total_and_items() -> Generator[object, None, None]:
        with _large_array(context, found) as array:
            yield array.count(states)
            yield from array.tasks(states, offset, limit)

    return long_page(total_and_items())


def runs(context: RequestContext) -> list[Run] | LongList:
    name = context.stores.get().plain_job_id(context.name)

    def of_large_array() -> Generator[object, None, None]:
        with context.stored_array(name) as array, closing(array.all_runs()) as every:
            yield from map(context.discreet_run, every)

    with context.stored_array(name) as array:
        is_large = array.has_more_runs_than(MOST_TASKS)
    return LongList(of_large_array()) if is_large else [*map(context.discreet_run, context.runs(name))]


def _find(context: RequestContext) -> _Found | None:
    schedule = context.view.schedule
    name = plain_id(context.name, schedule.snapshot.scheduler if schedule else None)
    live_jobs = find_live(context.view, name)
    found = _Found(name, live_jobs, [], len(live_jobs) > MOST_TASKS, has_store=False)
    if context.live.settings.store:
        # A job that is running can still be shown while the store is away.
        with suppress(*([StoreUnavailable] if live_jobs else [])):
            name = name if live_jobs else context.stores.get().plain_job_id(name)
            listed = [each.scheduled for each in live_jobs if each.scheduled and not each.scheduled.end]
            is_large = found.is_large or (all(job.array_id for job in listed) and _has_many_runs(context, name))
            found = _Found(
                name, live_jobs, [] if is_large else of_latest_job(context.runs(name), listed), is_large, True
            )
    return found if live_jobs or found.runs or found.is_large else None


def find_live(view: ClusterView, name: str) -> list[LiveJob]:
    listed = view.schedule.index.find(name) if view.schedule else []
    # A job that only nodes report is in no snapshot, so the name is also tried as it stands.
    found = list(filter(None, map(view.find_job, dict.fromkeys([name, *(job.id for job in listed)]))))
    return found or list(filter(None, [view.find_job(first_process_of(name))]))


def _has_many_runs(context: RequestContext, name: str) -> bool:
    with context.stored_array(name) as array:
        is_large = array.has_more_runs_than(MOST_TASKS)
        return is_large and array.keep_to_latest_job() and array.has_more_runs_than(MOST_TASKS)


@contextmanager
def _large_array(context: RequestContext, found: _Found) -> Iterator[LargeArray]:
    with context.stored_array(found.name) if found.has_store else nullcontext() as stored:
        if stored:
            stored.keep_to_latest_job()
        yield LargeArray(found.live_jobs, stored, context.view.now)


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
