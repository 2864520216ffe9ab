"""The short tables of `qstat` and `qstat -q`. Their columns are narrow, so a value that may be cut is left out."""

import re
from collections.abc import Iterator

from nodetide_agent.poller.schedulers.common.records import convert_each, numbered
from nodetide_agent.poller.schedulers.common.values import count, duration
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.pbs.jobs import job_from
from nodetide_agent.poller.schedulers.pbs.listings import NAME
from nodetide_schemas.scheduler import Job, Queue

JOBS_HEADER = re.compile(r"Job id +Name +User +Time Use +S +Queue", re.IGNORECASE)
QUEUES_HEADER = re.compile(r"Queue +Memory +CPU Time +Walltime +Node +Run +Que +Lm +State")

_WHOLE_CLOCK = re.compile(r"\d+:\d\d:\d\d")
_CUT_CLOCK = re.compile(r"\d+:\d\d(?::\d?)?")


def read_job_table(text: str) -> Iterator[Job | BadRow]:
    return convert_each(_rows(text, JOBS_HEADER), _job)


def read_queue_table(text: str) -> Iterator[Queue | BadRow]:
    return convert_each(_rows(text, QUEUES_HEADER), _queue)


def _rows(text: str, header: re.Pattern[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in numbered(text.split("\n")):
        if line.strip("- ") and not header.match(line.strip()) and not line.startswith("server:"):
            yield number, line.split()


def _job(words: list[str]) -> Job:
    if len(words) < 6 or len(words[-2]) != 1:
        raise ValueError("it does not have the header's six columns")
    job_id, *name, user, used, state, queue = words
    fields = {NAME: job_id, "Job_Name": " ".join(name), "Job_Owner": user, "job_state": state, "queue": queue}
    if _WHOLE_CLOCK.fullmatch(used):
        fields["resources_used.cput"] = used
    job = job_from(fields, None)
    if job.state == "cancelled":
        job.state = "unknown"  # The table does not say how a job ended.
    return job


def _queue(words: list[str]) -> Queue | None:
    if len(words) == 2 and all(word.isdigit() for word in words):
        return None  # the totals
    if len(words) != 10:
        raise ValueError("it does not have the header's columns")
    return Queue(
        name=words[0],
        available=words[8:] == ["E", "R"],
        cpu_time_limit=_limit(words[2]),
        time_limit=_limit(words[3]),
        max_running=count(words[7]),
    )


def _limit(text: str) -> float | None:
    """Read a limit to the minute where its seconds are cut off, since no limit at all would be further off."""
    if _WHOLE_CLOCK.fullmatch(text):
        return duration(text)
    return duration(":".join([*text.split(":")[:2], "00"])) if _CUT_CLOCK.fullmatch(text) else None
