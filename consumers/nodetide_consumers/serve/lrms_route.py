"""The batch system as ARC's LRMSInfo describes it, with measured CPU time and memory."""

import orjson
from aiohttp import web

from nodetide_consumers.serve.listing import refuse_unknown
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.standins.lrms.describe import describe
from nodetide_consumers.standins.lrms.measured import measured_live
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.lrms import options_from_query, parse_options

_LISTS = ("queue", "user", "job")


def lrms_info(context: RequestContext) -> object:
    view, query = context.view, context.query
    refuse_unknown(query, _LISTS)
    if view.schedule is None:
        raise web.HTTPServiceUnavailable(text="there is no snapshot of the scheduler: is `nodetide poll` running?")
    snapshot = view.schedule.snapshot
    if context.body:
        try:
            options = parse_options(orjson.loads(context.body))
        except orjson.JSONDecodeError as error:
            raise NodetideError(f"the options are not valid JSON: {error}") from None
    else:
        lists = (list(query.get(name, ())) for name in _LISTS)
        options = options_from_query(snapshot.scheduler, *lists)
    return describe(snapshot, options, measured_live(view.jobs.values()))
