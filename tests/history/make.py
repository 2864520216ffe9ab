"""Messages for the tests of stores and sinks."""

from types import SimpleNamespace

from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.serve import report_routes
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
MIB, GIB = 2**20, 2**30
T0 = (now_ms() // HOUR - 30) * HOUR
"""A whole hour that is over, and younger than any retention."""


def sample(seq, node="n1", epoch="e1", start=T0, cluster="c", **fields):
    fields = {"ts": start + seq * 10 * SECOND, "interval": 10.0, **fields}
    return Sample(v=1, cluster=cluster, node=node, epoch=epoch, seq=seq, **fields)


def part(id="7", since=T0, user="ana", **fields):
    return JobSample(id=id, since=since, user=user, **fields)


def job(id="7", state="running", submit=T0 - MINUTE, start=T0, user="ana", **fields):
    return Job(id=id, state=state, submit=submit, start=start, user=user, **fields)


def finished(id="7", state="completed", end=T0 + HOUR, ts=T0 + DAY, cluster="c", **fields):
    return FinishedRun(v=1, cluster=cluster, scheduler="slurm", ts=ts, job=job(id, state, end=end, **fields))


def snapshot(jobs=(), nodes=(), ts=T0, **fields):
    return Snapshot(scheduler="slurm", ts=ts, interval=30.0, jobs=list(jobs), nodes=list(nodes), **fields)


def finding(id="job_idle/7", opened=T0, cluster="c", **fields):
    fields = {"rule": "job_idle", "severity": "warning", "summary": "It is idle.", "advice": "End it.", **fields}
    return Finding(v=1, cluster=cluster, id=id, opened=opened, **fields)


def write(store, samples):
    """Store samples as if each had reached the broker at once."""
    return store.write_samples((s, s.ts) for s in samples)


def answer_report(store, settings, query, only_user):
    """Return a report's rows, asked for with the API's parameters."""
    context = SimpleNamespace(
        query={name: [value] for name, value in query.items()},
        stores=SimpleNamespace(get=lambda: store),
        live=SimpleNamespace(settings=settings),
        scope=only_user and Viewer(only_user),
    )
    return report_routes.report(context).items
