"""The real HTTP server over state that a test folds by hand, with no Kafka."""

from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.app import make_app
from nodetide_consumers.serve.listening import listening
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.store import open_store
from nodetide_schemas.codec import encode
from nodetide_schemas.scheduler import Allocation, FinishedRun, Job
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.serve import ServeSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import FINDINGS, GIB, SAMPLES, SILENCE, SNAPSHOT, T0, finding, part, sample
from tests.services.processes import free_port


def example_live(store=None, messages=None, more=(), **serve):
    """Return live state at T0 that has folded the example cluster, and `more`."""
    if messages is None:
        messages = [*SAMPLES, *split_snapshot(SNAPSHOT, "hpc", "p1", 0), *FINDINGS, *more]
    feed = SimpleNamespace(
        stream=lambda: [(message, T0, encode(message)) for message in messages],
        now=lambda: T0,
        ownership=SimpleNamespace(owns_fleet=True, partitions={0}),
        caught_up=True,
        connected=True,
        **dict.fromkeys(("lag_seconds", "lag_messages", "messages", "unreadable", "errors"), 0),
    )
    serve = ServeSettings(listen=f"127.0.0.1:{free_port()}", **serve)
    live = ServerState(Settings(cluster="hpc", store=store, serve=serve), feed)
    live.silences._adopt({SILENCE.id: SILENCE})
    live.step()
    return live


@contextmanager
def serving(live, change_app=None, **client_options):
    """Yield a client whose `app` is the application that it talks to."""
    settings = live.settings.serve
    app = make_app(live, AccessControl(settings))
    if change_app:
        change_app(app)
    url = f"{'https' if settings.tls_cert_file else 'http'}://{settings.listen}"
    with listening(app, settings), httpx.Client(base_url=url, trust_env=False, timeout=60, **client_options) as client:
        client.app = app
        yield client


def example_store(directory=None, url=None):
    """Store the example's samples and some finished jobs. Id 90 was ana's, and later bernhard's."""
    url = url or f"sqlite:///{directory}/history.db"
    store = open_store(url, "hpc")

    def finish(job_id, user, minutes_ago, cpus_used=1.0, **fields):
        start = T0 - minutes_ago * 60_000
        job = Job(
            id=job_id,
            user=user,
            work_dir=f"/home/{user}",
            submit=start - 1000,
            start=start,
            end=start + 100_000,
            time_used=100,
            cpus=4,
            cpu_s=100,
            mem=4 * GIB,
            nodes=1,
            allocations=[Allocation(node="n2", cpus=4)],
            **{"state": "completed"} | fields,
        )
        for step in range(1, 4):
            taken = start + step * 10_000
            measured = part(job_id, user, since=start, cpus_used=cpus_used, cpu_s=10.0 * step, mem=GIB)
            store.write_samples([(sample("n2", step, epoch=f"e{minutes_ago}", ts=taken, jobs=[measured]), taken)])
        store.write_runs([FinishedRun(v=1, cluster="hpc", scheduler="slurm", ts=T0, job=job)])

    finish("90", "ana", 50)
    finish("90", "bernhard", 40, cpus_used=3.25, name="hushhush", account="secretlab")
    finish("91", "ana", 30, array_id="92", display_id="92_1", state="node_fail")
    finish("92", "ana", 20, array_id="92", display_id="92_2")
    finish("293", "bernhard", 10, cpus_used=3.25, name="hushhush", account="secretlab")
    store.write_samples([(replace(each, seq=9), T0) for each in SAMPLES])
    store.write_snapshot(SNAPSHOT, T0)
    store.write_findings(
        [finding("node_silent", "n2", nodes=["n2"], opened=T0 - 28 * 60_000, resolved=T0 - 27 * 60_000)]
    )
    while store.roll_up():
        pass
    store.close()
    return url


def parse_metrics(text):
    """Return each series' value, keyed by its name and then its label values without the cluster."""
    series = {}
    for family in text_string_to_metric_families(text):
        for each in family.samples:
            key = (each.name, *(value for name, value in each.labels.items() if name != "cluster"))
            assert key not in series
            series[key] = each.value
    return series
