"""The tables of `top`."""

from typing import Any, NamedTuple

from rich.text import Text

from nodetide_consumers.advice.outcome import FAILED_STATES
from nodetide_consumers.model.job_totals import time_so_far
from nodetide_consumers.terminal.cells import TableColumn, known, number, plain, severity
from nodetide_consumers.terminal.silences import with_silence
from nodetide_consumers.wording import amount, duration, percent, size
from nodetide_schemas.findings import Finding
from nodetide_schemas.state import GroupState, JobState, NodeState, Page, UnlistedUse


class View(NamedTuple):
    page: type[Page[Any]]
    columns: list[TableColumn]
    sort: str
    filters: dict[str, str]
    """The API's filter for each of `top`'s that applies."""
    when_empty: str


def _node_state(node: NodeState, _: int) -> Text:
    if node.unlisted:
        return Text("unlisted" if node.up else "unlisted, silent", "dim")
    scheduled = ",".join(filter(None, [node.state, *node.flags]))
    if node.up:
        return plain(scheduled or "up", "yellow" if node.available is False else "")
    is_off = node.available is False or "powered_down" in node.flags
    return plain(scheduled or "unavailable", "dim") if is_off else Text("not reporting", "red")


def _job_state(job: JobState, _: int) -> Text:
    return plain(job.state, "red" if job.state in FAILED_STATES else "" if job.state == "running" else "dim")


def _job_time(job: JobState, now: int) -> str | None:
    return known(duration, time_so_far(job, now))


_QUEUES = TableColumn("QUEUE", "queues", lambda record, _: ",".join(record.queues) or None, drop=5)

NODE_COLUMNS = [
    TableColumn("NODE", "name", lambda node, _: node.name, is_flexible=True),
    TableColumn("STATE", "state", _node_state, is_flexible=True),
    _QUEUES,
    number("JOBS", "jobs", amount, 2),
    number("CPUS", "cpus", amount),
    number("ALLOC", "cpus_alloc", amount, 1),
    number("CPU%", "cpu_busy", percent),
    number("LOAD", "load1", amount, 4),
    number("MEMORY", "mem_total", size, 3),
    number("MEM%", "mem_share", percent),
    number("GPUS", "gpus", amount, 6),
    number("GPU%", "gpu_busy", percent, 1),
    TableColumn("REASON", "reason", lambda node, _: node.reason or "", drop=7, is_flexible=True),
]
_USE_COLUMNS = [
    number("CPUS", "cpus_alloc", amount),
    number("USED", "cpus_used", amount, 3),
    number("CPU%", "cpu_efficiency", percent),
    number("MEMORY", "mem_used", size, 4),
    number("MEM%", "mem_efficiency", percent),
    number("GPUS", "gpus_alloc", amount, 6),
    number("GPU%", "gpu_efficiency", percent, 2),
]
USER_COLUMNS = [
    TableColumn("USER", "name", lambda user, _: user.name, is_flexible=True),
    number("RUN", "jobs_running", amount),
    number("PEND", "jobs_pending", amount),
    *_USE_COLUMNS,
]
JOB_COLUMNS = [
    TableColumn("JOB", "id", lambda job, _: job.display_id or job.id),
    TableColumn("USER", "user", lambda job, _: job.user, is_flexible=True),
    TableColumn("NAME", "name", lambda job, _: job.name, is_flexible=True),
    _QUEUES,
    TableColumn("STATE", "state", _job_state, drop=1),
    TableColumn("TIME", "start", _job_time, True, 3),
    number("NODES", "nodes", amount, 7),
    *_USE_COLUMNS,
    TableColumn("REASON", "reason", lambda job, _: job.reason or "", drop=8, is_flexible=True),
]
UNLISTED_COLUMNS = [
    TableColumn("USER", "user", lambda use, _: use.user, is_flexible=True),
    TableColumn("NODE", "node", lambda use, _: use.node, is_flexible=True),
    number("SESSIONS", "sessions", amount),
    number("PROCS", "procs", amount, 1),
    number("USED", "cpus_used", amount),
    number("MEMORY", "mem_used", size),
    number("GPUS USED", "gpus_used", amount, 2),
]
FINDING_COLUMNS = [
    TableColumn("SEVERITY", "severity", lambda finding, _: severity(finding)),
    TableColumn("AGE", "opened", lambda finding, now: duration(max(0, now - finding.opened) / 1000), True),
    TableColumn("USER", "user", lambda finding, _: finding.user, drop=1),
    TableColumn("FINDING", "summary", with_silence, is_flexible=True),
]

VIEWS = {
    "jobs": View(
        Page[JobState],
        JOB_COLUMNS,
        "-cpus_used",
        {"user": "user", "queue": "queues", "node": "node", "state": "state"},
        "No job is running or waiting.",
    ),
    "nodes": View(
        Page[NodeState],
        NODE_COLUMNS,
        "-cpu_busy",
        {"queue": "queues", "node": "name", "state": "state"},
        "No node is known.",
    ),
    "users": View(Page[GroupState], USER_COLUMNS, "-cpus_used", {"user": "name"}, "Nobody has a job."),
    "findings": View(
        Page[Finding], FINDING_COLUMNS, "-severity", {"user": "user", "node": "nodes"}, "No finding is open."
    ),
    "unlisted": View(
        Page[UnlistedUse],
        UNLISTED_COLUMNS,
        "-cpus_used",
        {"user": "user", "node": "node"},
        "Nothing runs outside the scheduler.",
    ),
}
