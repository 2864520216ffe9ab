"""Finished runs, from the accounting file or from `qacct -j`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.documents import parse_json
from nodetide_agent.poller.schedulers.common.records import Fields, convert_each, flatten, node_list, numbered, required
from nodetide_agent.poller.schedulers.common.values import amount, count, seconds_between
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.gridengine.jobs import new_job
from nodetide_agent.poller.schedulers.gridengine.resources import Scopes, apply_requests, parse_requests, size
from nodetide_agent.poller.schedulers.losses import reading_from
from nodetide_schemas.scheduler import Allocation, Job

# The positions in accounting(5), under the names that qacct gives them.
_COLUMNS = {
    **dict(enumerate(("qname", "hostname", "group", "owner", "jobname", "jobnumber", "account", "priority"))),
    **dict(enumerate(("qsub_time", "start_time", "end_time", "failed", "exit_status", "ru_wallclock"), 8)),
    16: "ru_maxrss",
    **dict(enumerate(("project", "department", "granted_pe", "slots", "taskid", "cpu"), 31)),
}
_CATEGORY = 39
_END_TIME = 10
# A category may hold colons, so it runs up to the fields that follow it. Univa's go on with more.
_FROM_CATEGORY = re.compile(
    r"(?P<category>.*?):\d+\.\d+:(?P<pe_taskid>[^:]*):(?P<maxvmem>[\d.]+)"
    r"(?::\d+:\d+(?::[^:]*:(?P<deleted_by>[^:]*):(?P<maxrss>\d+))?(?::.*)?)?"
)
_JSON_NAMES = {
    "job_name": "jobname",
    "job_number": "jobnumber",
    "task_number": "taskid",
    "submission_time": "qsub_time",
}
_UNIVA_TIME = re.compile(r"\d\d/\d\d/\d{4} ")
_RESCHEDULED = {24, 25}
_LIMIT_ENFORCED = 37
_HOST_LOST = {18, 19, 21}
_KILLED = {17, 100}  # The job's own process died of a signal, and not one that it started.
_SIGKILL = 9
_SIGNALLED = 128
_MOST_SIGNALS = 64


class AccountingEntry(NamedTuple):
    job: Job
    is_task: bool
    """It is one process group of a parallel job, which has a record of its own besides."""


def is_record(line: str) -> bool:
    if line.startswith("{"):
        return all(f'"{name}"' in line for name in ("job_number", "qname", "submission_time"))
    fields = line.split(":")
    return len(fields) > _CATEGORY + 3 and all(fields[index].isdigit() for index in (5, 8, 9, 10))


def ended_at(line: str) -> int | None:
    if line.startswith("{"):
        found = re.search(r'"end_time": ?(\d+)', line)
        return values.epoch(found[1]) if found else None
    fields = line.split(":", _END_TIME + 1)
    return values.epoch(fields[_END_TIME]) if len(fields) > _END_TIME else None


def read_entries(lines: Iterable[str], scopes: Scopes) -> Iterator[AccountingEntry | BadRow]:
    records = ((number, line.strip()) for number, line in numbered(lines) if not line.startswith("#"))
    return convert_each(records, lambda line: _entry(_split(line), None, scopes))


def read_qacct(lines: Iterable[str], zone: tzinfo | None) -> Iterator[AccountingEntry | BadRow]:
    return convert_each(_qacct_blocks(lines), lambda fields: _entry(fields, zone, {}))


def _qacct_blocks(lines: Iterable[str]) -> Iterator[tuple[int, Fields]]:
    block: tuple[int, dict[str, str]] | None = None
    for number, line in numbered(lines):
        if line.startswith("Total System Usage"):
            break
        if line.startswith("=" * 20):
            if block:
                yield block
            block = number, {}
        elif block:
            name, _, value = line.partition(" ")
            block[1].setdefault(name, value.strip())
    if block:
        yield block


def join_tasks(entries: Iterable[AccountingEntry | BadRow]) -> Iterator[Job | BadRow]:
    """Add the CPU time of a parallel job's tasks to the job, whose own record comes after theirs."""
    tasks: defaultdict[str, list[Job]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry, BadRow):
            yield entry
        elif entry.is_task:
            tasks[entry.job.id].append(entry.job)
        else:
            job = entry.job
            if own := tasks.pop(job.id, None):
                job.cpu_s = sum(part.cpu_s or 0 for part in (job, *own))
                job.mem_peak_task = max(part.mem_peak_task or 0 for part in (job, *own)) or None
                job.mem_peak = None  # The tasks' peaks need not have come at once.
                hosts = dict.fromkeys(held.node for part in (job, *own) for held in part.allocations)
                job.allocations = [Allocation(node=host) for host in hosts]
                job.node_list = node_list(job.allocations)
            yield job


