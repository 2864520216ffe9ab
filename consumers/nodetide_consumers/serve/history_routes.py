"""The API's answers that come from the store."""

from aiohttp import web

from nodetide_consumers.reports.api import answer_report
from nodetide_consumers.serve.asking import Asking
from nodetide_consumers.serve.listing import refuse_unknown, whole_number
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History, Run

_PERIOD = ("since", "until", "points")
_MAX_POINTS = 5000


def node_history(asking: Asking) -> History:
    # Samples are stored under the agent's name for a node, and allocations under the scheduler's.
    node = asking.live.view(for_one_node=True).find_node(asking.name)
    name = node.reading.sample.node if node and node.reading else asking.name
    return asking.stores.get().node_history(name, scheduled_as=node.name if node else None, **_period(asking))


def user_history(asking: Asking) -> History:
    if not asking.may_see(asking.name):
        raise web.HTTPForbidden(text="you may see only your own history")
    return asking.stores.get().user_history(asking.name, **_period(asking))


def job_history(asking: Asking) -> History:
    store, period = asking.stores.get(), _period(asking)
    if asking.viewer is not None:
        runs = [run for run in store.job_runs(asking.name) if run.usage]
        own = [run.usage for run in runs if run.usage and asking.may_see(run.user)]
        if not own:
            return History(step=0, times=[], values={})
        if len(own) < len(runs):  # the id has been someone else's too
            period |= {"since": own[-1].first_taken, "until": own[-1].last_taken}
    return store.job_history(asking.name, **period)


def job_runs(asking: Asking) -> list[Run]:
    return asking.runs(asking.name)


def finding(asking: Asking) -> Finding:
    found = [each for each in asking.live.findings.all() if each.id == asking.name]
    if not found and asking.live.settings.store:
        found = asking.stores.get().findings(finding_id=asking.name)
    for visible in asking.visible(found):
        return visible
    raise web.HTTPNotFound(text=f"no finding has the id {asking.name!r}")


def report(asking: Asking) -> object:
    query = {name: ",".join(values) if name == "by" else values[-1] for name, values in asking.query.items()}
    return answer_report(asking.stores.get(), asking.live.settings, query, asking.viewer)


def _period(asking: Asking) -> dict[str, int]:
    refuse_unknown(asking.query, _PERIOD)
    period = {name: whole_number(asking.query, name) or 0 for name in asking.query}
    if not 1 <= period.get("points", 1) <= _MAX_POINTS:
        raise NodetideError(f"points must be from 1 to {_MAX_POINTS}")
    if "since" in period and period["since"] >= period.get("until", period["since"] + 1):
        raise NodetideError("since must be before until; both are Unix milliseconds")
    return period
