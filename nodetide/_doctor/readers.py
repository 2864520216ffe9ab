"""Whether the store and the server are there, and keep up."""

import time
from collections.abc import Iterator

from nodetide._doctor.check import Check
from nodetide_consumers.client.api import DEFAULT_SERVER, ApiClient
from nodetide_consumers.sinks.run import sink_group
from nodetide_consumers.store import open_store, url_scheme
from nodetide_consumers.wording import duration
from nodetide_runtime.transport import TransportError, transport_for
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES

_LATE_S = 60.0
_WATCH_THE_SINK_S = 5.0
_MANY_MESSAGES = 100_000


def check_store(settings: Settings, *, with_lag: bool) -> Iterator[Check]:
    if not settings.store:
        yield Check("store", "skipped", "none is set here; give --store URL to check one")
        return
    if settings.sink.monster or url_scheme(settings.store) in ("mysql", "mariadb"):
        yield Check("store", "skipped", "only nodetide's own tables are checked; the sink's log tells of this one")
        return
    try:
        with open_store(
            settings.store, settings.cluster, read_only=True, password_file=settings.sink.password_file
        ) as store:
            group, upkeep_error = sink_group(settings.cluster, store.id), store.upkeep_error()
    except NodetideError as error:
        yield Check("store", "failed", str(error), "Check the URL, the password and that the database is running.")
        return
    yield Check("store", "ok", f"{settings.store} can be read")
    if upkeep_error:
        fix = "Put that right, or the store will grow without end. The sink tries again by itself."
        yield Check("upkeep", "failed", upkeep_error, fix)
    if with_lag:
        try:
            yield _check_sink(settings, group)
        except TransportError as error:
            yield Check("sink", "skipped", f"its offsets cannot be read as this user ({error})")


def _check_sink(settings: Settings, group: str) -> Check:
    with transport_for(settings, "doctor").reader(group) as reader:
        before = now = reader.group_lag([SAMPLES])
        deadline = time.monotonic() + _WATCH_THE_SINK_S
        while now.behind and now.done == before.done and time.monotonic() < deadline:
            time.sleep(0.5)
            now = reader.group_lag([SAMPLES])
    if now.behind and now.done == before.done:
        fix = "Start `nodetide sink` for this store. If it is running, its log says what it waits for."
        return Check("sink", "failed", f"{now.behind:,} samples wait, and none is being stored", fix)
    if now.behind > _MANY_MESSAGES:
        return Check("sink", "warning", f"it is {now.behind:,} samples behind", "If that does not fall, add a sink.")
    return Check("sink", "ok", f"it is {now.behind:,} samples behind")


def check_server(settings: Settings, *, expected: bool) -> Iterator[Check]:
    server = settings.server or DEFAULT_SERVER
    if not (expected or settings.server):
        yield Check("server", "skipped", "none is set here; give --server URL to check one")
        return
    try:
        with ApiClient(settings) as client:
            summary = client.cluster()
    except NodetideError as error:
        yield Check(
            "server", "failed", str(error), "Check that `nodetide serve` runs there, and the [client] settings."
        )
        return
    if summary.cluster != settings.cluster:
        found = f"{server} serves cluster {summary.cluster}, not {settings.cluster}"
        yield Check("server", "failed", found, "Give every role the same --cluster.")
    elif not summary.connected:
        yield Check("server", "failed", f"{server} cannot read Kafka", "Run `nodetide doctor serve` with its settings.")
    elif summary.lag > _LATE_S or not summary.ready:
        found = f"{server} is still catching up, and is {duration(summary.lag)} behind"
        yield Check("server", "warning", found, "If that does not fall, give it a core of its own.")
    else:
        nodes = summary.capacity
        yield Check("server", "ok", f"{server} has {nodes.nodes_up} of {nodes.nodes} nodes up")
