"""The API's answers that are worked out from many stored runs."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web

from nodetide_consumers.reports.calendar import parse_period
from nodetide_consumers.reports.formats import csv_pieces
from nodetide_consumers.reports.load import load_history
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.reports.suspects import PERIOD_MS, find_suspects
from nodetide_consumers.reports.usage import ReportRequest, paged, usage_report
from nodetide_consumers.serve.listing import DEFAULT_LIMIT, refuse_unknown
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.serve.responses import Download, LongList
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.history import History
from nodetide_schemas.record import now_ms
from nodetide_schemas.suspects import Suspects

RequestT = TypeVar("RequestT")

_REPEATABLE = ("by", "exclude_state", "state")
_SUSPECTS_KEPT_MS = 60_000
_Rows = Annotated[int, msgspec.Meta(ge=0, le=10**18)]


@dataclass(frozen=True, kw_only=True)
class RunsPage(RunsRequest):
    limit: _Rows = DEFAULT_LIMIT
    offset: _Rows = 0


@dataclass(frozen=True, kw_only=True)
class ReportPage(ReportRequest):
    limit: _Rows | None = None
    offset: _Rows = 0
    format: Literal["json", "csv"] = "json"


@dataclass(frozen=True, kw_only=True)
class LoadRequest:
    queue: str | None = None
    account: str | None = None
    since: str = "7d"
    until: str = "now"
    points: Annotated[int, msgspec.Meta(ge=1, le=2000)] = 400


def runs(context: RequestContext) -> LongList:
    asked, store, settings = _request(context, RunsPage), context.stores.get(), context.live.settings
    if asked.node and (node := context.live.view(for_one_node=True).find_node(asked.node)):
        asked = replace(asked, node=node.name)

    def items() -> Generator[object, None, None]:
        with closing(list_runs(store, asked, settings.report, asked.limit, asked.offset, context.scope)) as found:
            yield from map(context.discreet, found)

    return LongList(items())


def report(context: RequestContext) -> LongList | Download:
    asked = _request(context, ReportPage)
    needed = None if asked.limit is None else asked.offset + asked.limit
    whole = usage_report(context.stores.get(), asked, context.live.settings.report, needed, viewer=context.scope)
    page = paged(whole, asked.offset, asked.limit)
    return Download(csv_pieces(page), "text/csv; charset=utf-8") if asked.format == "csv" else LongList(page.rows)


def load(context: RequestContext) -> History:
    asked, schedule, scope = _request(context, LoadRequest), context.live.state.schedule, context.scope
    period = parse_period(asked.since, asked.until, find_zone(context.live.settings.report.timezone))
    pending = [
        job
        for job in (schedule.snapshot.jobs if schedule else ())
        if job.state == "pending"
        and asked.queue in (None, *job.queues)
        and asked.account in (None, job.account)
        and (scope is None or scope.sees(job.user, job.account))
    ]
    choice = RunChoice(account=asked.account, queue=asked.queue, viewer=scope)
    return load_history(context.stores.get(), choice, period, asked.points, pending)


def suspects(context: RequestContext) -> Suspects:
    """The answer takes a pass over four weeks of runs, so it is kept for a while."""
    refuse_unknown(context.query, ())
    if context.viewer is not None:
        raise web.HTTPForbidden(text="suspect nodes are for administrators, since the evidence is other users' jobs")
    live, now = context.live, now_ms()
    if live.suspects is None or not 0 <= now - live.suspects.until < _SUSPECTS_KEPT_MS:
        live.suspects = find_suspects(context.stores.get(), now - PERIOD_MS, now)
    return live.suspects


def _request(context: RequestContext, kind: type[RequestT]) -> RequestT:
    refuse_unknown(context.query, [field.name for field in fields(kind)])  # type: ignore[arg-type]
    given: dict[str, Any] = {
        name: values if name in _REPEATABLE else values[-1] for name, values in context.query.items()
    }
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise NodetideError(f"bad parameter: {error}") from None
