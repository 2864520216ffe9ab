"""What `bjobs`, `bhosts`, `bqueues` and `lshosts` print as a table with a header, or as JSON."""

import re
from collections.abc import Iterator
from datetime import tzinfo

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.documents import object_lines, parse_json
from nodetide_agent.poller.schedulers.common.records import (
    Fields,
    UnreadableState,
    convert_each,
    flatten,
    name_gpus,
    numbered,
    required,
)
from nodetide_agent.poller.schedulers.common.values import calendar_time, count, first_known, size
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.lsf import terms
from nodetide_schemas.scheduler import Job, Node, Queue

LsfRecord = Job | Node | Queue

_HEADER = re.compile(r"[A-Z_%/]+ *([^\w %/]?)")
_DOWN = {"unavail", "unreach", "closed_lim", "unlicensed"}
_CLOSED = {"closed_adm", "closed_lock", "closed_wind", "closed_ego", "closed_rc"}
_FULL = {"closed_full", "closed_excl", "closed_cu_excl"}
# A host's type is the site's own word. These are the ones that LSF comes with.
_MACHINES = {"X86_64": "x86_64", "LINUX_ARM64": "aarch64", "LINUXPPC64LE": "ppc64le", "LINUXPPC64": "ppc64"}
_PADDED_SUBMIT_TIME = re.compile(r" ([A-Z][a-z]{2} +\d\d? \d\d:\d\d(?::\d\d)?(?: \d{4})?) *$")


def json_rows(text: str) -> list[tuple[int, Fields]]:
    # A command may say that it is waiting for the master before it answers.
    document = parse_json(text[max(0, text.find("{")) :])
    records = document.get("RECORDS") if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise SchedulerError("the JSON has no list of RECORDS")
    lines = object_lines(text, len(records), outer=1)
    return [(line, _known(flatten(record))) for line, record in zip(lines, records, strict=True)]


def _known(fields: Fields) -> Fields:
    return {name.replace("/", "_"): value.strip() for name, value in fields.items() if value.strip() not in ("", "-")}


def read_table(text: str, zone: tzinfo | None) -> Iterator[LsfRecord | BadRow]:
    """Read a table whose header names its columns, split by blanks or by the delimiter that the header shows."""
    lines = numbered(text.split("\n"))
    header = next(lines)[1].strip()
    delimiter = (match[1] or None) if (match := _HEADER.match(header)) else None
    columns = [column.strip() for column in header.split(delimiter)]
    if delimiter is None and columns[-2:] == ["JOB_NAME", "SUBMIT_TIME"]:
        return _read_default_bjobs(list(lines), zone)
    return convert_each(lines, lambda line: row_from(_cells(line, columns, delimiter), zone))


def _cells(line: str, columns: list[str], delimiter: str | None) -> Fields:
    cells = line.split(delimiter)
    extra = len(cells) - len(columns)
    if extra > 0 and delimiter and "JOB_NAME" in columns and "COMMAND" not in columns:
        at = columns.index("JOB_NAME")
        cells[at : at + extra + 1] = [delimiter.join(cells[at : at + extra + 1])]
    if len(cells) != len(columns):
        raise ValueError(f"it has {len(cells)} columns, and the header has {len(columns)}: save it with -json")
    return _known(dict(zip(columns, cells, strict=True)))


def _read_default_bjobs(lines: list[tuple[int, str]], zone: tzinfo | None) -> Iterator[Job | BadRow]:
    """Read plain `bjobs` or `bjobs -w`. Without `-w`, a job's further hosts follow on lines of their own."""
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        if rows and line.startswith(" " * 20) and len(line.split()) == 1:
            rows[-1][1].append(line.strip())
        else:
            rows.append((number, [line]))

    def convert(row: list[str]) -> Job:
        words = row[0].split(maxsplit=5)
        submitted = _PADDED_SUBMIT_TIME.search(words[-1][-40:]) if len(words) == 6 else None
        if not submitted:
            raise ValueError("it does not have the header's columns")
        fields = dict(zip(("JOBID", "USER", "STAT", "QUEUE"), words, strict=False))
        rest = words[-1][: -len(submitted[0])].strip()
        if fields["STAT"] in ("PEND", "PSUSP"):
            rest = rest.removeprefix("- ")
        else:
            host, _, rest = rest.partition(" ")
            fields["EXEC_HOST"] = ":".join([host, *row[1:]])
        return job_from(_known({**fields, "JOB_NAME": rest, "SUBMIT_TIME": submitted[1]}), zone)

    return convert_each(rows, convert)


def row_from(fields: Fields, zone: tzinfo | None) -> LsfRecord:
    if "JOBID" in fields:
        return job_from(fields, zone)
    return queue_from(fields) if "QUEUE_NAME" in fields else node_from(fields)


def _seconds(text: str | None) -> float | None:
    return values.duration((text or "").removesuffix("second(s)"))


