"""Values that all of LSF's commands and logs share."""

import re
from collections.abc import Iterable

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import UnreadableState, merge_allocations, node_list
from nodetide_agent.poller.schedulers.losses import optional
from nodetide_schemas.scheduler import Allocation, Job

_ID = re.compile(r"([0-9]{1,19})(?:\[([0-9]{1,10})\])?")
_ARRAY_SUFFIX = re.compile(r"\[([0-9]{1,10})\]$")
_STATES = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT"), "pending"),
    **dict.fromkeys(("USUSP", "SSUSP"), "suspended"),
    "PROV": "configuring",
    "RUN": "running",
    "DONE": "completed",
    "EXIT": "failed",
    **dict.fromkeys(("UNKWN", "ZOMBI"), "unknown"),
}
# Each termination reason's number in lsb.acct, and the state that it leads to.
_TERMINATIONS = {
    "TERM_PREEMPT": (1, "preempted"),
    "TERM_RUNLIMIT": (5, "timeout"),
    "TERM_DEADLINE": (6, "deadline"),
    "TERM_FORCE_OWNER": (8, "cancelled"),
    "TERM_FORCE_ADMIN": (9, "cancelled"),
    "TERM_REQUEUE_OWNER": (10, "requeued"),
    "TERM_REQUEUE_ADMIN": (11, "requeued"),
    "TERM_CPULIMIT": (12, "timeout"),
    "TERM_OWNER": (14, "cancelled"),
    "TERM_ADMIN": (15, "cancelled"),
    "TERM_MEMLIMIT": (16, "out_of_memory"),
    "TERM_ZOMBIE": (19, "node_fail"),
    "TERM_SWAP": (20, "out_of_memory"),
    "TERM_BUCKET_KILL": (23, "cancelled"),
}
STATE_BY_EXIT_INFO = dict(_TERMINATIONS.values())


def new_job(job_id: str, index: str | None, status: str, exit_reason: str = "") -> Job:
    """Start a job with its canonical id: `12`, or `12[3]` for an array's element."""
    match = _ID.fullmatch(job_id)
    if not match:
        raise ValueError(f"{job_id[:40]!r} is not an LSF job id")
    task = values.count(match[2] or index)
    canonical_id = f"{match[1]}[{task}]" if task else match[1]
    if status not in _STATES:
        raise UnreadableState(canonical_id, status)
    state = _STATES[status]
    if state == "failed" and (reason := re.search(r"TERM_[A-Z_]+", exit_reason)):
        state = _TERMINATIONS.get(reason[0], (0, state))[1]
    array_id = match[1] if task else None
    return Job(id=canonical_id, array_id=array_id, array_task=task or None, state=state, held=status == "PSUSP")


def index_in_name(name: str | None) -> str | None:
    match = _ARRAY_SUFFIX.search(name or "")
    return match[1] if match else None


def safe_name(name: str | None, command: str | None) -> str | None:
    """Withhold a name that is a command line, which is what LSF calls a job that was given no name."""
    if not name:
        return None
    if command is None:
        return None if re.search(r"[\s;]", name) else name
    is_command = name == command or (command.startswith(name) and re.search(r"[\s;]", name))
    return None if is_command else name


def minutes(text: str | None) -> float | None:
    """Read a limit such as `480.0`, `480.0 min of host`, `480.0/host` or `08:00:00` as seconds."""
    number = re.split(r"[\s/]", (text or "").strip(), maxsplit=1)[0]
    if ":" in number:
        return values.duration(number)
    limit = values.amount(number)
    return limit * 60 if limit else None


def place(job: Job, hosts: Iterable[str]) -> None:
    """Set a job's hosts from a list in which each is named once a slot, or as `16*host`."""
    split = (host.strip().rpartition("*") for host in hosts if host.strip())
    parts = (Allocation(node=host, cpus=values.count(n) or 1) for n, _, host in split)
    job.allocations = optional("the job's hosts", merge_allocations, parts) or []
    if job.allocations:
        job.cpus = values.total(part.cpus for part in job.allocations)
        job.nodes, job.node_list = len(job.allocations), node_list(job.allocations)
