"""PBS's accounting log: a line an event, as `time;type;id;name=value ...`."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo

from nodetide_agent.poller.schedulers.common.records import convert_each, numbered
from nodetide_agent.poller.schedulers.common.values import local_ms
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.pbs.jobs import job_from, split_id
from nodetide_agent.poller.schedulers.pbs.listings import NAME
from nodetide_schemas.scheduler import Job

EVENT = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (\d\d):(\d\d):(\d\d);([A-Za-z]);([^;]*);(.*)")

_PAIR = re.compile(r"""(?<!\S)([\w.-]+)=(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S*))""")
_AS_IN_QSTAT = {"user": "Job_Owner", "account": "Account_Name", "start": "stime", "end": "obittime"}


def read_accounting(lines: Iterable[str], zone: tzinfo | None) -> Iterator[Job | BadRow]:
    """Give a run for each job that ended, was run again, or was deleted while it waited."""
    return convert_each(numbered(lines), _Events(zone).take)


def logged_at(line: str) -> int | None:
    event = EVENT.match(line)
    try:
        return _event_time(event, None) if event else None
    except (ValueError, OverflowError):
        return None


def _event_time(event: re.Match[str], zone: tzinfo | None) -> int:
    month, day, year, hour, minute, second = map(int, event.groups()[:6])
    return local_ms(datetime(year, month, day, hour, minute, second), zone)


class _Events:
    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._waiting: dict[str, str] = {}
        self._deleted_by: dict[str, str] = {}

    def take(self, line: str) -> Job | None:
        event = EVENT.match(line.strip())
        if not event:
            raise ValueError("it is not `time;type;id;message`")
        kind, job_id, message = event.groups()[6:]
        if kind == "Q":
            self._waiting[job_id] = message
        elif kind == "S":
            self._waiting.pop(job_id, None)
        elif kind == "D":
            return self._deleted(job_id, message, _event_time(event, self._zone))
        elif kind in "ER":
            self._waiting.pop(job_id, None)
            return self._ended(job_id, message, again=kind == "R")
        return None

    def _deleted(self, job_id: str, message: str, moment: int) -> Job | None:
        requestor = _fields(message).get("requestor", "").partition("@")[0]
        queued = _fields(self._waiting.pop(job_id, ""))
        if "ctime" not in queued or split_id(job_id)[1] == "":
            self._deleted_by[job_id] = requestor
            return None
        job = job_from({**queued, NAME: job_id, "job_state": "F"}, self._zone)
        job.end, job.cancelled_by = moment, requestor or None
        return job

    def _ended(self, job_id: str, message: str, *, again: bool) -> Job | None:
        fields = _fields(message)
        # An array's own record repeats its tasks', and Torque says nothing of a run that it repeats.
        if split_id(job_id)[1] == "" or (again and "obittime" not in fields):
            return None
        job = job_from({**fields, NAME: job_id, "job_state": "F"}, self._zone)
        if job.end is None or job.submit is None:
            raise ValueError(f"job {job.id} has no ctime or no end, so the line may be cut short")
        if job.start is None and fields.get("stime", "0") != "0":
            raise ValueError(f"job {job.id} has no readable start, which is part of what names a run")
        if again:
            job.state = "requeued"
        elif job_id in self._deleted_by and job.state in ("failed", "cancelled", "unknown"):
            job.state, job.cancelled_by = "cancelled", self._deleted_by.pop(job_id) or None
        return job


def _fields(message: str) -> dict[str, str]:
    """Read the pairs. The name is not quoted, so it is all that lies between `jobname=` and the last `queue=`."""
    before, marked, rest = message.partition(" jobname=")
    name, queue, after = rest.rpartition(" queue=")
    if marked and queue:
        message = f"{before}{queue}{after}"
    fields: dict[str, str] = {"Job_Name": name} if marked and queue else {}
    for key, *forms in _PAIR.findall(message):
        fields.setdefault(_AS_IN_QSTAT.get(key, key), "".join(forms))
    return fields