def job_from(fields: Fields, zone: tzinfo | None) -> Job:
    name = fields.get("JOB_NAME")
    index = fields.get("JOBINDEX") or terms.index_in_name(name)
    job = terms.new_job(required(fields, "JOBID"), index, fields.get("STAT", ""), fields.get("EXIT_REASON", ""))
    job.name = terms.safe_name(name, fields.get("COMMAND"))
    job.user, job.account = fields.get("USER"), fields.get("PROJ_NAME")
    job.queues = [fields["QUEUE"]] if "QUEUE" in fields else []
    job.submit = calendar_time(fields.get("SUBMIT_TIME"), zone)
    job.time_limit = terms.minutes(fields.get("RUNTIMELIMIT"))
    job.cpus_req = count(fields.get("NREQ_SLOT")) or count(fields.get("MIN_REQ_PROC"))
    job.cpus = count(fields.get("SLOTS")) or job.cpus_req
    job.gpus = count(fields.get("GPU_NUM"))
    limit_on_each_host = size(fields.get("MEMLIMIT"), bare_unit=0) or None
    if job.state == "pending":
        job.reason = values.short_reason(fields.get("PEND_REASON"))
        job.gpus_req, job.mem = job.gpus, limit_on_each_host
        return job
    terms.place(job, (fields.get("ALLOC_SLOT") or fields.get("EXEC_HOST", "")).split(":"))
    _add_gpus(job, fields.get("GPU_ALLOC", ""))
    if job.nodes == 1:
        job.mem = job.allocations[0].mem = limit_on_each_host
    job.start = calendar_time(fields.get("START_TIME"), zone)
    job.time_waited = values.seconds_between(job.submit, job.start)
    job.time_used, job.cpu_s = _seconds(fields.get("RUN_TIME")), _seconds(fields.get("CPU_USED"))
    job.mem_peak = size(fields.get("MAX_MEM"), bare_unit=0) or None
    # Before a job ends, its finish time is a forecast.
    if fields["STAT"] in ("DONE", "EXIT"):
        job.end = calendar_time(fields.get("FINISH_TIME"), zone)
        job.exit_code = 0 if fields["STAT"] == "DONE" else values.integer(fields.get("EXIT_CODE"))
    return job


def _add_gpus(job: Job, allocated: str) -> None:
    """Read `host1:0,1,0,1;host2:0`, which repeats a device for each task that uses it."""
    hosts = (item.partition(":") for item in allocated.split(";"))
    name_gpus(job.allocations, ((host, device) for host, _, devices in hosts for device in devices.split(",")))
    job.gpus = first_known(values.total(part.gpus for part in job.allocations), job.gpus)


def node_from(fields: Fields) -> Node:
    if not (native := fields.get("STATUS")):
        raise UnreadableState(required(fields, "HOST_NAME"), native)
    status = native.lower()
    cpus, held = count(fields.get("MAX")), count(fields.get("NJOBS"))
    # Without -w or -o, every kind of closure is just `closed`.
    closed = status in _CLOSED or (status == "closed" and values.node_state(cpus, held) != "allocated")
    return Node(
        name=required(fields, "HOST_NAME"),
        available=status not in _DOWN and not closed,
        state="down" if status in _DOWN else "allocated" if status in _FULL else values.node_state(cpus, held),
        flags=["not_responding"] if status in _DOWN else ["drain"] if closed else [],
        native_state=native,
        cpus=cpus,
        cpus_alloc=None if held is None else max(0, held - (count(fields.get("RSV")) or 0)),
        gpus=count(fields.get("NGPUS")),
        gpus_alloc=count(fields.get("NGPUS_ALLOC")),
    )


def add_host_facts(nodes: list[Node], lshosts: str) -> None:
    """Add what `lshosts -w` knows: HOST_NAME, type, model, cpuf, ncpus, maxmem, maxswp, server and (resources)."""
    rows = {words[0]: words for line in lshosts.split("\n") if len(words := line.split()) > 7}
    for node in nodes:
        if words := rows.get(node.name, []):
            node.arch = _MACHINES.get(words[1])
            node.os = "Linux" if node.arch or "LINUX" in words[1] else None
            node.cpus = first_known(node.cpus, count(words[4]))
            node.mem, node.swap = (size(word, bare_unit=1 << 20) for word in words[5:7])
            node.features = " ".join(words[8:]).strip("()").split()


def queue_from(fields: Fields) -> Queue:
    return Queue(
        name=required(fields, "QUEUE_NAME"),
        available=required(fields, "STATUS").lower() == "open:active",
        time_limit=terms.minutes(fields.get("MAX_RUNLIMIT")),
        cpu_time_limit=terms.minutes(fields.get("MAX_CPULIMIT")),
        max_running=count(fields.get("MAX")),
        max_user_running=count(fields.get("JL_U")),
    )
