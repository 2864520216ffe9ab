"""What jobs hold on each node, how they asked for memory and where their mail goes, from `scontrol -d show job`.

That output prints users' text unquoted, so a name or a comment can imitate any line of it. It is believed only for
jobs that squeue listed, only when one record claims the id, and only when that record agrees with squeue.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.delimited import split_stream
from nodetide_agent.poller.schedulers.slurm.hostlist import expand_hosts, known_hosts
from nodetide_agent.poller.schedulers.slurm.submit_options import lacks_memory_option
from nodetide_schemas.scheduler import ACTIVE_STATES, Allocation, Job

_RECORD_START = "\nJobId="
_NODE_LINE = re.compile(r"Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+) GRES(?:_IDX)?=(\S*)")
_RESIZE_TIME = re.compile(r"\n   ResizeTime=(\d+)")
_MEMORY = re.compile(r"\d+ MinMemory(CPU|Node)=")
_MAIL_USER = re.compile(r"\n   MailUser=(\S+) MailType=")
_RETRY_AFTER_POLLS = 10
# The controller keeps an ended job for minutes, so how it asked for memory, and its address, can wait for a few polls.
_MEMORY_EVERY_POLLS = 3


class Details(NamedTuple):
    allocations: list[Allocation]
    gres: list[str]
    resized_at: int | None = None
    mem_option: str | None = None
    mail_user: str | None = None


def parse_node_lines(text: str) -> Details:
    """Read lines such as `Nodes=n[1-2] CPU_IDs=0-3 Mem=400 GRES=gpu:a100:2(IDX:0-1)`."""
    details = Details([], [])
    for hosts, cpu_ids, mem, gres in _NODE_LINE.findall(text):
        cpus, mem_bytes = _cpu_count(cpu_ids), int(mem) * values.MIB or None
        for node in expand_hosts(hosts):
            details.allocations.append(Allocation(node=node, cpus=cpus, mem=mem_bytes))
            details.gres.append(gres)
    return details


@lru_cache(maxsize=4096)
def _cpu_count(cpu_ids: str) -> int | None:
    return sum(map(len, values.ranges(cpu_ids))) if cpu_ids else None


def read_details(chunks: Iterable[bytes], listed: Iterable[Job], wanted: Mapping[str, Job]) -> dict[str, Details]:
    names = {job.id: job.name for job in listed if job.name and "\n" in job.name}
    claims: dict[str, Details | None] = {}
    for job_id, record in _records(chunks, names):
        if job := wanted.get(job_id):
            claims[job_id] = None if job_id in claims else _checked(record, job)
    return {job_id: details for job_id, details in claims.items() if details}


def _records(chunks: Iterable[bytes], names: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Give each id with its record, less a name of several lines."""
    pieces = split_stream(chunks, _RECORD_START.encode())
    for piece in pieces:
        record = piece.removeprefix("JobId=")
        job_id = record[: record.find(" ")]
        if name := names.get(job_id):
            for _ in range(name.count(_RECORD_START)):
                record += _RECORD_START + next(pieces, "")
            record = record.replace(f"JobName={name}", "", 1)
        yield job_id, record


def _checked(record: str, job: Job) -> Details | None:
    # The lines that follow hold the user's command, paths and comment.
    head, _, rest = record.partition("\n   MinCPUsNode=")
    if not (details := optional("scontrol's Nodes", parse_node_lines, head[head.rfind("\n   Socks/Node=") :])):
        return None
    nodes = tuple(allocation.node for allocation in details.allocations)
    if nodes != known_hosts(job.node_list):
        details = Details([], [])
    if memory := _MEMORY.match(rest):
        details = details._replace(mem_option="mem-per-cpu" if memory[1] == "CPU" else "mem")
    if mail := _MAIL_USER.search(rest):
        details = details._replace(mail_user=jobs.mail_address(mail[1]))
    if resize := _RESIZE_TIME.search(head):
        return details._replace(resized_at=optional("ResizeTime", values.moment, resize[1]))
    return details if details.allocations or (details.mem_option and job.state not in ACTIVE_STATES) else None


_Life = tuple[str, int | None, str | None]


class KnownDetails:
    """Remembers details while a job keeps its start and its nodes, so that most polls need no scontrol."""

    def __init__(self) -> None:
        self._known: dict[_Life, Details] = {}
        self._retry_at: dict[_Life, int] = {}
        self._polls = 0

    def missing(self, listed: Collection[Job], resized: Collection[str], gpu_nodes: Collection[str]) -> dict[str, Job]:
        """Return the jobs of a new poll whose totals do not say it all, and that are not known yet."""
        self._polls += 1
        needy = {
            _life(job): job
            for job in listed
            if job.id in resized
            or (job.state in ACTIVE_STATES and (job.gpus or job.nodes != 1 or job.node_list in gpu_nodes))
        }
        all_needy = needy | {_life(job): job for job in listed if job.state == "running" or lacks_memory_option(job)}
        self._known = {life: details for life, details in self._known.items() if life in all_needy}
        self._retry_at = {life: at for life, at in self._retry_at.items() if life in all_needy and at > self._polls}
        if self._polls % _MEMORY_EVERY_POLLS == 1:
            needy = all_needy
        return {job.id: job for life, job in needy.items() if life not in self._known and life not in self._retry_at}

    def learn(self, wanted: Mapping[str, Job], found: Mapping[str, Details]) -> None:
        for job_id, job in wanted.items():
            if details := found.get(job_id):
                self._known[_life(job)] = details
            else:
                self._retry_at[_life(job)] = self._polls + _RETRY_AFTER_POLLS

    def apply(self, listed: Iterable[Job], resized: Collection[str]) -> None:
        for job in listed:
            if job.state == "pending":
                continue
            details = self._known.get(_life(job))
            if job.state in ACTIVE_STATES:
                if details and details.allocations:
                    jobs.set_allocations(job, details.allocations, details.gres)
                    job.mail_user = details.mail_user
                else:
                    job.allocations = jobs.plain_allocations(job)
            if details:
                jobs.set_resized(job, details.resized_at)
                if details.mem_option and lacks_memory_option(job):
                    each = (job.mem or 0) // (job.nodes or 1) // values.MIB
                    job.submit_options = {**(job.submit_options or {}), details.mem_option: f"{each}M"}
            elif job.id in resized:
                job.start = job.time_waited = None  # squeue's start is that of a run that has ended


def _life(job: Job) -> _Life:
    return job.id, job.start, job.node_list
