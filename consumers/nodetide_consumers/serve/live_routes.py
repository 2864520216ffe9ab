"""The API's answers that come from live state."""

from collections import Counter
from contextlib import suppress
from functools import partial
from operator import attrgetter

from aiohttp import web
from msgspec.structs import replace

from nodetide_consumers.live.node_totals import node_state
from nodetide_consumers.live.waiting import WHOLE_CLUSTER
from nodetide_consumers.model.job_totals import job_state, time_so_far
from nodetide_consumers.serve.listing import Listing, whole_number
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.store import StoreUnavailable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import SOURCE_OK, Sample
from nodetide_schemas.state import ClusterSummary, GroupState, JobState, NodeDetail, NodeState, UnlistedUse
from nodetide_schemas.version import __version__


def _node_words(node: NodeState) -> str:
    is_off = node.available is False or "powered_down" in node.flags
    return ("" if node.up or is_off else "not reporting") + (" unlisted" if node.unlisted else "")


def _finding_words(finding: Finding) -> str:
    return "resolved" if finding.resolved else "silenced" if finding.silenced else finding.severity


NODES = Listing(NodeState, ("name", "host", "state", "reason", "queues", "flags"), ("name",), _node_words)
JOBS = Listing(JobState, ("id", "display_id", "name", "user", "account", "queues", "state", "reason"), ("id",))
GROUPS = Listing(GroupState, ("name",), ("name",))
UNLISTED = Listing(UnlistedUse, ("user", "node"), ("node", "user"))
FINDINGS = Listing(
    Finding, ("rule", "summary", "job", "jobs", "user", "nodes"), ("-severity", "-opened", "id"), _finding_words
)
_RECENTLY_MS = 86_400_000
_MOST_STORED_FINDINGS = 10_000
# Shown to ordinary users in place of a source's error, whose text may quote another user's job or path.
_HIDDEN_ERROR = "failed"


def cluster(context: RequestContext) -> ClusterSummary:
    live, view = context.live, context.sums
    scheduler = view.scheduler
    if scheduler is not None and context.viewer is not None:
        for source in scheduler.sources.values():
            source.error = source.error and _HIDDEN_ERROR
    open_findings = context.visible(live.findings.open())
    return ClusterSummary(
        cluster=live.settings.cluster,
        now=view.now,
        version=__version__,
        replica=live.replica,
        ready=live.ready,
        connected=live.feed.connected,
        lag=live.feed.lag_seconds,
        has_history=bool(live.settings.store),
        viewer=context.viewer,
        viewer_accounts=sorted({account.lower() for account in context.scope.accounts}) if context.scope else [],
        awaits_samples=live.awaits_samples(view.now),
        capacity=view.capacity,
        unlisted=view.unlisted_capacity,
        jobs=replace(view.groups["cluster"][WHOLE_CLUSTER], name=live.settings.cluster),
        scheduler=scheduler,
        findings=dict(Counter(finding.severity for finding in open_findings if not finding.silenced)),
        findings_silenced=sum(finding.silenced is not None for finding in open_findings),
    )


def nodes(context: RequestContext) -> object:
    return NODES.answer(context.sums.node_states.values(), context.query)


def node(context: RequestContext) -> NodeDetail:
    view = context.limited(context.live.view(for_one_node=True))
    found = view.find_node(context.name)
    if found is None:
        raise web.HTTPNotFound(text=f"no node is called {context.name!r}")
    state = node_state(found)
    findings = [each for each in context.live.findings.all() if state.name in each.nodes or state.host in each.nodes]
    return NodeDetail(
        node=state,
        sample=found.sample and _without_jobs(context, found.sample),
        scheduled=found.scheduled,
        parts=view.parts_on(found),
        findings=context.visible(findings),
    )


def _without_jobs(context: RequestContext, sample: Sample) -> Sample:
    sample = replace(sample, jobs=None)
    if context.viewer is not None:
        sample.strays = sample.strays and [use for use in sample.strays if use.user == context.viewer]
        sample.extra = None  # a site's own series may name people
        health = (sample.sources or {}).items()
        sample.sources = {name: text if text == SOURCE_OK else _HIDDEN_ERROR for name, text in health}
    return sample


def jobs(context: RequestContext) -> object:
    query, view = dict(context.query), context.view
    states = view.job_states
    if node_names := query.pop("node", None):
        found = filter(None, map(view.find_node, node_names))
        ids = {part.job for each in found for part in view.parts_on(each)}
        unlisted = {job_id: job_state(view.unlisted_jobs[job_id]) for job_id in ids & view.unlisted_jobs.keys()}
        states = {job_id: states[job_id] for job_id in ids & states.keys()} | unlisted
    return JOBS._replace(ranks={"time": partial(time_so_far, now=view.now)}).answer(states.values(), query)


def groups(kind: str, context: RequestContext) -> object:
    return GROUPS.answer(context.sums.groups[kind].values(), context.query)


def group(kind: str, context: RequestContext) -> GroupState:
    found = context.view.groups[kind].get(context.name)
    if found is None:
        raise web.HTTPNotFound(text=f"no {kind} called {context.name!r} has running or pending jobs")
    return found


def unlisted(context: RequestContext) -> object:
    return UNLISTED.answer(context.sums.unlisted_use, context.query)


def findings(context: RequestContext) -> object:
    query = dict(context.query)
    resolved = query.pop("resolved", ["false"])[-1]
    if resolved not in ("true", "false", "any"):
        raise NodetideError(f"resolved must be true, false or any, not {resolved!r}")
    since = whole_number(query, "since")
    query.pop("since", None)
    found = context.live.findings.open() if resolved == "false" else _with_stored(context, since)
    if resolved == "true":
        found = [each for each in found if each.resolved is not None]
    if silenced := query.pop("silenced", None):
        if silenced[-1] not in ("true", "false"):
            raise NodetideError(f"silenced must be true or false, not {silenced[-1]!r}")
        found = [each for each in found if (each.silenced is not None) == (silenced[-1] == "true")]
    return FINDINGS.answer(context.visible(found), query)


def _with_stored(context: RequestContext, since: int | None) -> list[Finding]:
    """Add the resolved findings that the store holds. Live state has a day's, and only those still in the topic."""
    live, query = context.live, context.query
    known = [each for each in live.findings.all() if each.resolved is None or each.resolved >= (since or 0)]
    stored: list[Finding] = []
    with suppress(StoreUnavailable):
        if live.settings.store:
            since = live.feed.now() - _RECENTLY_MS if since is None else since
            stored = context.stores.get().findings(nodes=query.get("nodes"), since=since, limit=_MOST_STORED_FINDINGS)
    return list({(each.id, each.opened): each for each in (*filter(attrgetter("resolved"), stored), *known)}.values())
