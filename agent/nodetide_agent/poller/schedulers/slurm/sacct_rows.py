"""Rows of sacct, by column name, as runs. Any column but an id and the state may be missing."""

import re
from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from nodetide_agent.poller.schedulers.losses import lose_value, optional
from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.paths import set_paths
from nodetide_agent.poller.schedulers.slurm.resources import Resources, parse_gpus, parse_tres
from nodetide_agent.poller.schedulers.slurm.runs import Step, accounting_state, settle_run
from nodetide_schemas.scheduler import Job

_JOB_ID = re.compile(r"(\d+)(?:_(\d+)|_\[([^\]]*)\]?|\+(\d+))?")
_USED_MEMORY = re.compile(r"(?:^|,)mem=([^,]+)")
_USED_CPU = re.compile(r"(?:^|,)cpu=([^,]+)")
_NEVER_RAN = ("pending", "cancelled", "deadline")
_ROUNDING_MS = 2000


class _Run(NamedTuple):
    job: Job
    allocated: Resources
    requested: Resources
    steps: dict[str, Step]
    cluster: str


class RunCollector:
    """Joins each job's row to those of its steps. A repeated row replaces the earlier one."""

    def __init__(self, zone: tzinfo | None = None, user_name: Callable[[int], str] = str) -> None:
        self._zone = zone
        self._user_name = user_name
        self._runs: dict[tuple[str, str, int | None, int | None], _Run] = {}
        self._latest: dict[tuple[str, str], dict[str, Step]] = {}
        self._early_steps: dict[tuple[str, str], dict[str, Step]] = {}
        self._owned: set[tuple[str, str]] = set()

    def add(self, row: SlurmFields) -> Job | None:
        """Take a row, whose columns have lower-case names, or raise ValueError. Return its run, unless it is a step."""
        job_id, dot, step_name = (row["jobidraw"] or row["jobid"]).partition(".")
        if not _JOB_ID.fullmatch(job_id):
            raise ValueError(f"{job_id[:40]!r} is not a job id")
        owner = (row["cluster"], job_id)
        if step_name == "0" and row["user"] and owner not in self._latest:
            raise ValueError(f"{job_id}.0 has a user, so it is no step: a spreadsheet may have added the .0")
        if not dot and self._is_step_zero(owner, row):
            dot, step_name = ".", "0"
        if dot:
            steps = self._latest[owner] if owner in self._latest else self._early_steps.setdefault(owner, {})
            steps[step_name] = self._step(step_name, row)
            return None
        self._latest[owner] = {}  # if this row is bad, its steps must not go to an earlier run
        if row["user"] or row["uid"] or row["partition"]:
            self._owned.add(owner)
        job = self._job(job_id, row)
        run = _Run(job, parse_tres(row["alloctres"]), parse_tres(row["reqtres"]), {}, row["cluster"])
        jobs.hosts_of(job)  # a bad list of nodes is counted here, where its line is known
        if job.submit is None:
            self._start_after_resizes(run.cluster, job)
        key = (run.cluster, job.id, job.submit, job.start)
        run.steps.update(self._runs[key].steps if key in self._runs else self._early_steps.pop(owner, {}))
        self._runs[key] = run
        self._latest[owner] = run.steps
        return job

    def _is_step_zero(self, owner: tuple[str, str], row: SlurmFields) -> bool:
        """A spreadsheet saves step `2.0` as `2`. Unlike its job, a step has no user and no partition."""
        given = [column for column in ("user", "uid", "partition") if column in row]
        return bool(given) and owner in self._owned and not any(row[column] for column in given)

    def finish(self) -> list[tuple[str, Job]]:
        """Return each run with the cluster that its row names."""
        for run in self._runs.values():
            settle_run(run.job, run.allocated, run.requested, list(run.steps.values()))
        return [(run.cluster, run.job) for run in self._runs.values()]

    def _start_after_resizes(self, cluster: str, job: Job) -> None:
        """Slurm 24.11 gives each run of a resized job the first one's start. With no submit time, go by their ends."""
        while job.start and (earlier := self._runs.get((cluster, job.id, None, job.start))):
            resized_at = earlier.job.end if earlier.job.state == "resized" else None
            if not resized_at or resized_at <= job.start or (job.end and job.end <= resized_at):
                return
            if job.time_used is not None:
                job.time_used = max(job.time_used - (resized_at - job.start) / 1000, 0.0)
            job.start = resized_at

    def _moment(self, not_before: float | None = None) -> Callable[[str], int | None]:
        return lambda value: values.moment(value, self._zone, not_before)

    def _job(self, job_id: str, row: SlurmFields) -> Job:
        state, _, canceller = row["state"].partition(" by ")
        job = Job(
            id=job_id,
            name=row.get("jobname"),
            user=row["user"] or row["uid"] or None,
            uid=row.read("uid", values.count),
            gid=row.read("gid", values.count),
            account=values.text(row["account"]),
            qos=values.text(row["qos"]),
            queues=jobs.queue_list(row["partition"]),
            state=accounting_state(state.removesuffix("+")),
            # A run is named and billed by its submit, start and end, so it cannot do without them.
            submit=row.require("submit", self._moment()),
            time_limit=values.minutes(row.read("timelimitraw", values.count)) or row.read("timelimit", values.duration),
            time_used=_first(row.read("elapsedraw", _seconds), row.read("elapsed", values.duration)),
            time_suspended=row.read("suspended", values.duration),
            restarts=row.read("restarts", values.count) or None,
            cpus=row.read("alloccpus", values.count) or row.read("ncpus", values.count),
            nodes=row.read("allocnodes", values.count) or row.read("nnodes", values.count),
            gpus=parse_gpus(row["allocgres"]).total or None,
            cpus_req=row.read("reqcpus", values.count),
            nodes_req=row.read("reqnodes", values.count),
            node_list=values.text(row["nodelist"]),
            cpu_s=_cpu_seconds(row),
            failed_node=values.text(row["failednode"]),
            admin_comment=row["admincomment"] or None,
        )
        job.eligible = row.read("eligible", self._moment(job.submit))
        self._set_start_and_end(job, row)
        # Some releases give a job that was cancelled while pending a start, at the moment of its end.
        if row["nodelist"] == "None assigned" or (row.get("alloctres") == "" and job.start == job.end):
            job.start = None
        job.mem_req, job.mem = row.read("reqmem", lambda value: _memory(value, job)) or (None, None)
        job.exit_code, job.signal, _ = row.read("exitcode", values.exit_of_text) or values.Exit()
        if canceller.isdecimal():
            job.cancelled_by = canceller_name(int(canceller), job, self._user_name)
        _set_display_id(job, row["jobid"])
        set_paths(job, row["workdir"], row["stdout"])
        return job

    def _set_start_and_end(self, job: Job, row: SlurmFields) -> None:
        """Any two of the start, the end and the elapsed time give the third."""
        span = None if job.time_used is None else round((job.time_used + (job.time_suspended or 0)) * 1000)
        job.start = row.require("start", self._moment(job.submit))
        job.end = row.require("end", self._moment(job.start and job.start + (span or 0)))
        if job.end and job.state in ("running", "suspended"):
            job.state = "unknown"  # `sacct -T` ends a job that is still running with its period
        if span is None:
            return
        if job.start and job.end and job.end - job.start > span + _ROUNDING_MS:
            # A start in the hour that a clock change repeats may be the second of the two.
            later = row.require("start", self._moment(job.end - span - _ROUNDING_MS))
            job.start = later if later and abs(job.end - span - later) <= _ROUNDING_MS else job.start
        elif "start" not in row and job.end and job.end > span and (span or job.state not in _NEVER_RAN):
            job.start = job.end - span
        elif "end" not in row and job.start:
            job.end = job.start + span

    def _step(self, name: str, row: SlurmFields) -> Step:
        mem_task, tasks = row.read("maxrss", values.size), row.read("ntasks", values.count)
        gathered = _USED_CPU.search(row["tresusageintot"])
        if match := _USED_MEMORY.search(row["tresusageintot"]):
            mem_total = optional("tresusageintot", values.size, match[1])
        else:
            mean = row.read("averss", values.size)
            one_task = tasks == 1 or name == "batch"
            mem_total = mem_task if one_task else (tasks * mean if tasks and mean else None)
        return Step(
            name=name,
            state=optional("a step's state", accounting_state, row["state"].partition(" ")[0].removesuffix("+")),
            start=row.read("start", self._moment()),
            end=row.read("end", self._moment()),
            exit=row.read("exitcode", values.exit_of_text) or values.Exit(),
            tasks=tasks,
            cpu_s=_cpu_seconds(row),
            gathered_cpu_s=optional("tresusageintot", values.duration, gathered[1]) if gathered else None,
            mem_total=mem_total,
            mem_task=mem_task,
            title=row.get("jobname"),
        )


