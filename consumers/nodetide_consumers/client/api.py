"""Asks `serve`'s HTTP API, and returns typed records."""

import ssl
import time
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from nodetide_runtime.secrets import read_secret, redact
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History, Run
from nodetide_schemas.past import ListedRun
from nodetide_schemas.settings import Settings
from nodetide_schemas.silences import Silence, SilenceRequest
from nodetide_schemas.state import ClusterSummary, GroupState, JobDetail, JobState, NodeDetail, NodeState, Page

AnswerT = TypeVar("AnswerT")

Moment = datetime | date | timedelta | int
"""A time: a datetime (local if naive), a day's local midnight, a timedelta before now, or Unix milliseconds."""

Filter = str | float | bool | Sequence[str] | None

DEFAULT_SERVER = "http://127.0.0.1:8433"
_EVERYTHING = 10**9


class NotFound(NodetideError):
    """The server knows no such node, user or job, or will not show it to this user."""


def to_ms(moment: Moment | None) -> int | None:
    if moment is None or isinstance(moment, int):
        return moment
    if isinstance(moment, timedelta):
        moment = datetime.now(UTC) - abs(moment)
    elif not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return int(moment.timestamp() * 1000)


class ApiClient:
    """Lists take `sort`, `search`, `limit` and any field as a filter, as the routes do, and are whole by default."""

    def __init__(self, settings: Settings) -> None:
        server = settings.server or DEFAULT_SERVER
        self._server = server if "://" in server else f"http://{server}"
        self._http = _connect(self._server, settings)
        self._timeout = settings.client.timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def cluster(self) -> ClusterSummary:
        return self.get("cluster", ClusterSummary)

    def nodes(self, **filters: Filter) -> list[NodeState]:
        return self._list("nodes", Page[NodeState], filters)

    def users(self, **filters: Filter) -> list[GroupState]:
        return self._list("users", Page[GroupState], filters)

    def accounts(self, **filters: Filter) -> list[GroupState]:
        return self._list("accounts", Page[GroupState], filters)

    def queues(self, **filters: Filter) -> list[GroupState]:
        return self._list("queues", Page[GroupState], filters)

    def jobs(self, **filters: Filter) -> list[JobState]:
        return self._list("jobs", Page[JobState], filters)

    def findings(self, **filters: Filter) -> list[Finding]:
        return self._list("findings", Page[Finding], filters)

    def silences(self, **filters: Filter) -> list[Silence]:
        return self._list("silences", Page[Silence], filters)

    def silence(
        self,
        *,
        duration: timedelta | float,
        reason: str,
        finding: str | None = None,
        job: str | int | None = None,
        nodes: Sequence[str] = (),
        user: str | None = None,
        rule: str | None = None,
    ) -> Silence:
        """Quiet one of a finding, a job, some nodes and a user. A number for `duration` is seconds."""
        asked = SilenceRequest(
            finding=finding,
            job=None if job is None else str(job),
            nodes=[nodes] if isinstance(nodes, str) else list(nodes),
            user=user,
            rule=rule,
            duration=duration.total_seconds() if isinstance(duration, timedelta) else duration,
            reason=reason,
        )
        return self._ask("silences", Silence, lambda path: self._http.post(path, json=msgspec.to_builtins(asked)))

    def end_silence(self, id: str) -> Silence:
        return self._ask(_path("silences", id), Silence, self._http.delete)

    def node(self, name: str) -> NodeDetail:
        return self.get(_path("nodes", name), NodeDetail)

    def user(self, name: str) -> GroupState:
        return self.get(_path("users", name), GroupState)

    def job(self, id: str | int, *, all_tasks: bool = True) -> JobDetail:
        """Without `all_tasks`, a large array comes with only its most telling tasks, which is far quicker."""
        detail = self.get(_path("jobs", id), JobDetail)
        if all_tasks and detail.tasks_omitted:
            detail.tasks, detail.tasks_omitted = self.job_tasks(id), 0
        return detail

    def job_tasks(self, id: str | int, **filters: Filter) -> list[JobState]:
        """Return an array's tasks in the order in which they started. The filters are `state`, `limit` and `offset`."""
        return self._list(f"{_path('jobs', id)}/tasks", Page[JobState], filters)

    def job_runs(self, id: str | int) -> list[Run]:
        """Return each stored run of a job or an array, with what was measured of it."""
        return self.get(f"{_path('jobs', id)}/runs", list[Run])

    def node_history(
        self, name: str, *, since: Moment | None = None, until: Moment | None = None, points: int | None = None
    ) -> History:
        return self._history(_path("nodes", name), since, until, points)

    def user_history(
        self, name: str, *, since: Moment | None = None, until: Moment | None = None, points: int | None = None
    ) -> History:
        return self._history(_path("users", name), since, until, points)

    def job_history(
        self, id: str | int, *, since: Moment | None = None, until: Moment | None = None, points: int | None = None
    ) -> History:
        return self._history(_path("jobs", id), since, until, points)

    def runs(
        self, *, since: Moment | str | None = None, until: Moment | str | None = None, **options: Filter
    ) -> list[ListedRun]:
        """Return the records of `nodetide jobs --json`. The options are named as that command's flags."""
        period = {"since": _as_text(since), "until": _as_text(until)}
        return self.get("runs", list[ListedRun], **{"limit": _EVERYTHING, **period, **options})

    def report(
        self,
        by: str | Sequence[str] = "user",
        *,
        since: Moment | str | None = None,
        until: Moment | str | None = None,
        **options: Filter,
    ) -> list[dict[str, Any]]:
        """Return the rows of `nodetide report --json`. The options are named as that command's flags."""
        by = by if isinstance(by, str) else ",".join(by)
        return self.get("report", list[dict[str, Any]], by=by, since=_as_text(since), until=_as_text(until), **options)

    def get(self, route: str, answer: type[AnswerT], /, **parameters: Filter) -> AnswerT:
        """Ask any route under /api/v1, and decode its JSON as `answer`."""
        given = {name: value for name, value in parameters.items() if value is not None}
        return self._ask(route, answer, lambda path: self._get_when_free(path, given))

    def _ask(self, route: str, answer: type[AnswerT], request: Callable[[str], httpx.Response]) -> AnswerT:
        try:
            response = request(f"api/v1/{route}")
        except httpx.HTTPError as error:
            cure = "start `nodetide up` or `nodetide serve`, or say where it is with --server"
            raise NodetideError(redact(f"no answer from nodetide at {self._server} ({error}): {cure}")) from None
        if not response.is_success:
            raise _refusal(response, redact(self._server))
        try:
            return msgspec.json.decode(response.content, type=answer)
        except msgspec.DecodeError as error:
            raise NodetideError(redact(f"{self._server} does not answer as nodetide does: {error}")) from None

    def _get_when_free(self, path: str, parameters: dict[str, Any]) -> httpx.Response:
        """A server whose queue is full says when to ask again. Do that for as long as an answer may take."""
        deadline = time.monotonic() + self._timeout
        while True:
            response = self._http.get(path, params=parameters)
            wait = response.headers.get("Retry-After", "")
            is_busy = response.status_code == httpx.codes.SERVICE_UNAVAILABLE and wait.isdecimal()
            if not is_busy or time.monotonic() + int(wait) > deadline:
                return response
            time.sleep(max(1, int(wait)))

    def _list(self, route: str, page: type[Page[AnswerT]], filters: dict[str, Filter]) -> list[AnswerT]:
        return self.get(route, page, **{"limit": _EVERYTHING, **filters}).items

    def _history(self, path: str, since: Moment | None, until: Moment | None, points: int | None) -> History:
        return self.get(f"{path}/history", History, since=to_ms(since), until=to_ms(until), points=points)


