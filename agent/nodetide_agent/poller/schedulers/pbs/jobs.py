"""PBS job attributes, from qstat or from accounting, as jobs."""

import re
from collections.abc import Iterator
from datetime import tzinfo

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import (
    Fields,
    UnreadableState,
    convert_each,
    fold_tasks,
    merge_allocations,
    name_gpus,
    node_list,
)
from nodetide_agent.poller.schedulers.common.values import count, duration, first_known, seconds_between, size, total
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.losses import lose_value, optional
from nodetide_agent.poller.schedulers.pbs.listings import NAME, Entries
from nodetide_schemas.limits import MAX_DEPENDENCIES
from nodetide_schemas.scheduler import Allocation, Job

_ID = re.compile(r"([0-9]{1,19})(?:\[([0-9]{0,10})\])?(?:\.\S*)?")
_CPU_INDICES = r"[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*"
_HOST_CHUNK = re.compile(rf"([^/\s]+)/({_CPU_INDICES})(?:\*([0-9]{{1,9}}))?")
_CHUNK_WITH_RANKS = re.compile(r"(?:^|\+)(?:([0-9]{1,9}):)?[^+]*?\bmpiprocs=([0-9]{1,9})")
_REQUESTS = ("select", "nodes", "pmem")
_ENDED = "CFX"
_STATES = {
    **dict.fromkeys("QHWT", "pending"),
    **dict.fromkeys("RB", "running"),
    **dict.fromkeys("SU", "suspended"),
    "E": "completing",
    # How a job ended is told by its exit status. M is a job that has moved to another server.
    **dict.fromkeys(f"{_ENDED}M", "unknown"),
}
# PBS Pro ends a job with these for its wall time, CPU time, memory and virtual memory.
_LIMIT_EXITS = {-29: "timeout", -28: "timeout", -27: "out_of_memory", -26: "out_of_memory"}
_TORQUE_LIMIT_EXITS = {-12: "timeout", -11: "timeout", -10: "out_of_memory"}
_TORQUE_ANY_LIMIT = -10  # Early releases have this one status for every limit.
_SIGNALLED = 256
_DELETED_SUBSTATE = "91"
_NO_PROJECT = "_pbs_project_default"


def split_id(text: str) -> tuple[str, str | None]:
    """Split `12[3].server` into its number and its index, which is empty for a whole array."""
    match = _ID.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a PBS job id")
    return match[1], match[2]


def read_jobs(entries: Entries, zone: tzinfo | None) -> Iterator[Job | BadRow]:
    """Convert a listing. An array stands for its waiting tasks, unless the listing shows its tasks one by one."""
    ids = (_ID.fullmatch(fields[NAME]) for _, fields in entries)
    unfolded = {match[1] for match in ids if match and match[2]}

    def convert(fields: Fields) -> Job | None:
        number, index = split_id(fields[NAME])
        if index != "":
            return job_from(fields, zone)
        return None if number in unfolded else _folded_array(fields, zone)

    return convert_each(entries, convert)


def _folded_array(fields: Fields, zone: tzinfo | None) -> Job | None:
    if fields.get("job_state", "") in tuple(_ENDED):
        return None
    if fields.get("job_state") not in _STATES:
        raise UnreadableState(split_id(fields[NAME])[0], fields.get("job_state"))
    job = job_from({**fields, "job_state": "H" if fields.get("job_state") == "H" else "Q"}, zone)
    indices = fields.get("array_indices_remaining") or fields.get("job_array_request", "").partition("%")[0]
    if indices == "-":
        return None
    tasks = optional("the array's indices", values.index_ranges, indices) if indices else None
    fold_tasks(job, tasks)
    return job if tasks is None or any(tasks) else None


def job_from(fields: Fields, zone: tzinfo | None) -> Job:
    number, index = split_id(fields[NAME])
    job_id, letter = f"{number}[{index}]" if index else number, fields.get("job_state", "").strip()
    if letter not in _STATES:
        raise UnreadableState(job_id, letter)
    ended = letter in tuple(_ENDED)
    state = _STATES[letter]
    waiting = state == "pending"

    def moment(*names: str) -> int | None:
        return values.moment(next((fields[name] for name in names if name in fields), None), zone)

    # A job that waits to run again still shows the last run's start, hosts and use.
    run: Fields = {} if waiting else fields
    allocations = _allocations(run)
    project = fields.get("project")
    job = Job(
        id=job_id,
        display_id=f"{number}[]" if index == "" else None,
        array_id=None if index is None else number,
        array_task=count(index),
        name=fields.get("Job_Name"),
        user=fields.get("Job_Owner", "").partition("@")[0] or fields.get("euser") or None,
        account=fields.get("Account_Name") or (None if project == _NO_PROJECT else project) or None,
        queues=[fields["queue"]] if fields.get("queue") else [],
        state=state,
        held=letter == "H",
        reason=values.short_reason(fields.get("comment")) if waiting else None,
        priority=values.integer(fields.get("Priority")),
        submit=moment("ctime"),
        eligible=moment("etime"),
        start=None if waiting else moment("stime", "start_time"),
        end=moment("obittime", "comp_time", "mtime") if ended else None,
        time_limit=duration(fields.get("Resource_List.walltime")),
        cpu_time_limit=duration(fields.get("Resource_List.cput")),
        time_used=duration(run.get("resources_used.walltime")),
        allocations=allocations,
        node_list=node_list(allocations),
        cpu_s=duration(run.get("resources_used.cput")),
        mem_peak=size(run.get("resources_used.mem")) or None,
    )
    job.time_waited = seconds_between(job.submit, job.start)
    if job.start:
        job.work_dir = fields.get("init_work_dir") or fields.get("jobdir") or None
        job.output_file, job.mail_user = fields.get("Output_Path") or None, fields.get("Mail_Users") or None
    if starts := count(fields.get("run_count") or fields.get("start_count")):
        job.restarts = starts if waiting else starts - 1
    _add_resources(job, fields)
    if waiting:
        job.depends_on = _waited_for(fields.get("depend", "")) or None
        job.not_before = moment("Execution_Time") if letter == "W" else None
    else:
        _add_request(job, fields)
    if ended:
        _add_outcome(job, fields)
    return job


