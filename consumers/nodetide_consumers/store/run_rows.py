"""A job as a row of `runs`, and back."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec

from nodetide_consumers.model.run_figures import node_count
from nodetide_consumers.store.database import LARGEST_INTEGER, Row, storable
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_NAME_LENGTH
from nodetide_schemas.scheduler import Allocation, Job, JobStep

KEYS = ("cluster", "job", "submitted", "started")

_AS_IS = (
    "array_task", "uid", "gid", "priority", "eligible", "time_limit", "time_used", "time_suspended", "time_waited",
    "restarts", "cpus", "mem", "gpus", "nodes", "tasks", "cpus_req", "mem_req", "gpus_req", "nodes_req",
    "cpu_time_limit", "cpu_s", "mem_peak", "mem_peak_task", "signal", "step_tasks", "failed_step_signal",
)  # fmt: skip
TEXTS = (
    "state", "array_id", "het_id", "name", "account", "qos", "reason", "failed_step", "failed_node", "cancelled_by",
    "admin_comment", "node_list", "failed_step_state", "work_dir", "output_file", "mail_user",
)  # fmt: skip
JSON: dict[str, Any] = {
    "gpu_models": dict[str, int],
    "tres": dict[str, float],
    "submit_options": dict[str, str],
    "allocations": list[Allocation],
    "array_ranges": list[tuple[int, int, int]],
    "steps": list[JobStep],
}
_OTHERS = (
    "ended",
    "task_count",
    "exit_code",
    "user_name",
    "display_id",
    "queue",
    "node_count",
    "failed_step_exit_code",
    "steps_omitted",
)

COLUMNS = (*KEYS, "source", "recorded", "scheduler", "inherited", *_OTHERS, *_AS_IS, *TEXTS, *JSON)

_as_is, _texts, _json = attrgetter(*_AS_IS), attrgetter(*TEXTS), attrgetter(*JSON)
_DECODERS = {name: msgspec.json.Decoder(kind).decode for name, kind in JSON.items()}
decode_allocations: Callable[[str], list[Allocation]] = _DECODERS["allocations"]


def run_row(cluster: str, job: Job, source: str, recorded: int, scheduler: str) -> Row:
    return (
        cluster, storable(job.id), job.submit or 0, job.start or 0, source, recorded, storable(scheduler), None,
        job.end, job.count, _storable_code(job.exit_code), job.user and storable(job.user),
        job.display_id and storable(job.display_id[:MAX_NAME_LENGTH]), storable(",".join(job.queues)) or None,
        node_count(job), _storable_code(job.failed_step_exit_code), job.steps_omitted or None,
        *_as_is(job),
        *[text and storable(text) for text in _texts(job)],
        *[encode(value).decode() if value else None for value in _json(job)],
    )  # fmt: skip


def _storable_code(code: int | None) -> int | None:
    return code if code is not None and abs(code) <= LARGEST_INTEGER else None


def job_from_row(row: Row) -> Job:
    column = dict(zip(COLUMNS, row, strict=True))
    return Job(
        id=column["job"],
        submit=column["submitted"] or None,
        start=column["started"] or None,
        end=column["ended"],
        count=column["task_count"],
        exit_code=column["exit_code"],
        failed_step_exit_code=column["failed_step_exit_code"],
        steps_omitted=column["steps_omitted"] or 0,
        user=column["user_name"],
        display_id=column["display_id"],
        queues=column["queue"].split(",") if column["queue"] else [],
        **{name: column[name] for name in _AS_IS + TEXTS},
        **{name: decode(column[name]) for name, decode in _DECODERS.items() if column[name]},
    )
