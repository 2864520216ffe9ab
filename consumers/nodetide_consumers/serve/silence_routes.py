"""Lists, makes and ends silences. These are the only routes that change anything."""

import secrets
from collections.abc import Callable

import msgspec
from aiohttp import web
from msgspec.structs import replace

from nodetide_consumers.live.view import ClusterView, UserView
from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.serve.access import Caller, caller, for_users, viewer
from nodetide_consumers.serve.job_route import find_live
from nodetide_consumers.serve.listing import Listing, QueryString
from nodetide_consumers.serve.responses import JSON, respond
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.serve.workers import Workers
from nodetide_runtime.transport import Cause, TransportError
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text
from nodetide_schemas.silences import LONGEST_SILENCE_S, MAX_REASON_LENGTH, Silence, SilenceRequest

# These count the silences in force and those that ended in the last day, which also bounds the topic's growth.
MOST_OF_ONE_USER = 100
MOST_BEFORE_USERS_ARE_REFUSED = 5000
MOST_SILENCES = 10_000

SILENCES = Listing(Silence, ("id", "finding", "jobs", "nodes", "user", "rule", "reason", "by"), ("end", "id"))


def add_silence_routes(
    app: web.Application, live: ServerState, readers: Workers, *, asks_for_credentials: bool
) -> None:
    # One thread, so that two requests cannot both take the last place under a limit.
    writer = Workers("silence", threads=1, queue=32)

    async def write(request: web.Request, change: Callable[[Caller], Silence]) -> web.StreamResponse:
        _refuse_other_origins(request)
        who = caller(request)
        if who.name is None and not asks_for_credentials:
            raise web.HTTPForbidden(
                text="this server lets anyone in without asking who they are, so it takes no silences: "
                "set serve.token_file, or unset serve.insecure and serve.trust_local_users"
            )
        return await respond(request, writer, lambda: encode(_publish(live, change(who))))

    async def listed(request: web.Request) -> web.StreamResponse:
        query = {name: request.query.getall(name) for name in request.query}
        return await respond(request, readers, lambda: encode(_list(live, viewer(request), query)))

    async def add(request: web.Request) -> web.StreamResponse:
        body, content_type = await request.read(), request.content_type
        return await write(request, lambda who: _new_silence(live, who, _decode(body, content_type)))

    async def end(request: web.Request) -> web.StreamResponse:
        return await write(request, lambda who: _ended_silence(live, who, request.match_info["name"]))

    async def clean_up(_: web.Application) -> None:
        writer.shut_down()

    app.on_cleanup.append(clean_up)
    app.router.add_get("/api/v1/silences", for_users(listed))
    app.router.add_post("/api/v1/silences", for_users(add))
    app.router.add_delete("/api/v1/silences/{name}", for_users(end))