def _split(line: str) -> Fields:
    if line.startswith("{"):
        return _json_fields(line)
    columns = line.split(":", _CATEGORY)
    rest = _FROM_CATEGORY.fullmatch(columns[-1]) if len(columns) > _CATEGORY else None
    if not rest:
        raise ValueError("it lacks some of an accounting record's fields")
    fields = {name: columns[index] for index, name in _COLUMNS.items()} | rest.groupdict("")
    for name in ("qsub_time", "start_time", "end_time"):
        if not fields[name].isdigit():
            raise ValueError(f"its {name} is {fields[name][:40]!r}, which is not a number")
    return fields


def _json_fields(line: str) -> Fields:
    """Read the form that Open Cluster Scheduler writes from release 9."""
    try:
        record = parse_json(line)
    except SchedulerError:
        raise ValueError("it is damaged JSON") from None
    fields = flatten(record)
    if isinstance(record.get("usage"), dict):
        fields |= flatten(record["usage"])
    return {_JSON_NAMES.get(name, name.rpartition(".")[2]): value for name, value in fields.items()}


def _time(text: str, zone: tzinfo | None) -> int | None:
    if text == "-/-" or text.isdigit():
        return values.epoch(text)
    if _UNIVA_TIME.match(text):
        text = f"{text[6:10]}-{text[:2]}-{text[3:5]}{text[10:]}"
    if (moment := values.moment(text, zone)) is None:
        raise ValueError(f"{text[:40]!r} is not a time, and its times are part of what names a run")
    # qacct prints a time that was never set as the start of 1970, in a zone that may not be ours.
    return moment if moment > 86_400_000 else None


def _entry(fields: Fields, zone: tzinfo | None, scopes: Scopes) -> AccountingEntry:
    def given(name: str) -> str | None:
        return None if fields.get(name, "") in ("", "NONE", "undefined") else fields[name]

    reading_from(fields)
    task = given("taskid")
    job = new_job(required(fields, "jobnumber"), task if count(task) else None, "unknown")
    job.name, job.user, job.account = fields.get("jobname"), fields.get("owner") or None, given("project")
    job.queues = [queue] if (queue := given("qname")) else []
    job.submit, job.start, job.end = (
        _time(required(fields, name), zone) for name in ("qsub_time", "start_time", "end_time")
    )
    job.cpus = job.cpus_req = count(fields.get("slots"))
    if host := given("hostname"):
        # Only the leading host is recorded, and a parallel job may have had others.
        alone = job.cpus == 1
        job.allocations = [Allocation(node=host, cpus=1 if alone else None)]
        job.node_list, job.nodes = host, 1 if alone else None
    apply_requests(job, parse_requests(fields.get("category", "")), scopes, given("granted_pe"))
    if job.start:
        job.time_used = seconds_between(job.start, job.end)
        job.time_waited = seconds_between(job.submit, job.start)
        job.cpu_s = amount(fields.get("cpu", "").removesuffix("s"))
        job.mem_peak = size(given("maxrss")) or size(given("maxvmem")) or None
        # The kernel counts this in KiB, though some releases of qacct print it as if it were bytes.
        job.mem_peak_task = values.times(size(given("ru_maxrss")), 1024) or None
    _add_outcome(job, fields)
    return AccountingEntry(job, is_task=given("pe_taskid") is not None)


def _add_outcome(job: Job, fields: Fields) -> None:
    failed, status = (values.integer(required(fields, name).split()[0]) for name in ("failed", "exit_status"))
    if failed is None or status is None:
        raise ValueError("its failed or exit_status is not a number")
    if _SIGNALLED < status <= _SIGNALLED + _MOST_SIGNALS:
        job.signal = status - _SIGNALLED
    elif job.start:
        job.exit_code = status
    deleted_by = fields.get("deleted_by", "").partition("@")[0]
    killed = failed in _KILLED and job.signal == _SIGKILL
    over_time = job.time_limit is not None and (job.time_used or 0) >= job.time_limit - 1
    over_memory = bool(job.mem and (job.mem_peak or 0) >= job.mem)
    if failed in _RESCHEDULED:
        job.state = "requeued"
    elif failed == _LIMIT_ENFORCED:
        job.state = "out_of_memory" if over_memory and not over_time else "timeout"
    elif failed in _HOST_LOST:
        job.state = "node_fail"
    elif deleted_by not in ("NONE", ""):
        job.state, job.cancelled_by = "cancelled", deleted_by
    elif killed and over_time:
        job.state = "timeout"  # as releases before 8 record it
    elif killed and not deleted_by:
        # This is all that qdel leaves, where the release does not say who deleted a job.
        job.state = "out_of_memory" if over_memory else "cancelled"
    else:
        job.state = "failed" if failed or status else "completed"