def canceller_name(uid: int, job: Job, user_name: Callable[[int], str]) -> str | None:
    if not 0 <= uid < values.NO_VALUE:
        return None
    return job.user if uid == job.uid else "root" if uid == 0 else user_name(uid)


def _set_display_id(job: Job, shown: str) -> None:
    if not shown:
        return
    if not (match := _JOB_ID.fullmatch(shown)):
        lose_value("jobid", f"{shown[:40]!r} is not a job id")
        return
    if tasks := match[2] or match[3]:
        jobs.set_array(job, match[1], tasks)
        if match[3] and job.id == shown:
            job.id = match[1]
    elif match[4]:
        jobs.set_heterogeneous(job, match[1], match[4])
        if job.id == shown:
            job.id = str(int(match[1]) + int(match[4]))


def _first(*found: float | None) -> float | None:
    return next((value for value in found if value is not None), None)


def _seconds(value: str) -> float | None:
    seconds = values.count(value)
    return None if seconds is None else float(seconds)


def _cpu_seconds(row: SlurmFields) -> float | None:
    total, *parts = (row.read(column, values.duration) for column in ("totalcpu", "usercpu", "systemcpu"))
    return total or sum(filter(None, parts)) or None


def _memory(value: str, job: Job) -> tuple[int | None, int | None]:
    """Return what it asked for and what it held. Before 21.08, ReqMem is for each CPU (`4Gc`) or each node (`4Gn`)."""
    asked, held = {"c": (job.cpus_req, job.cpus), "n": (job.nodes_req, job.nodes)}.get(value[-1:], (1, 1))
    amount = values.size(value.rstrip("cn?") if value[:1].isdecimal() else value, values.MIB) or 0
    return amount * (asked or held or 0) or None, amount * (held or asked or 0) or None
