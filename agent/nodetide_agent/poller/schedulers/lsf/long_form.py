"""The prose of `bjobs -l` and `bacct -l`."""

import re
from collections.abc import Iterator
from datetime import UTC, tzinfo

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.lsf import terms
from nodetide_schemas.scheduler import Job

HEADING = re.compile(r"^Job <([0-9]+(?:\[[0-9]+\])?)>, ", re.MULTILINE)

_WRAP = " " * 21
_EVENT = re.compile(r"\w{3} (\w{3} +\d\d? \d\d:\d\d:\d\d)( \d{4})?: (.*)")
_STARTED = re.compile(r"(?:\[\d+\] )?(?:Started|Dispatched|\d+ Processors)", re.IGNORECASE)
_ENDED = re.compile(r"Done successfully|Exited|Completed <")
_HOST_LIST = re.compile(r"(?:<[^<>]+> ?)+")
_USE_TABLE = re.compile(r"CPU_T +WAIT +TURNAROUND +STATUS +HOG_FACTOR +MEM +SWAP\n *(\S+) +\S+ +\S+ +\S+ +\S+ +(\S+)")


def read_long_form(text: str, zone: tzinfo | None) -> Iterator[Job | BadRow]:
    blocks: list[tuple[int, list[list[str]]]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if HEADING.match(line):
            blocks.append((number, [[line]]))
        elif blocks and line.startswith(_WRAP):
            blocks[-1][1][-1].append(line[len(_WRAP) :])
        elif blocks and line.strip():
            blocks[-1][1].append([line])
    return convert_each(blocks, lambda lines: _job(["".join(parts) for parts in lines], zone))


def _item(heading: str, label: str) -> str | None:
    # Editors drop the blanks at which a line was wrapped.
    found = re.findall(rf", ?{label} ?<([^<>]*)>", heading)
    if len(found) > 1:
        raise ValueError(f"its name or command imitates the field {label}: save it with -json")
    return found[0] if found else None


def _job(lines: list[str], zone: tzinfo | None) -> Job:
    heading, body = lines[0], "\n".join(lines[1:])
    status, job_id = _item(heading, "Status"), heading[len("Job <") : heading.index(">")]
    if status is None:
        raise ValueError("it has no Status")
    events = [match for line in lines[1:] if (match := _EVENT.match(line))]
    job = terms.new_job(job_id, None, status, events[-1][3] if events else "")
    job.name = terms.safe_name(_item(heading, "Job ?Name"), None)
    job.user, job.account = _item(heading, "User") or None, _item(heading, "Project") or None
    job.queues = [queue] if (queue := _item(heading, "Queue")) else []
    if limit := re.search(r"RUNLIMIT *\n *([\d.]+) min", body):
        job.time_limit = terms.minutes(limit[1])
    if asked := re.search(r", (\d{1,9}) (?:Processors Requested|Task\(s\))", body):
        job.cpus = job.cpus_req = int(asked[1])
    _add_events(job, events, zone)
    if table := _USE_TABLE.search(body):
        job.cpu_s, job.mem_peak = values.amount(table[1]), values.size(table[2]) or None
    if used := re.findall(r"The CPU time used is ([\d.]+) seconds", body):
        job.cpu_s = values.amount(used[-1])
    if peak := re.search(r"MAX MEM: ([\d.]+ \w+)", body):
        job.mem_peak = values.size(peak[1])
    if code := re.search(r"Exited with exit code (\d{1,3})", body):
        job.exit_code = int(code[1])
    elif job.state == "completed":
        job.exit_code = 0
    return job


def _add_events(job: Job, events: list[re.Match[str]], zone: tzinfo | None) -> None:
    submitted = next((event for event in events if event[3].startswith("Submitted")), None)
    starts = (event for event in reversed(events) if _STARTED.match(event[3]) and "<" in event[3])
    started = None if job.state == "pending" else next(starts, None)
    ended = next((event for event in events if _ENDED.match(event[3])), None)
    # The year is printed only under LSB_DISPLAY_YEAR=Y. Without it the times are unknown, but not their differences.
    job.submit, job.start, job.end = (
        values.calendar_time(event[1] + (event[2] or ""), zone) if event else None
        for event in (submitted, started, ended)
    )
    job.time_waited = values.first_known(values.seconds_between(job.submit, job.start), _gap(submitted, started))
    job.time_used = values.first_known(values.seconds_between(job.start, job.end), _gap(started, ended))
    if started:
        where = started[3].rpartition("Slot(s)")[2]
        hosts = _HOST_LIST.search(where)
        terms.place(job, re.findall(r"<([^<>]+)>", hosts[0] if hosts else ""))


def _gap(earlier: re.Match[str] | None, later: re.Match[str] | None) -> float | None:
    """Measure between two events of the same month, which needs no year."""
    if not earlier or not later or earlier[1][:3] != later[1][:3]:
        return None
    return values.seconds_between(*(values.calendar_time(f"{event[1]} 2000", UTC) for event in (earlier, later)))
