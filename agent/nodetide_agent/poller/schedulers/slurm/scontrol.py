"""Records of `scontrol show node`, `partition` and `job`, on one line each or several."""

import re
from collections.abc import Iterator
from datetime import tzinfo
from functools import partial

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import BadRow, SavedRecord
from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.job_details import parse_node_lines
from nodetide_agent.poller.schedulers.slurm.node_states import node_state
from nodetide_agent.poller.schedulers.slurm.resources import gpus_in_use, parse_gpus, parse_tres
from nodetide_agent.poller.schedulers.slurm.sinfo import other_name, preempts
from nodetide_agent.poller.schedulers.slurm.submit_options import Asked
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Node, Queue

_PAIR = re.compile(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)")
_NODE_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\s@]+@[^\]]+\]|$)", re.MULTILINE)
_JOB_REASON = re.compile(r"\sReason=(.*?) (?:FailedNode|Dependency)=")
# What Slurm prints after a job's name. A name that only mentions `UserId=` does not match it.
_AFTER_NAME = re.compile(
    r"\s(?:\s{0,8}(?:HetJobIdSet|SLUID|OriginalSLUID)=\S+\s){0,3}"
    r"\s{0,8}UserId=([^\n(=]{1,256})\((\d+)\) GroupId=[^\n(]{0,256}\((\d+)\)"
    r"(?= MCS_label=[^\n=]{1,256}?\s+Priority=\d+ Nice=)"
)
_REQUEST_KEYS = ("TresPerJob", "TresPerNode", "TresPerTask", "TresPerSocket", "CpusPerTres", "MemPerTres")


def _fields(record: str, *needed: str) -> SlurmFields:
    """Read `Key=value` pairs. The first of a key wins, since free text comes last."""
    fields = SlurmFields(reversed(_PAIR.findall(record)))
    if missing := [key for key in needed if key not in fields]:
        raise ValueError(f"the record has no {missing[0]}, so it may be cut short")
    return fields


def _records(text: str, first_key: str) -> Iterator[tuple[int, str]]:
    line = 1
    for record in re.split(rf"(?m)^(?=[ \t]*{first_key}=)", text):
        if record.strip():
            yield line, record
        line += record.count("\n")


def read_nodes(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return convert_each(_records(text, "NodeName"), _node)


def read_partitions(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return convert_each(_records(text, "PartitionName"), _queue)


def read_jobs(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow]:
    return convert_each(_job_records(text), lambda record: _job(record, zone))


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
    fields = _fields(record, "NodeName", "CPUTot", "State")
    name = fields["NodeName"]
    state = node_state(name, fields["State"])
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
        cpus=fields.read("CPUTot", values.count),
        cpus_alloc=fields.read("CPUAlloc", values.count),
        sockets=fields.read("Sockets", values.count),
        mem=fields.read("RealMemory", values.mebibytes),
        mem_alloc=fields.read("AllocMem", values.mebibytes),
        mem_free=fields.read("FreeMem", values.mebibytes),
        load=fields.read("CPULoad", values.decimal),
        gpus=parse_gpus(fields["Gres"]).total,
        features=values.name_list(fields["AvailableFeatures"]),
        os=" ".join(match[1].split()) if (match := re.search(r"\sOS=(\S+(?: [^\s=]+(?!\S))?)", record)) else None,
        arch=values.text(fields["Arch"]),
    )
    if "GresUsed" in fields:
        node.gpus_alloc = gpus_in_use(fields["GresUsed"])
    elif "gres/shard" in fields["AllocTRES"]:
        node.gpus_alloc = None  # only `scontrol -d` says which GPUs the shards are of
    elif parse_tres(fields["CfgTRES"]).gpus or not (node.gpus and node.cpus_alloc):
        node.gpus_alloc = parse_tres(fields["AllocTRES"]).gpus or 0
    return node


def _queue(record: str) -> Queue:
    fields = _fields(record, "PartitionName", "State")
    return Queue(
        name=fields["PartitionName"],
        available=fields["State"] == "UP",
        default=fields["Default"] == "YES",
        cpus=fields.read("TotalCPUs", values.count),
        time_limit=fields.read("MaxTime", values.duration),
        default_time_limit=fields.read("DefaultTime", values.duration),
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
    fields = _fields(f"{before} {own}", "JobId", "JobState", "NumCPUs")
    reason = _JOB_REASON.search(own)
    moment = partial(values.moment, zone=zone)
    job = Job(
        id=fields["JobId"],
        name=rest[: owner.start()],
        user=owner[1],
        uid=int(owner[2]),
        gid=int(owner[3]),
        account=values.text(fields["Account"]),
        qos=values.text(fields["QOS"]),
        queues=jobs.queue_list(fields["Partition"]),
        state=jobs.listed_state(fields["JobId"], fields["JobState"]),
        reason=reason[1] if reason else None,
        priority=fields.read("Priority", values.decimal),
        submit=fields.read("SubmitTime", moment),
        eligible=fields.read("EligibleTime", moment),
        start=fields.read("StartTime", moment),
        end=fields.read("EndTime", moment),
        time_limit=fields.read("TimeLimit", values.duration),
        time_used=fields.read("RunTime", values.duration),
        restarts=fields.read("Restarts", values.count) or None,
        cpus=fields.read("NumCPUs", values.count),
        nodes=fields.read("NumNodes", values.count),
        tasks=fields.read("NumTasks", values.count) or None,
        node_list=values.text(fields["NodeList"]),
    )
    job.exit_code, job.signal, _ = fields.read("ExitCode", values.exit_of_text) or values.Exit()
    if job.state == "pending":
        jobs.set_dependencies(job, fields["Dependency"])
    else:
        jobs.note_worst_step(job, fields.read("DerivedExitCode", values.exit_of_text))
    if fields["ArrayTaskId"]:
        jobs.set_array(job, fields["ArrayJobId"], fields["ArrayTaskId"])
    elif fields["HetJobId"]:
        jobs.set_heterogeneous(job, fields["HetJobId"], fields["HetJobOffset"])
    last = dict(_PAIR.findall("".join(users)))
    per_job, per_node, per_task, per_socket, cpus_per_gpu, mem_per_gpu = (last.get(key, "") for key in _REQUEST_KEYS)
    asked = Asked(
        *(per_job, per_node, per_task, per_socket, cpus_per_gpu, mem_per_gpu),
        cpus_per_task=fields.read("CPUs/Task", values.count),
        mem_option="mem-per-cpu" if "MinMemoryCPU" in fields else "mem",
        mem=fields.read("MinMemoryCPU", values.mebibytes) or fields.read("MinMemoryNode", values.mebibytes),
    )
    tres = values.text(fields["AllocTRES"]) or fields["TRES"] or fields["ReqTRES"]
    jobs.settle(job, parse_tres(tres), asked)
    jobs.set_resized(job, fields.read("ResizeTime", moment))
    if job.state in ACTIVE_STATES:
        details = optional("Nodes", parse_node_lines, own)
        if details and details.allocations:
            jobs.set_allocations(job, details.allocations, details.gres)
        else:
            job.allocations = jobs.plain_allocations(job)
    return job
