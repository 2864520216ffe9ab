"""Records of `scontrol show node`, `partition` and `job`, on one line each or several."""

import re
from collections.abc import Callable, Iterator
from datetime import tzinfo

from nodetide_agent.schedulers.formats import BadRow, SavedRecord
from nodetide_agent.schedulers.slurm import jobs, values
from nodetide_agent.schedulers.slurm.job_details import parse_node_lines
from nodetide_agent.schedulers.slurm.node_states import parse_node_state
from nodetide_agent.schedulers.slurm.resources import parse_gpus, parse_tres
from nodetide_agent.schedulers.slurm.sinfo import other_name, preempts
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Node, Queue

_PAIR = re.compile(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)")
_NODE_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\s@]+@[^\]]+\]|$)", re.MULTILINE)
_JOB_REASON = re.compile(r"\sReason=(.*?) (?:FailedNode|Dependency)=")
# What Slurm prints after a job's name. A name that only mentions `UserId=` does not match it.
_AFTER_NAME = re.compile(
    r"\s(?:\s{0,8}HetJobIdSet=\S+\s)?\s{0,8}UserId=([^\s(]+)\((\d+)\) GroupId=[^\n(]{0,256}\((\d+)\)"
    r"(?= MCS_label=\S+\s+Priority=\d+ Nice=)"
)
_REQUEST_KEYS = ("TresPerJob", "TresPerNode", "TresPerTask", "TresPerSocket")


class _Fields(dict[str, str]):
    """`Key=value` pairs. The first of a key wins, since free text comes last. A missing one reads as empty."""

    def __init__(self, record: str) -> None:
        super().__init__(reversed(_PAIR.findall(record)))

    def __missing__(self, key: str) -> str:
        return ""

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if key not in self]:
            raise ValueError(f"the record has no {missing[0]}, so it may be cut short")


def _records(text: str, first_key: str) -> Iterator[tuple[int, str]]:
    line = 1
    for record in re.split(rf"(?m)^(?=[ \t]*{first_key}=)", text):
        if record.strip():
            yield line, record
        line += record.count("\n")


def _read(records: Iterator[tuple[int, str]], parse: Callable[[str], SavedRecord]) -> Iterator[SavedRecord | BadRow]:
    for line, record in records:
        try:
            yield parse(record)
        except ValueError as error:
            yield BadRow(line, str(error))


