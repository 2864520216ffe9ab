"""Accounting's jobs as JSON, from `sacct --json` and slurmrestd's /slurmdb routes."""

from typing import Any

from msgspec import field

from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.json_values import (
    ExitCode,
    Number,
    Shape,
    array_tasks,
    exit_of_json,
    whole,
    words,
)
from nodetide_agent.poller.schedulers.slurm.paths import set_paths
from nodetide_agent.poller.schedulers.slurm.resources import Resources, counted_tres
from nodetide_agent.poller.schedulers.slurm.runs import Step, accounting_state, settle_run
from nodetide_schemas.scheduler import Job


class _Tres(Shape):
    type: str
    name: str | None = None
    count: int | None = None


class _CpuTime(Shape):
    seconds: int = 0
    microseconds: int = 0


class _Times(Shape):
    essential = ("submission", "start", "end")

    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    suspended: Number = None
    limit: Number = None
    user: _CpuTime = field(default_factory=_CpuTime)
    system: _CpuTime = field(default_factory=_CpuTime)


class _Usage(Shape):
    max: list[_Tres] | None = None
    total: list[_Tres] | None = None


class _StepTres(Shape):
    # This is sacct's TRESUsageIn, whatever its name suggests.
    requested: _Usage = field(default_factory=_Usage)


class _StepId(Shape):
    id: str | int | dict[str, Any] = ""
    name: str | None = None


class _Tasks(Shape):
    count: int | None = None


class _Step(Shape):
    state: str | list[str]
    tasks: _Tasks = field(default_factory=_Tasks)
    step: _StepId = field(default_factory=_StepId)
    time: _Times = field(default_factory=_Times)
    exit_code: ExitCode | None = None
    tres: _StepTres = field(default_factory=_StepTres)


class _JobTres(Shape):
    allocated: list[_Tres] | None = None
    requested: list[_Tres] | None = None


class _Family(Shape):
    """An array or a heterogeneous job."""

    job_id: Number = None
    job_offset: Number = None
    task_id: Number = None
    task: str | None = None


class _State(Shape):
    current: str | list[str]


class _Comment(Shape):
    administrator: str | None = None


class JsonRun(Shape):
    job_id: int
    state: _State
    time: _Times
    name: str | None = None
    user: str | None = None
    account: str | None = None
    qos: str | None = None
    cluster: str | None = None
    partition: str | None = None
    nodes: str | None = None
    failed_node: str | None = None
    kill_request_user: str | None = None
    restart_cnt: Number = None
    working_directory: str | None = None
    stdout: str | None = None
    exit_code: ExitCode | None = None
    array: _Family = field(default_factory=_Family)
    het: _Family = field(default_factory=_Family)
    comment: _Comment = field(default_factory=_Comment)
    tres: _JobTres = field(default_factory=_JobTres)
    steps: list[_Step] | None = None


def run_of_json(raw: JsonRun) -> Job:
    node_list = values.text(raw.nodes)
    elapsed, suspended = whole(raw.time.elapsed), whole(raw.time.suspended)
    job = Job(
        id=str(raw.job_id),
        name=raw.name,
        user=raw.user or None,
        account=raw.account or None,
        qos=raw.qos or None,
        queues=jobs.queue_list(raw.partition or ""),
        state=_state(raw.state.current),
        submit=values.epoch_ms(whole(raw.time.submission)),
        eligible=values.epoch_ms(whole(raw.time.eligible)),
        start=values.epoch_ms(whole(raw.time.start)) if node_list else None,
        end=values.epoch_ms(whole(raw.time.end)),
        time_limit=values.minutes(whole(raw.time.limit)),
        time_used=None if elapsed is None else float(elapsed),
        time_suspended=float(suspended or 0),
        restarts=whole(raw.restart_cnt) or None,
        node_list=node_list,
        failed_node=raw.failed_node or None,
        cancelled_by=raw.kill_request_user or None,
        admin_comment=raw.comment.administrator or None,
    )
    job.exit_code, job.signal, _ = exit_of_json(raw.exit_code)
    if array_id := whole(raw.array.job_id):
        jobs.set_array(job, str(array_id), array_tasks(raw.array.task, raw.array.task_id))
    elif leader := whole(raw.het.job_id):
        jobs.set_heterogeneous(job, str(leader), whole(raw.het.job_offset) or 0)
    set_paths(job, raw.working_directory, raw.stdout)
    steps = [_step(step) for step in raw.steps or ()]
    settle_run(job, _resources(raw.tres.allocated), _resources(raw.tres.requested), steps)
    return job


def _state(state: str | list[str]) -> str:
    """A flag, which follows the base state, says more than it."""
    listed = words(state) or [""]
    return accounting_state(next((word for word in listed if word in ("REQUEUED", "RESIZING")), listed[0]))


def _resources(listed: list[_Tres] | None) -> Resources:
    return counted_tres((f"{tres.type}/{tres.name}" if tres.name else tres.type, tres.count) for tres in listed or ())


def _used(kind: str, listed: list[_Tres] | None) -> int | None:
    return next((tres.count for tres in listed or () if tres.type == kind and 0 < (tres.count or 0) < 2**63), None)


def _step(raw: _Step) -> Step:
    step_id = raw.step.id.get("step_id") if isinstance(raw.step.id, dict) else raw.step.id
    return Step(
        name=str(step_id).rpartition(".")[2],
        state=optional("a step's state", _state, raw.state),
        start=values.epoch_ms(whole(raw.time.start)),
        end=values.epoch_ms(whole(raw.time.end)),
        exit=exit_of_json(raw.exit_code),
        tasks=whole(raw.tasks.count),
        title=raw.step.name,
        cpu_s=sum(part.seconds + part.microseconds / 1e6 for part in (raw.time.user, raw.time.system)),
        gathered_cpu_s=(_used("cpu", raw.tres.requested.total) or 0) // 1000,
        mem_total=_used("mem", raw.tres.requested.total),
        mem_task=_used("mem", raw.tres.requested.max),
    )
