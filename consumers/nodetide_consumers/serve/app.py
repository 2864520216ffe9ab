"""The table of routes."""

import re
import threading
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Raw

from nodetide_consumers.prometheus_text import CONTENT_TYPE
from nodetide_consumers.serve import history_routes, job_route, live_routes, lrms_route, report_routes
from nodetide_consumers.serve.access import AccessControl, caller, for_anyone, for_scrapers, for_users
from nodetide_consumers.serve.exposition import metrics_pieces
from nodetide_consumers.serve.listing import DEFAULT_LIMIT, QueryString, whole_number
from nodetide_consumers.serve.page.routes import add_web_routes
from nodetide_consumers.serve.request_context import RequestContext
from nodetide_consumers.serve.responses import Bulky, as_json, explain_errors, respond
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.serve.silence_routes import add_silence_routes
from nodetide_consumers.serve.stores import Stores
from nodetide_consumers.serve.workers import Workers

Route = Callable[[RequestContext], object]

_MAX_STALE = re.compile(r"max-stale=([0-9]{1,6})")

# Each of these limits itself to what `RequestContext` lets its user see.
_LIVE_ROUTES: dict[str, Route] = {
    "cluster": live_routes.cluster,
    "nodes": live_routes.nodes,
    "nodes/{name}": live_routes.node,
    "users": partial(live_routes.groups, "user"),
    "users/{name}": partial(live_routes.group, "user"),
    "accounts": partial(live_routes.groups, "account"),
    "accounts/{name}": partial(live_routes.group, "account"),
    "queues": partial(live_routes.groups, "queue"),
    "queues/{name}": partial(live_routes.group, "queue"),
    "jobs": live_routes.jobs,
    "unlisted": live_routes.unlisted,
    "findings": live_routes.findings,
    "openapi.json": lambda _: Raw(files("nodetide_schemas").joinpath("json/openapi.json").read_bytes()),
}
_STORE_ROUTES: dict[str, Route] = {
    "jobs/{name}": job_route.job,
    "nodes/{name}/history": history_routes.node_history,
    "users/{name}/history": history_routes.user_history,
    "jobs/{name}/history": history_routes.job_history,
    "jobs/{name}/tasks": job_route.tasks,
    "nodes/{name}/drains": history_routes.drains,
    "runs": report_routes.runs,
    "findings/{name:.+}": history_routes.finding,
}
_LONG_ROUTES: dict[str, Route] = {"jobs/{name}/runs": job_route.runs}
_REPORT_ROUTES: dict[str, Route] = {
    "report": report_routes.report,
    "suspects": report_routes.suspects,
    "load": report_routes.load,
    "moment": history_routes.moment,
}


def make_app(live: ServerState, gate: AccessControl) -> web.Application:
    app = web.Application(middlewares=[explain_errors, gate.middleware()])
    stores = Stores(live.settings)
    # Separate thread pools, so that neither a slow database nor many browsers can hold up a scrape, and no report
    # or long download can hold up a job's page.
    workers = {
        "metrics": Workers("metrics", threads=1, queue=64),
        "live": Workers("live", threads=4, queue=1024),
        "store": Workers("history", threads=4, queue=256, stores=stores),
        "long": Workers("long list", threads=2, queue=64, stores=stores),
        "report": Workers("report", threads=2, queue=16, stores=stores),
    }

    async def metrics(request: web.Request) -> web.StreamResponse:
        return await respond(request, workers["metrics"], lambda: Bulky(metrics_pieces(live)), CONTENT_TYPE)

    async def clean_up(_: web.Application) -> None:
        for pool in workers.values():
            pool.shut_down()
        # Closing waits for any running query, so do it in a thread that cannot hold up the exit.
        threading.Thread(target=stores.close, daemon=True).start()

    app.on_cleanup.append(clean_up)
    app.router.add_get("/healthz", probe(lambda: live.is_turning, "the loop that reads Kafka is stuck"))
    app.router.add_get("/readyz", probe(lambda: live.ready, "still reading Kafka, or waiting for it or its topics"))
    app.router.add_get("/metrics", for_scrapers(metrics))
    pools = {"live": _LIVE_ROUTES, "store": _STORE_ROUTES, "long": _LONG_ROUTES, "report": _REPORT_ROUTES}
    for pool, routes in pools.items():
        for path, answer in routes.items():
            app.router.add_get(f"/api/v1/{path}", for_users(_handler(answer, live, stores, workers, pool)))
    lrms_info = _handler(lrms_route.lrms_info, live, stores, workers, "live")
    app.router.add_get("/api/v1/lrms-info", lrms_info)
    app.router.add_post("/api/v1/lrms-info", lrms_info)
    add_silence_routes(app, live, workers["live"], asks_for_credentials=gate.authenticates)
    add_web_routes(app)
    return app


def probe(is_well: Callable[[], bool], complaint: str) -> Handler:
    @for_anyone
    async def handle(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_well() else web.Response(status=503, text=f"{complaint}\n")

    return handle


def _pool_for(query: QueryString, answer: Route, usual: str) -> str:
    if answer is live_routes.findings and "resolved" in query:
        return "store"
    return "long" if usual == "store" and (whole_number(query, "limit") or 0) > DEFAULT_LIMIT else usual


def _handler(answer: Route, live: ServerState, stores: Stores, workers: Mapping[str, Workers], usual: str) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        query = {name: request.query.getall(name) for name in request.query}
        stale = _MAX_STALE.search(request.headers.get("Cache-Control", ""))
        name, body = request.match_info.get("name", ""), await request.read()
        context = RequestContext(live, stores, caller(request), name, query, body, int(stale[1]) if stale else 0)
        pool = workers[_pool_for(query, answer, usual)]
        live.requests_under_way += 1
        try:
            return await respond(request, pool, lambda: as_json(answer(context)))
        finally:
            live.requests_under_way -= 1

    return handle
