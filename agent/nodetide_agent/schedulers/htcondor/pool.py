"""Job and slot ads, as jobs and nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nodetide_agent.schedulers.common import values
from nodetide_agent.schedulers.common.records import Fields, convert_each, merge_allocations, node_list, required
from nodetide_agent.schedulers.common.values import amount, count, epoch, first_known, seconds_between, times
from nodetide_agent.schedulers.formats import BadRow
from nodetide_agent.schedulers.htcondor.ads import Ads
from nodetide_schemas.scheduler import Allocation, Job, Node

QUEUE = "pool"
"""HTCondor has no queues, so every job and node is put in this one."""

JOB_ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,JobUniverse,Owner,User,AcctGroup,JobBatchName,JobPrio,QDate,JobCurrentStartDate,"
    "CompletionDate,EnteredCurrentStatus,ServerTime,NumJobStarts,HoldReasonCode,RemoveReason,RequestCpus,"
    "RequestMemory,RequestGPUs,CpusProvisioned,MemoryProvisioned,GPUsProvisioned,RemoteHost,RemoteHosts,"
    "LastRemoteHost,LastRemoteHosts,MinHosts,RemoteUserCpu,RemoteSysCpu,ResidentSetSize,ResidentSetSize_RAW,"
    "ExitCode,ExitBySignal,ExitSignal,AllowedJobDuration,AllowedExecuteDuration,LastVacateTime,TotalSubmitProcs,"
    "AssignedGPUs"
)
SLOT_ATTRIBUTES = (
    "MyType,Name,Machine,SlotType,State,Activity,Offline,Cpus,Memory,GPUs,TotalCpus,TotalMemory,TotalGPUs,"
    "DetectedCpus,TotalLoadAvg,OpSys,Arch,UtsnameSysname,UtsnameRelease,UtsnameMachine,CondorVersion,DrainReason"
)

_MIB = 1 << 20
_HELD = 5
_STATES = {
    1: "pending",
    2: "running",
    3: "cancelled",
    4: "completed",
    _HELD: "pending",
    6: "completing",
    7: "suspended",
}
_ON_THE_SUBMIT_HOST = {7, 12}  # the scheduler and local universes
_GPU_UUID = re.compile(r"\b(?:GPU|MIG)-[0-9a-f][0-9a-f-]{7,35}")
_IN_USE = {"Claimed", "Preempting", "Matched"}


def read_ads(ads: Ads) -> Iterator[Job | Node | BadRow]:
    """Convert job and slot ads. Those of other daemons, which `condor_status -any` shows, are passed over."""
    yield from read_nodes([(line, ad) for line, ad in ads if _is_slot(ad)])
    yield from convert_each(((line, ad) for line, ad in ads if _is_job(ad)), job_from)


def _is_slot(ad: Fields) -> bool:
    return ad.get("mytype", "Machine" if "machine" in ad and "jobstatus" not in ad else "") in ("Machine", "Slot")


def _is_job(ad: Fields) -> bool:
    return ad.get("mytype", "Job") == "Job" and not _is_slot(ad)


def job_from(ad: Fields) -> Job:
    cluster, process, status = (count(required(ad, name)) for name in ("clusterid", "procid", "jobstatus"))
    if cluster is None or process is None or status is None:
        raise ValueError("its ClusterId, ProcId or JobStatus is not a number")
    machines = count(ad.get("minhosts")) or 1
    is_array = process > 0 or (count(ad.get("totalsubmitprocs")) or 0) > 1
    job = Job(
        id=f"{cluster}.{process}",
        array_id=str(cluster) if is_array else None,
        array_task=process if is_array else None,
        name=ad.get("jobbatchname"),
        user=ad.get("owner") or ad.get("user", "").partition("@")[0] or None,
        account=ad.get("acctgroup") or None,
        queues=[QUEUE],
        state=_STATES.get(status, "unknown"),
        held=status == _HELD,
        # The text of a hold's reason often quotes the command line.
        reason=f"held (code {count(ad.get('holdreasoncode')) or 0})" if status == _HELD else None,
        priority=values.integer(ad.get("jobprio")),
        submit=epoch(ad.get("qdate")),
        time_limit=amount(ad.get("allowedexecuteduration") or ad.get("allowedjobduration")),
        cpus_req=times(count(ad.get("requestcpus", "1")), machines),
        mem_req=times(count(ad.get("requestmemory")), machines * _MIB),
        gpus_req=times(count(ad.get("requestgpus")), machines),
    )
    job.cpus, job.mem, job.gpus = job.cpus_req, job.mem_req, job.gpus_req
    if job.state != "pending":
        _add_run(job, ad, machines)
    if job.state in ("completed", "cancelled"):
        _add_outcome(job, ad)
    return job


def _add_run(job: Job, ad: Fields, machines: int) -> None:
    job.start = epoch(ad.get("jobcurrentstartdate"))
    job.time_waited = seconds_between(job.submit, job.start)
    job.time_used = seconds_between(job.start, epoch(ad.get("servertime")))
    starts = count(ad.get("numjobstarts"))
    job.restarts = starts - 1 if starts else None
    if count(ad.get("jobuniverse")) in _ON_THE_SUBMIT_HOST:
        job.cpus, job.mem, job.gpus = 0, None, None  # It holds no slot.
        return
    cpus = first_known(count(ad.get("cpusprovisioned")), count(ad.get("requestcpus", "1")))
    mem = times(first_known(count(ad.get("memoryprovisioned")), count(ad.get("requestmemory"))), _MIB)
    gpus = first_known(count(ad.get("gpusprovisioned")), count(ad.get("requestgpus")))
    job.cpus, job.mem, job.gpus = times(cpus, machines), times(mem, machines), times(gpus, machines)
    slots = next(
        (ad[key] for key in ("remotehosts", "remotehost", "lastremotehosts", "lastremotehost") if key in ad), ""
    )
    hosts = filter(None, (slot.strip().rpartition("@")[2] for slot in slots.split(",")))
    job.allocations = merge_allocations(Allocation(node=host, cpus=cpus, mem=mem, gpus=gpus) for host in hosts)
    if len(job.allocations) == machines == 1:
        # Older releases name a GPU `CUDA0`, in an order that need not be the driver's.
        job.allocations[0].gpu_ids = _GPU_UUID.findall(ad.get("assignedgpus", "")) or None
    job.nodes, job.node_list = len(job.allocations) or None, node_list(job.allocations)
    user, system = amount(ad.get("remoteusercpu")), amount(ad.get("remotesyscpu"))
    if job.start and user is not None:
        job.cpu_s = user + (system or 0)
    job.mem_peak = times(count(ad.get("residentsetsize_raw") or ad.get("residentsetsize")), 1024) or None


def _add_outcome(job: Job, ad: Fields) -> None:
    job.end = epoch(ad.get("completiondate")) or epoch(ad.get("enteredcurrentstatus"))
    if job.state == "cancelled":
        if by := re.search(r"\(by user ([^\s()@]+)", ad.get("removereason", "")):
            job.cancelled_by = by[1]
        # A job that was put on hold may be removed weeks after it last ran.
        vacated = epoch(ad.get("lastvacatetime"))
        job.time_used = seconds_between(job.start, vacated if vacated and vacated >= (job.start or 0) else job.end)
        return
    job.time_used = seconds_between(job.start, job.end)
    if ad.get("exitbysignal") == "true":
        job.signal, job.state = count(ad.get("exitsignal")), "failed"
    else:
        job.exit_code = values.integer(ad.get("exitcode"))
        job.state = "failed" if job.exit_code else "completed"


def read_nodes(ads: Ads) -> Iterator[Node | BadRow]:
    machines: defaultdict[str, dict[str, tuple[int, Fields]]] = defaultdict(dict)
    for line, ad in ads:
        # A slot can be listed twice, as when two collectors are asked.
        machines[ad.get("machine", "")][ad.get("name", str(line))] = (line, ad)
    entries = (
        (min(line for line, _ in slots.values()), [ad for _, ad in slots.values()]) for slots in machines.values()
    )
    return convert_each(entries, _node)


def _node(slots: list[Fields]) -> Node:
    """Add up a machine's slots. A partitionable slot shows what is left of it, and its dynamic slots show the rest."""
    first = slots[0]
    busy = [slot for slot in slots if slot.get("state") in _IN_USE and slot.get("slottype") != "Partitionable"]

    def held(resource: str) -> int:
        return sum(count(slot.get(resource)) or 0 for slot in busy)

    def configured(resource: str) -> int | None:
        # Several daemons may share a machine, each with its own total.
        in_slots = values.total(count(slot.get(resource)) for slot in slots)
        return max(filter(None, (in_slots, count(first.get(f"total{resource}")))), default=in_slots)

    states = sorted({required(slot, "state") for slot in slots})
    offline = all(slot.get("offline") == "true" for slot in slots)
    closed = "Drained" in states or states == ["Owner"]
    cpus, gpus = configured("cpus"), configured("gpus")
    system = first.get("utsnamesysname") or first.get("opsys", "").capitalize()
    return Node(
        name=required(first, "machine"),
        available=not offline and not closed,
        state=values.node_state(cpus, held("cpus")),
        flags=["powered_down"] if offline else ["drain"] if closed else [],
        native_state=",".join(states),
        reason=first.get("drainreason"),
        queues=[QUEUE],
        cpus=cpus,
        cpus_alloc=held("cpus"),
        logical_cpus=count(first.get("detectedcpus")),
        mem=times(configured("memory"), _MIB),
        mem_alloc=held("memory") * _MIB,
        load=amount(first.get("totalloadavg")),
        gpus=gpus,
        gpus_alloc=None if gpus is None else held("gpus"),
        os=f"{system} {first.get('utsnamerelease', '')}".strip() or None,
        arch=first.get("utsnamemachine") or first.get("arch", "").lower() or None,
    )