def _refuse_other_origins(request: web.Request) -> None:
    """A browser sends its user's credentials with whatever another site's page asks of this server."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    # The browser's own verdict comes first, since a proxy may have changed Host. Over plain HTTP it gives none.
    if site is not None:
        is_own = site == "same-origin"
    else:
        is_own = origin is None or origin.lower() in (
            f"{scheme}://{request.host.lower()}" for scheme in ("http", "https")
        )
    if not is_own:
        raise web.HTTPForbidden(text="this route refuses requests from another site's page")


def _decode(body: bytes, content_type: str) -> SilenceRequest:
    # No form can send this type, and no other site's script can without asking first.
    if content_type != JSON:
        raise web.HTTPUnsupportedMediaType(text=f"send the silence with Content-Type: {JSON}")
    try:
        asked = msgspec.json.decode(body, type=SilenceRequest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NodetideError(f"that is not a silence: {str(error)[:300]}") from None
    if sum(map(bool, (asked.finding, asked.job, asked.nodes, asked.user))) != 1:
        raise NodetideError("a silence names exactly one of finding, job, nodes and user")
    if not 1 <= asked.duration <= LONGEST_SILENCE_S:
        raise NodetideError(f"a silence lasts from one second to {LONGEST_SILENCE_S // 86_400} days")
    if not 1 <= len(asked.reason.strip()) <= MAX_REASON_LENGTH:
        raise NodetideError(f"a silence needs a reason, of at most {MAX_REASON_LENGTH} characters")
    return asked


def _known(live: ServerState, *, to_change: bool) -> list[Silence]:
    silences = live.silences
    if silences.problem and (to_change or not silences.is_loaded):
        raise web.HTTPServiceUnavailable(text=f"silencing is unavailable, since {silences.problem}")
    return silences.all()


def _list(live: ServerState, user: str | None, query: QueryString) -> object:
    query, now = dict(query), live.feed.now()
    ended = query.pop("ended", ["false"])[-1]
    if ended not in ("true", "false", "any"):
        raise NodetideError(f"ended must be true, false or any, not {ended!r}")
    visible = [each for each in _known(live, to_change=False) if user in (None, each.user)]
    wanted = [each for each in visible if ended == "any" or (each.end <= now) == (ended == "true")]
    return SILENCES.answer(wanted, query)


def _new_silence(live: ServerState, who: Caller, asked: SilenceRequest) -> Silence:
    user = who.name if who.role == "user" else None
    if user is not None and not (asked.finding or asked.job):
        raise web.HTTPForbidden(text="only administrators may silence a node or a user: name one of your jobs")
    _check_room(_known(live, to_change=True), user)
    if not live.ready:
        raise web.HTTPServiceUnavailable(text="this server is still reading Kafka: try again in a moment")
    now = live.feed.now()
    silence = Silence(
        v=1,
        cluster=live.settings.cluster,
        id=secrets.token_hex(6),
        start=now,
        end=now + int(asked.duration * 1000),
        user=asked.user,
        rule=asked.rule,
        reason=clean_text(asked.reason.strip()),
        by=who.name,
    )
    if asked.finding:
        silence.finding, silence.user = asked.finding, _user_of_finding(live, user, asked.finding)
    elif asked.job:
        silence.jobs, silence.user = _jobs_and_owner(live, user, asked.job)
    elif asked.nodes:
        silence.nodes, silence.hosts = _nodes_and_hosts(live, asked.nodes)
    return silence


def _check_room(known: list[Silence], user: str | None) -> None:
    counted = "silences that are in force or ended in the last day"
    if user is not None and sum(each.by == user for each in known) >= MOST_OF_ONE_USER:
        raise web.HTTPTooManyRequests(text=f"a user may have {MOST_OF_ONE_USER} {counted}")
    if len(known) >= (MOST_SILENCES if user is None else MOST_BEFORE_USERS_ARE_REFUSED):
        raise web.HTTPTooManyRequests(text=f"the cluster has {len(known):,} {counted}, and takes no more")


def _user_of_finding(live: ServerState, user: str | None, name: str) -> str | None:
    for finding in live.findings.open():
        # A node's finding may name a user, as for stray processes, but it is still the operators' to silence.
        if finding.id == name and (user is None or (finding.user == user and finding.job is not None)):
            return finding.user
    raise web.HTTPNotFound(text=f"no open finding{'' if user is None else ' of your jobs'} has the id {name!r}")


def _jobs_and_owner(live: ServerState, user: str | None, name: str) -> tuple[list[str], str | None]:
    """Return the ids by which findings name this job. Another user's job is answered as if there were none."""
    view: ClusterView = live.view() if user is None else UserView(live.view(), Viewer(user))
    if jobs := find_live(view, name):
        arrays = {job.scheduled.array_id if job.scheduled else None for job in jobs}
        array = arrays.pop() if len(arrays) == 1 else None
        return [array] if array and (len(jobs) > 1 or array == name) else [job.id for job in jobs], jobs[0].user
    for finding in live.findings.open():
        if finding.job == name and user in (None, finding.user):
            return [name], finding.user
    raise web.HTTPNotFound(text=f"no job {name!r}{'' if user is None else ' of yours'} is pending or running")


def _nodes_and_hosts(live: ServerState, typed: list[str]) -> tuple[list[str], list[str]]:
    """Refuse a name that is unknown, since a silence with a mistake in it would quiet nothing and say nothing."""
    known = {name: (name, name) for finding in live.findings.open() for name in finding.nodes}
    for node in live.view().node_states.values():
        names = node.name, node.host or node.name
        known |= dict.fromkeys(names, names)
    if unknown := [name for name in typed if name not in known]:
        others = f", nor are {len(unknown) - 1:,} more of these" if unknown[1:] else ""
        raise web.HTTPNotFound(text=f"the node {unknown[0]!r} is not known{others}")
    host_of = dict(known[name] for name in typed)
    return list(host_of), [host for name, host in host_of.items() if host != name]


def _ended_silence(live: ServerState, who: Caller, name: str) -> Silence:
    user, now = who.name if who.role == "user" else None, live.feed.now()
    for silence in _known(live, to_change=True):
        if silence.id == name and user in (None, silence.user):
            if user not in (None, silence.by):
                raise web.HTTPForbidden(text="an administrator made this silence, so only an administrator may end it")
            return silence if silence.end <= now else replace(silence, end=now, ended_by=who.name)
    raise web.HTTPNotFound(text=f"no silence has the id {name!r}")


def _publish(live: ServerState, silence: Silence) -> Silence:
    if silence in live.silences.all():
        return silence
    try:
        live.silences.publish(silence)
    except TransportError as error:
        is_sure = error.cause in (Cause.DENIED, Cause.NO_TOPIC, Cause.TOO_LARGE)
        outcome = "nothing was changed" if is_sure else "the change may not have been made"
        raise web.HTTPServiceUnavailable(text=f"{outcome}, since {live.silences.explain(error)}") from None
    return silence
