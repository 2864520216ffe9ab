"""Finished runs from lsb.acct, whose fields are known by position."""

import re
from collections.abc import Iterable, Iterator

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import convert_each, numbered
from nodetide_agent.poller.schedulers.common.values import amount, count, epoch, seconds_between
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.lsf import terms
from nodetide_schemas.scheduler import Job

RECORD_START = re.compile(r'"([A-Z_0-9]+)" "[\d.]+" (\d+) ')

_FIELD = re.compile(r'"((?:[^"]++|"")*+)"|(\S+)')
_DONE_BIT = 64
_RUSAGE_FIELDS = 19
_HOST_RUSAGE_FIELDS = 5
_RECORD_LINES = 1000
_SIGNAL_BITS = 0x7F
_GPU_REQUEST = re.compile(r"ngpus_(?:physical|excl_p|excl_t|shared)=([\d.]+)(/task)?")


def logged_at(line: str) -> int | None:
    match = RECORD_START.match(line)
    return epoch(match[2]) if match else None


def read_accounting(lines: Iterable[str]) -> Iterator[Job | BadRow]:
    return convert_each(_records(lines), _job)


def _records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join the lines of a record whose quoted text has line breaks.

    A quote in a user's text is doubled, so that text cannot imitate the start of a record.
    """
    first, parts, in_quotes = 0, [""], False
    for number, line in numbered(lines):
        if not in_quotes or RECORD_START.match(line) or len(parts) > _RECORD_LINES:
            if first:
                yield first, "\n".join(parts)
            first, parts, in_quotes = number, [], False
        parts.append(line)
        in_quotes ^= line.count('"') % 2 == 1
    if first:
        yield first, "\n".join(parts)


class _Fields:
    def __init__(self, record: str) -> None:
        self._fields = [bare or quoted.replace('""', '"') for quoted, bare in _FIELD.findall(record)]
        self._position = 0

    def take(self, number: int) -> list[str]:
        taken = self._fields[self._position : self._position + number]
        self._position += number
        if len(taken) < number:
            raise ValueError("it lacks some of JOB_FINISH's fields")
        return taken

    def take_count(self) -> int:
        (length,) = self.take(1)
        if not length.isdigit():
            raise ValueError(f"it has {length[:20]!r} where the length of a list should be")
        return int(length)

    def take_list(self, width: int = 1) -> list[str]:
        """Take a count, and that many items."""
        return self.take(self.take_count() * width)


def _job(record: str) -> Job | None:
    start = RECORD_START.match(record)
    if not start:
        raise ValueError("it is not an lsb.acct record")
    if start[1] != "JOB_FINISH":
        return None
    fields = _Fields(record)
    _, _, ended, number, uid, _, asked, submitted, _, _, started, user, queue, *_ = fields.take(22)
    fields.take_list()  # the hosts that were asked for
    hosts = fields.take_list()
    status, _, name, command = fields.take(4)
    user_cpu, system_cpu, *_ = map(amount, fields.take(_RUSAGE_FIELDS))
    _, project, wait_status, _, _, _, index, peak_kib, *_, exit_info = fields.take(16)

    job = terms.new_job(number, index, "DONE" if (count(status) or 0) & _DONE_BIT else "EXIT")
    if job.state == "failed":
        job.state = terms.STATE_BY_EXIT_INFO.get(count(exit_info) or 0, job.state)
    job.name, job.user, job.uid = terms.safe_name(name, command), user or None, count(uid)
    job.account, job.queues = project or None, [queue] if queue else []
    job.submit, job.start, job.end = epoch(submitted), epoch(started), epoch(ended)
    job.cpus = job.cpus_req = count(asked)
    if job.submit is None or job.end is None or not (started.isdigit() and status.isdigit()):
        raise ValueError("its status, or its time of submission, start or finishing, is not a number")
    if job.start:
        terms.place(job, hosts)
        job.time_waited, job.time_used = seconds_between(job.submit, job.start), seconds_between(job.start, job.end)
        job.cpu_s = None if user_cpu is None or system_cpu is None else user_cpu + system_cpu
        job.mem_peak = values.times(count(peak_kib), 1024) or None
        if (result := count(wait_status)) is not None:
            job.signal = result & _SIGNAL_BITS or None
            job.exit_code = None if job.signal else result >> 8 & 0xFF
    _add_later_fields(job, fields)
    return job


def _add_later_fields(job: Job, fields: _Fields) -> None:
    """Read the run limit, GPUs and run time, which releases from 9.1 record."""
    try:
        fields.take(14)
        fields.take_list(2)  # submission extensions
        for _ in range(fields.take_count()):
            fields.take(_HOST_RUSAGE_FIELDS)
            fields.take_list(2)  # that host's extensions
        run_limit, _options, _mean_mem, requirements, *_others, run_time = fields.take(14)
    except ValueError:
        return
    job.time_limit = amount(run_limit) or None
    if job.start and job.time_used is not None and (ran := amount(run_time)) is not None:
        job.time_used = min(ran, job.time_used)
    if job.start and (gpus := _GPU_REQUEST.search(requirements)):
        job.gpus = values.times(count(gpus[1]), job.cpus if gpus[2] else job.nodes)