def _path(kind: str, name: str | int) -> str:
    return f"{kind}/{quote(str(name), safe='', errors='replace')}"


def _as_text(moment: Moment | str | None) -> str | None:
    """A date stays a date, so that it begins at midnight in the report's own time zone."""
    if moment is None or isinstance(moment, str):
        return moment
    return moment.isoformat() if type(moment) is date else str(to_ms(moment))


def _connect(server: str, settings: Settings) -> httpx.Client:
    token = read_secret("client.token", settings.client.token, settings.client.token_file)
    socket = server.removeprefix("unix://") if server.startswith("unix://") else None
    try:
        # Loading the system's authorities takes longer than most requests.
        verify = server.startswith("https:") and ssl.create_default_context(cafile=settings.client.ca_file)
    except OSError as error:
        raise NodetideError(f"cannot use client.ca_file {settings.client.ca_file}: {error}") from None
    try:
        return httpx.Client(
            base_url="http://localhost" if socket else server,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=settings.client.timeout,
            # With a transport of its own, the client ignores the proxies that login nodes set for the internet.
            transport=httpx.HTTPTransport(uds=socket, verify=verify),
        )
    except httpx.InvalidURL as error:
        raise NodetideError(redact(f"{server} is not a server's URL: {error}")) from None


def _refusal(response: httpx.Response, server: str) -> NodetideError:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return NodetideError(f"{server} wants credentials that it accepts: set client.token_file")
    try:
        reason = msgspec.json.decode(response.content, type=dict[str, str])["error"]
    except (msgspec.DecodeError, KeyError):
        return NodetideError(f"{server} answered {response.status_code} {response.reason_phrase}")
    return (NotFound if response.status_code == httpx.codes.NOT_FOUND else NodetideError)(reason)
