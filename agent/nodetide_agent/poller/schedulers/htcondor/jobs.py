"""Job ads, from the queue, the history or the epoch history, as jobs and their runs."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nodetide_agent.poller.schedulers.common.records import (
    Fields,
    UnreadableState,
    convert_each,
    merge_allocations,
    node_list,
    required,
)
from nodetide_agent.poller.schedulers.common.values import (
    amount,
    count,
    epoch,
    first_known,
    integer,
    seconds_between,
    times,
)
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.htcondor.ads import EXPRESSION, Ad
from nodetide_agent.poller.schedulers.htcondor.holds import HoldReason, hold_in
from nodetide_agent.poller.schedulers.losses import uncounted
from nodetide_schemas.scheduler import Allocation, Job

QUEUE = "pool"
"""HTCondor has no queues, so every job and node is put in this one."""

JOB_ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,LastJobStatus,JobUniverse,Owner,User,AcctGroup,JobBatchName,JobPrio,"
    "TotalSubmitProcs,JobMaterializeNextProcId,JobMaterializePaused,"
    "QDate,JobStartDate,JobLastStartDate,JobCurrentStartDate,ShadowBday,LastVacateTime,CompletionDate,"
    "EnteredCurrentStatus,EpochWriteDate,ServerTime,NumJobStarts,NumShadowStarts,"
    "NumHolds,HoldReasonCode,HoldReasonSubCode,LastHoldReasonCode,LastHoldReasonSubCode,"
    "VacateReasonCode,VacateReasonSubCode,RemoveReason,ExitCode,ExitBySignal,ExitSignal,"
    "RequestCpus,RequestMemory,RequestGPUs,MinHosts,AllowedJobDuration,AllowedExecuteDuration,"
    "CpusProvisioned,MachineAttrCpus0,MemoryProvisioned,GPUsProvisioned,AssignedGPUs,"
    "RemoteHost,RemoteHosts,LastRemoteHost,LastRemoteHosts,RemoteWallClockTime,LastRemoteWallClockTime,"
    "CumulativeSuspensionTime,CommittedSuspensionTime,"
    "RemoteUserCpu,RemoteSysCpu,CumulativeRemoteUserCpu,CumulativeRemoteSysCpu,ResidentSetSize,ResidentSetSize_RAW"
)

_MIB = 1 << 20
IDLE, REMOVED, COMPLETED, HELD = "1", "3", "4", "5"
_STATES = {
    IDLE: "pending",
    "2": "running",
    REMOVED: "cancelled",
    COMPLETED: "completed",
    HELD: "pending",
    "6": "completing",
    "7": "suspended",
}
_FACTORY_ON_HOLD = 1
_ON_THE_SUBMIT_HOST = {7, 12}  # the scheduler and local universes
_GPU_UUID = re.compile(r"\b(?:GPU|MIG)-[0-9a-f][0-9a-f-]{7,35}")
_PROVISIONED = {
    "requestcpus": ("cpusprovisioned", "machineattrcpus0"),
    "requestmemory": ("memoryprovisioned",),
    "requestgpus": ("gpusprovisioned",),
}


def read_jobs(ads: Iterable[Ad]) -> Iterator[Job | BadRow]:
    """Convert job ads, and add one record for each cluster's jobs that have not been materialized yet."""
    unmaterialized: dict[str, Job] = {}

    def convert(ad: Fields) -> Job | None:
        job = epoch_run(ad) if "epochwritedate" in ad else job_from(ad)
        cluster = job.array_id if job and (job.held or not job.end) else None
        if cluster and cluster not in unmaterialized and (rest := _unmaterialized(ad)):
            unmaterialized[cluster] = rest
        return job

    yield from convert_each(ads, convert)
    yield from unmaterialized.values()


def job_from(ad: Fields) -> Job:
    """Read an ad of the queue or the history. A job that is held for exceeding a limit is given as its killed run."""
    job, status = _as_submitted(ad), ad.get("jobstatus", "")
    if status not in _STATES:
        raise UnreadableState(job.id, status)
    job.state = _STATES[status]
    if status == HELD:
        hold = hold_in(ad, "holdreason")
        job.held, job.reason = True, hold.reason if hold else "held"
        if hold and hold.run_state and (run := uncounted(lambda: stopped_run(ad))):
            return replace(run, held=True)
    elif status == COMPLETED:
        _add_run(job, ad)
        _end(job, ad, epoch(ad.get("completiondate")) or epoch(ad.get("enteredcurrentstatus")))
        _add_exit(job, ad)
    elif status == REMOVED:
        _add_run(job, ad)
        # A job that was put on hold may be removed weeks after it last ran.
        _end(job, ad, _end_of_run(ad, job.start) or epoch(ad.get("enteredcurrentstatus")))
        if by := re.search(r"\(by user ([^\s()@]+)", ad.get("removereason", "")):
            job.cancelled_by = by[1]
        if job.start and (hold := _hold_since_start(ad)) and hold.run_state:
            job.state, job.reason = hold.run_state, hold.reason
    elif status != IDLE:
        _add_run(job, ad)
        job.time_used = seconds_between(job.start, epoch(ad.get("servertime")))
        if not job.cpu_s:
            # Until the run's first update, which can take a quarter of an hour, the ad has 0 and the last run's memory.
            job.cpu_s, job.mem_peak = None, None if job.restarts else job.mem_peak
    return job


