"""The API's answers that come from the store."""

from aiohttp import web

from nodetide_consumers.live.node_totals import capacity
from nodetide_consumers.reports.calendar import END_OF_TIME, parse_time
from nodetide_consumers.serve.listing import refuse_unknown, whole_number
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.store.past_nodes import drains_of, nodes_at
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History
from nodetide_schemas.past import ClusterMoment, Drain
from nodetide_schemas.record import now_ms

_PERIOD = ("since", "until", "points")
_MAX_POINTS = 5000


def node_history(context: RequestContext) -> History:
    # Samples are stored under the agent's name for a node, and allocations under the scheduler's.
    node = context.live.view(for_one_node=True).find_node(context.name)
    name = node.reading.sample.node if node and node.reading else context.name
    history = context.stores.get().node_history(name, scheduled_as=node.name if node else None, **_period(context))
    if context.viewer is not None:
        history.extra = {}  # a site's own series may name people
    return history


def user_history(context: RequestContext) -> History:
    if context.viewer not in (None, context.name):
        raise web.HTTPForbidden(text="you may see only your own history")
    return context.stores.get().user_history(context.name, **_period(context))


def job_history(context: RequestContext) -> History:
    store, period = context.stores.get(), _period(context)
    if context.viewer is not None:
        runs = [run for run in store.job_runs(context.name, whole_array=False) if run.usage]
        own = [run.usage for run in runs if run.usage and context.may_see(run)]
        if not own:
            return History(step=0, times=[], values={})
        if len(own) < len(runs):  # another user's job has had this id too, so show only the viewer's time
            period |= {"since": own[-1].first_taken, "until": own[-1].last_taken}
    return store.job_history(context.name, **period)


def finding(context: RequestContext) -> Finding:
    found = [each for each in context.live.findings.all() if each.id == context.name]
    if not found and context.live.settings.store:
        found = context.stores.get().findings(finding_id=context.name)
    for visible in context.visible(found):
        return visible
    raise web.HTTPNotFound(text=f"no finding has the id {context.name!r}")


def drains(context: RequestContext) -> list[Drain]:
    node, period = context.live.view(for_one_node=True).find_node(context.name), _period(context)
    store = context.stores.get()
    with store.reading() as db:
        name = node.name if node else context.name
        return drains_of(db, store.cluster, name, period.get("since", 0), period.get("until", END_OF_TIME))


def moment(context: RequestContext) -> ClusterMoment:
    refuse_unknown(context.query, ("at",))
    if "at" not in context.query:
        raise NodetideError("give the moment, as in at=2026-03-31T14:00")
    at = parse_time(context.query["at"][-1], find_zone(context.live.settings.report.timezone), now_ms())
    store, present = context.stores.get(), context.sums.node_states
    with store.reading() as db:
        nodes = nodes_at(db, store.cluster, at)
    for node in nodes:
        node.queues = present[node.name].queues if node.name in present else []
    findings = context.visible(store.findings(since=at, until=at))
    return ClusterMoment(at=at, capacity=capacity(nodes), nodes=nodes, findings=findings)


def _period(context: RequestContext) -> dict[str, int]:
    refuse_unknown(context.query, _PERIOD)
    period = {name: whole_number(context.query, name) or 0 for name in context.query}
    if not 1 <= period.get("points", 1) <= _MAX_POINTS:
        raise NodetideError(f"points must be from 1 to {_MAX_POINTS}")
    if "since" in period and period["since"] >= period.get("until", period["since"] + 1):
        raise NodetideError("since must be before until; both are Unix milliseconds")
    return period
