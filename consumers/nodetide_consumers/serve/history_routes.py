"""The API's answers that come from the store."""

from aiohttp import web

from nodetide_consumers.reports.api import answer_report
from nodetide_consumers.reports.suspects import PERIOD_MS, find_suspects
from nodetide_consumers.serve.listing import refuse_unknown, whole_number
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.serve.responses import LongList
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History
from nodetide_schemas.record import now_ms
from nodetide_schemas.suspects import Suspects

_PERIOD = ("since", "until", "points")
_REPEATABLE = ("by", "exclude_state")
_MAX_POINTS = 5000
_SUSPECTS_KEPT_MS = 60_000


def node_history(context: RequestContext) -> History:
    # Samples are stored under the agent's name for a node, and allocations under the scheduler's.
    node = context.live.view(for_one_node=True).find_node(context.name)
    name = node.reading.sample.node if node and node.reading else context.name
    return context.stores.get().node_history(name, scheduled_as=node.name if node else None, **_period(context))


def user_history(context: RequestContext) -> History:
    if not context.may_see(context.name):
        raise web.HTTPForbidden(text="you may see only your own history")
    return context.stores.get().user_history(context.name, **_period(context))


def job_history(context: RequestContext) -> History:
    store, period = context.stores.get(), _period(context)
    if context.viewer is not None:
        runs = [run for run in store.job_runs(context.name, whole_array=False) if run.usage]
        own = [run.usage for run in runs if run.usage and context.may_see(run.user)]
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


def report(context: RequestContext) -> LongList:
    query = {name: ",".join(values) if name in _REPEATABLE else values[-1] for name, values in context.query.items()}
    return LongList(answer_report(context.stores.get(), context.live.settings, query, context.viewer))


def suspects(context: RequestContext) -> Suspects:
    """The page asks again every few seconds, and the answer takes a pass over four weeks of runs."""
    refuse_unknown(context.query, ())
    if context.viewer is not None:
        raise web.HTTPForbidden(text="suspect nodes are for administrators, since the evidence is other users' jobs")
    live, now = context.live, now_ms()
    if live.suspects is None or not 0 <= now - live.suspects.until < _SUSPECTS_KEPT_MS:
        live.suspects = find_suspects(context.stores.get(), now - PERIOD_MS, now)
    return live.suspects


def _period(context: RequestContext) -> dict[str, int]:
    refuse_unknown(context.query, _PERIOD)
    period = {name: whole_number(context.query, name) or 0 for name in context.query}
    if not 1 <= period.get("points", 1) <= _MAX_POINTS:
        raise NodetideError(f"points must be from 1 to {_MAX_POINTS}")
    if "since" in period and period["since"] >= period.get("until", period["since"] + 1):
        raise NodetideError("since must be before until; both are Unix milliseconds")
    return period