def stopped_run(ad: Fields) -> Job | None:
    """Return the latest run of an idle or held job, once it has ended."""
    end = _end_of_run(ad, epoch(ad.get("jobcurrentstartdate")))
    return run_ending_at(ad, end) if end else None


def epoch_run(ad: Fields) -> Job | None:
    """Read an ad of the epoch history, which also has ads for the starts of runs and for file transfers."""
    if ad.get("epochadtype", "EPOCH") != "EPOCH" or "jobstatus" not in ad or "epochwritedate" not in ad:
        return None
    # In these ads ResidentSetSize is exact, and the _RAW one is left over from the run before.
    return run_ending_at({**ad, "residentsetsize_raw": ""}, epoch(ad["epochwritedate"]))


def run_ending_at(ad: Fields, end: int | None) -> Job:
    """Return the ad's latest run, which is not known to be the job's last."""
    job = _as_submitted(ad)
    _add_run(job, ad)
    _end(job, ad, end)
    hold, vacate = _hold_since_start(ad), hold_in(ad, "vacatereason")
    # LastVacateTime may be that of the run before, which can end in the very second in which this one starts.
    was_stopped = hold or vacate or (epoch(ad.get("lastvacatetime")) or 0) > (job.start or 0)
    if was_stopped or not (ad.get("exitcode") or ad.get("exitbysignal") == "true"):
        cause = hold or vacate
        job.state, job.reason = (cause and cause.run_state) or "requeued", hold.reason if hold else None
    else:
        _add_exit(job, ad)
    return job


def has_shadow(ad: Fields) -> bool:
    """The latest run is not over. A job that is held or removed keeps running while it shuts down."""
    return "remotehost" in ad or "shadowbday" in ad


def comes_from_hold(ad: Fields) -> bool:
    """The job's last hold came after the start of its latest run, and it has been released or removed since."""
    return ad.get("jobstatus") in (IDLE, REMOVED) and ad.get("lastjobstatus") == HELD


def _hold_since_start(ad: Fields) -> HoldReason | None:
    return hold_in(ad, "holdreason") or (hold_in(ad, "lastholdreason") if comes_from_hold(ad) else None)


def _as_submitted(ad: Fields) -> Job:
    cluster, process = required(ad, "clusterid"), required(ad, "procid")
    if not (cluster + process).isdecimal():
        raise ValueError("its ClusterId or ProcId is not a number")
    machines = _machines(ad)
    is_array = int(process) > 0 or (count(ad.get("totalsubmitprocs")) or 0) > 1
    job = Job(
        id=f"{cluster}.{process}",
        array_id=cluster if is_array else None,
        array_task=int(process) if is_array else None,
        name=ad.get("jobbatchname") or None,
        user=ad.get("owner") or ad.get("user", "").partition("@")[0] or None,
        account=ad.get("acctgroup") or None,
        queues=[QUEUE],
        state="pending",
        priority=integer(ad.get("jobprio")),
        submit=epoch(ad.get("qdate")),
        time_limit=amount(ad.get("allowedexecuteduration") or ad.get("allowedjobduration")),
        cpus_req=times(_request(ad, "requestcpus", default="1"), machines),
        mem_req=times(_request(ad, "requestmemory"), machines * _MIB),
        gpus_req=times(_request(ad, "requestgpus"), machines),
    )
    job.cpus, job.mem, job.gpus = job.cpus_req, job.mem_req, job.gpus_req
    return job


def _machines(ad: Fields) -> int:
    return count(ad.get("minhosts")) or 1


def _request(ad: Fields, name: str, default: str | None = None) -> int | None:
    """Read a request for one machine. An expression is taken to have asked for what its latest slot was given."""
    asked = ad.get(name, default)
    return uncounted(lambda: _provisioned(ad, name)) if asked == EXPRESSION else count(asked)


def _provisioned(ad: Fields, request: str) -> int | None:
    return first_known(*(count(ad.get(name)) for name in _PROVISIONED[request]))