def _waited_for(depend: str) -> list[str]:
    """Read `afterok:7.server@server:8.server,beforeany:9.server`. Other jobs wait for this one under `before`."""
    lists = (entry.strip().split(":") for entry in depend.split(","))
    ids = (_ID.fullmatch(job.partition("@")[0]) for kind, *jobs in lists if kind.startswith("after") for job in jobs)
    return [f"{found[1]}[{found[2]}]" if found[2] else found[1] for found in ids if found][:MAX_DEPENDENCIES]


def _add_request(job: Job, fields: Fields) -> None:
    asked = {name: fields[f"Resource_List.{name}"] for name in _REQUESTS if fields.get(f"Resource_List.{name}")}
    # PBS Pro rewrites a request for nodes as a select statement, and derives the totals from it.
    job.submit_options = {"select": asked["select"]} if "select" in asked else asked or None
    job.tasks = _ranks(asked.get("select", "")) or None


def _ranks(select: str) -> int:
    return sum(int(chunk[1] or 1) * int(chunk[2]) for chunk in _CHUNK_WITH_RANKS.finditer(select))


def _add_resources(job: Job, fields: Fields) -> None:
    nodes, cpus, gpus = _torque_request(fields.get("Resource_List.nodes", ""))
    job.nodes_req = first_known(count(fields.get("Resource_List.nodect")), nodes)
    job.cpus_req = first_known(count(fields.get("Resource_List.ncpus") or fields.get("Resource_List.procs")), cpus)
    job.gpus_req = first_known(count(fields.get("Resource_List.ngpus")), gpus)
    per_process = values.times(size(fields.get("Resource_List.pmem")), job.cpus_req)
    job.mem_req = first_known(size(fields.get("Resource_List.mem")), per_process)
    job.nodes = len(job.allocations) or job.nodes_req
    job.cpus = first_known(total(part.cpus for part in job.allocations), job.cpus_req)
    job.gpus = first_known(total(part.gpus for part in job.allocations), job.gpus_req)
    job.mem = first_known(total(part.mem for part in job.allocations), job.mem_req)
    if len(job.allocations) == 1:
        job.allocations[0].mem, job.allocations[0].gpus = job.mem, job.gpus


def _torque_request(text: str) -> tuple[int | None, int | None, int | None]:
    """Read a request such as `4:ppn=24:gpus=1+bignode:ppn=2` as nodes, CPUs and GPUs."""
    if not text:
        return None, None, None
    nodes = cpus = gpus = 0
    for part in text.partition("#")[0].split("+"):
        first, *properties = part.split(":")
        each = dict(item.partition("=")[::2] for item in properties)
        repeats = (count(first) if first.isdecimal() else None) or 1  # otherwise it names a host or a property
        nodes += repeats
        cpus += repeats * (count(each.get("ppn")) or 1)
        gpus += repeats * (count(each.get("gpus")) or 0)
    return nodes, cpus, gpus or None


def _allocations(fields: Fields) -> list[Allocation]:
    """Join `exec_host`, which names each chunk's host, to `exec_vnode`, which has each chunk's resources."""
    parts = []
    for chunk in filter(None, fields.get("exec_host", "").split("+")):
        match = _HOST_CHUNK.fullmatch(chunk)
        if not match:
            # Some hosts are unknown, so the request is the better measure of the job.
            lose_value("exec_host", f"{chunk[:40]!r} is not a host with its CPUs")
            return []
        parts.append(Allocation(node=match[1], cpus=int(match[3]) if match[3] else values.count_indices(match[2])))
    chunks = re.findall(r"\(([^()]*)\)", fields.get("exec_vnode", ""))
    if len(chunks) == len(parts):
        for part, chunk in zip(parts, chunks, strict=True):
            part.mem = total(size(text) for text in re.findall(r":mem=([^:+]*)", chunk))
            part.gpus = total(count(text) for text in re.findall(r":ngpus=([^:+]*)", chunk))
    merged = merge_allocations(parts)
    # Torque alone says which GPUs, as in `cn1-gpu/0+cn1-gpu/3`.
    name_gpus(merged, (item.rpartition("-gpu/")[::2] for item in fields.get("exec_gpus", "").split("+")))
    if any(part.gpus for part in merged):
        for part in merged:
            part.gpus = part.gpus or 0
    return merged


def _add_outcome(job: Job, fields: Fields) -> None:
    status = values.integer(fields.get("Exit_status") or fields.get("exit_status"))
    limit_exits = _LIMIT_EXITS if "Resource_List.select" in fields else _LIMIT_EXITS | _TORQUE_LIMIT_EXITS
    out_of_time = job.time_limit and (job.time_used or 0) >= job.time_limit
    if status is None:
        job.state = "unknown" if job.start else "cancelled"
    elif status > _SIGNALLED:
        job.signal = status - _SIGNALLED
        deleted = fields.get("substate") == _DELETED_SUBSTATE
        job.state = "timeout" if out_of_time else "cancelled" if deleted else "failed"
    else:
        job.exit_code = status
        job.state = limit_exits.get(status, "failed" if status else "completed")
        if status == _TORQUE_ANY_LIMIT and job.state == "out_of_memory" and out_of_time:
            job.state = "timeout"