def read_nodes(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return _read(_records(text, "NodeName"), _node)


def read_partitions(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return _read(_records(text, "PartitionName"), _queue)


def read_jobs(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return _read(_job_records(text), lambda record: _job(record, zone))


def _job_records(text: str) -> Iterator[tuple[int, str]]:
    """A line that starts with `JobId=` before the owner has been named is still part of a job's name."""
    first_line, pieces = 0, list[str]()
    for line, piece in _records(text, "JobId"):
        first_line = first_line if pieces else line
        pieces.append(piece)
        if _AFTER_NAME.search(piece) or "JobName=" not in pieces[0]:
            yield first_line, "".join(pieces)
            pieces = []
    if pieces:
        yield first_line, "".join(pieces)


def _node(record: str) -> Node:
    fields = _Fields(record)
    fields.require("NodeName", "CPUTot", "State")
    name = fields["NodeName"]
    state = parse_node_state(fields["State"])
    reason = _NODE_REASON.search(record)
    node = Node(
        name=name,
        hostname=other_name(fields["NodeHostName"], name),
        address=other_name(fields["NodeAddr"], name),
        available=state.available,
        state=state.base,
        flags=state.flags,
        native_state=state.native,
        reason=reason[1].strip() if reason else None,
        queues=sorted(values.name_list(fields["Partitions"])),
        cpus=values.count(fields["CPUTot"]),
        cpus_alloc=values.count(fields["CPUAlloc"]),
        sockets=values.count(fields["Sockets"]),
        mem=values.size(fields["RealMemory"], values.MIB),
        mem_alloc=values.size(fields["AllocMem"], values.MIB),
        mem_free=values.size(fields["FreeMem"], values.MIB),
        load=None if fields["CPULoad"] in values.ABSENT else float(fields["CPULoad"]),
        gpus=parse_gpus(fields["Gres"]).total,
        features=values.name_list(fields["AvailableFeatures"]),
        os=" ".join(match[1].split()) if (match := re.search(r"\sOS=(\S+(?: [^\s=]+(?!\S))?)", record)) else None,
        arch=values.text(fields["Arch"]),
    )
    if "GresUsed" in fields:
        node.gpus_alloc = parse_gpus(fields["GresUsed"]).total
    elif parse_tres(fields["CfgTRES"]).gpus or not (node.gpus and node.cpus_alloc):
        node.gpus_alloc = parse_tres(fields["AllocTRES"]).gpus or 0
    return node


def _queue(record: str) -> Queue:
    fields = _Fields(record)
    fields.require("PartitionName", "State")
    return Queue(
        name=fields["PartitionName"],
        available=fields["State"] == "UP",
        default=fields["Default"] == "YES",
        cpus=values.count(fields["TotalCPUs"]),
        time_limit=values.duration(fields["MaxTime"]),
        default_time_limit=values.duration(fields["DefaultTime"]),
        preemption=preempts(fields["PreemptMode"]),
    )


def _job(record: str, zone: tzinfo | None) -> Job:
    before, _, rest = record.partition(" JobName=")
    owners = list(_AFTER_NAME.finditer(rest))
    if len(owners) != 1:
        raise ValueError("the job's text imitates scontrol's own" if owners else "the record names no job and owner")
    owner = owners[0]
    # What follows `Command=` is the user's text again.
    own, *users = re.split(r"\sCommand=", rest[owner.end() :], maxsplit=1)
    fields = _Fields(f"{before} {own}")
    fields.require("JobId", "JobState", "NumCPUs")
    reason = _JOB_REASON.search(own)
    job = Job(
        id=fields["JobId"],
        name=rest[: owner.start()],
        user=owner[1],
        uid=int(owner[2]),
        gid=int(owner[3]),
        account=values.text(fields["Account"]),
        qos=values.text(fields["QOS"]),
        queues=jobs.queue_list(fields["Partition"]),
        state=jobs.controller_state(fields["JobState"]),
        reason=reason[1] if reason else None,
        priority=float(fields["Priority"]),
        submit=values.moment(fields["SubmitTime"], zone),
        eligible=values.moment(fields["EligibleTime"], zone),
        start=values.moment(fields["StartTime"], zone),
        end=values.moment(fields["EndTime"], zone),
        time_limit=values.duration(fields["TimeLimit"]),
        time_used=values.duration(fields["RunTime"]),
        restarts=values.count(fields["Restarts"]) or None,
        cpus=values.count(fields["NumCPUs"]),
        nodes=values.count(fields["NumNodes"]),
        tasks=values.count(fields["NumTasks"]) or None,
        node_list=values.text(fields["NodeList"]),
    )
    job.exit_code, job.signal = values.exit_of_text(fields["ExitCode"])
    if fields["ArrayTaskId"]:
        jobs.set_array(job, fields["ArrayJobId"], fields["ArrayTaskId"])
    elif fields["HetJobId"]:
        jobs.set_heterogeneous(job, fields["HetJobId"], fields["HetJobOffset"])
    last = dict(_PAIR.findall("".join(users)))
    per_job, per_node, per_task, per_socket = (last.get(key, "") for key in _REQUEST_KEYS)
    tres = values.text(fields["AllocTRES"]) or fields["TRES"] or fields["ReqTRES"]
    jobs.settle(job, parse_tres(tres), (per_job, per_node, per_task, per_socket))
    jobs.set_resized(job, values.moment(fields["ResizeTime"], zone))
    if job.state in ACTIVE_STATES:
        details = parse_node_lines(own)
        if details.allocations:
            jobs.set_allocations(job, details.allocations, details.gres)
        else:
            job.allocations = jobs.plain_allocations(job)
    return job