def _unmaterialized(ad: Fields) -> Job | None:
    """Fold the jobs that `max_materialize` or `max_idle` keeps out of the queue for now."""
    first = count(ad.get("jobmaterializenextprocid"))
    if first is None or first >= (total := uncounted(lambda: count(ad.get("totalsubmitprocs"))) or 0):
        return None
    like = uncounted(lambda: _as_submitted(ad))
    held = integer(ad.get("jobmaterializepaused")) == _FACTORY_ON_HOLD
    return replace(
        like,
        id=ad["clusterid"],
        display_id=f"{like.array_id}.{first}" + (f"-{total - 1}" if total - first > 1 else ""),
        array_task=None,
        count=total - first,
        array_ranges=[(first, total - 1, 1)],
        held=held,
        reason="held" if held else "not materialized yet",
    )


def _add_run(job: Job, ad: Fields) -> None:
    job.start = epoch(ad.get("jobcurrentstartdate"))
    job.time_waited = seconds_between(job.submit, job.start)
    # NumJobStarts is a run behind until the ad's first update.
    starts = count(ad.get("numshadowstarts")) or count(ad.get("numjobstarts"))
    job.restarts = starts - 1 if starts else None
    if count(ad.get("jobuniverse")) in _ON_THE_SUBMIT_HOST:
        job.cpus, job.mem, job.gpus = 0, None, None  # It holds no slot.
        return
    machines = uncounted(lambda: _machines(ad))
    job.cpus = first_known(times(_provisioned(ad, "requestcpus"), machines), job.cpus_req)
    job.mem = first_known(times(_provisioned(ad, "requestmemory"), machines * _MIB), job.mem_req)
    job.gpus = first_known(times(_provisioned(ad, "requestgpus"), machines), job.gpus_req)
    cpus, mem, gpus = (whole and whole // machines for whole in (job.cpus, job.mem, job.gpus))
    slots = next(filter(None, map(ad.get, ("remotehosts", "remotehost", "lastremotehosts", "lastremotehost"))), "")
    hosts = filter(None, (slot.strip().rpartition("@")[2] for slot in slots.split(",")))
    job.allocations = merge_allocations(Allocation(node=host, cpus=cpus, mem=mem, gpus=gpus) for host in hosts)
    if len(job.allocations) == machines == 1:
        # Older releases name a GPU `CUDA0`, in an order that need not be the driver's.
        job.allocations[0].gpu_ids = _GPU_UUID.findall(ad.get("assignedgpus", "")) or None
    job.nodes, job.node_list = len(job.allocations) or None, node_list(job.allocations)
    job.cpu_s = cpu_time(ad, "remote") if job.start else None
    job.mem_peak = times(count(ad.get("residentsetsize_raw") or ad.get("residentsetsize")), 1024) or None


def cpu_time(ad: Fields, prefix: str) -> float | None:
    """Add up user and system time: `remote` for the latest run's, and `cumulativeremote` for that of all runs."""
    user, system = amount(ad.get(f"{prefix}usercpu")), amount(ad.get(f"{prefix}syscpu", "0"))
    return None if user is None or system is None else user + system


def _end_of_run(ad: Fields, start: int | None) -> int | None:
    """Return when the latest run of a job that has not completed ended, if it has."""
    if start is None or has_shadow(ad):
        return None
    wall = amount(ad.get("lastremotewallclocktime"))
    if wall is not None:
        return start + round(wall * 1000)
    vacated = epoch(ad.get("lastvacatetime")) or 0
    return vacated if vacated > start else epoch(ad.get("enteredcurrentstatus"))


def _end(job: Job, ad: Fields, end: int | None) -> None:
    for name, value in (("qdate", job.submit), ("jobcurrentstartdate", job.start)):
        if value is None and ad.get(name, "0") != "0":
            raise ValueError(f"the {name} of job {job.id} is not a time")  # It would be stored as another run.
    job.end, job.time_used = end, seconds_between(job.start, end)
    # The cumulative figure is of all the job's runs, and the committed one of those whose work was kept.
    suspended = amount(ad.get("committedsuspensiontime" if job.restarts else "cumulativesuspensiontime"))
    if suspended and job.time_used and (not job.restarts or ad.get("jobstatus") == COMPLETED):
        job.time_suspended = min(suspended, job.time_used)
        job.time_used -= job.time_suspended


def _add_exit(job: Job, ad: Fields) -> None:
    if ad.get("exitbysignal") == "true":
        job.signal, job.state = count(ad.get("exitsignal")), "failed"
    else:
        job.exit_code = integer(ad.get("exitcode"))
        job.state = "failed" if job.exit_code else "completed"
