"""A small cluster whose totals can be worked out by hand."""

from nodetide_consumers.live.fold import ClusterState
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Delivery, Gpu, JobGpu, JobSample, Pressure, Sample, StrayUse, Traffic, Uname
from nodetide_schemas.scheduler import Allocation, FairShare, Job, Node, Queue, Snapshot, SourceStatus
from nodetide_schemas.silences import Silence

T0 = 1_798_196_400_000
GIB = 2**30
SOURCES = ("nodes", "queues", "jobs", "statistics", "shares")


def sample(node="n1", seq=0, **fields):
    defaults = {"v": 1, "cluster": "hpc", "ts": T0, "epoch": "e1", "interval": 10, "jobs": []}
    return Sample(node=node, seq=seq, **defaults | fields)


def part(job_id, user="ana", **fields):
    return JobSample(id=job_id, user=user, **{"since": T0 - 600_000} | fields)


def snapshot(**fields):
    ts = fields.pop("ts", T0)
    sources = {name: SourceStatus(read_at=ts) for name in SOURCES} | fields.pop("sources", {})
    return Snapshot(**{"scheduler": "slurm", "ts": ts, "interval": 30, "sources": sources} | fields)


def finding(rule, subject, **fields):
    defaults = {"severity": "warning", "opened": T0 - 1000, "summary": "It is wrong.", "advice": "Mend it."}
    return Finding(v=1, cluster="hpc", id=f"{rule}/{subject}", rule=rule, **defaults | fields)


def folded(samples=(), polled=None, at=T0):
    state = ClusterState()
    for each in samples:
        state.add_sample(each, at)
    if polled is not None:
        state.add_snapshot(polled, at)
    return state


def _node(name, state, queues, cpus_alloc, mem_alloc_gib, **fields):
    defaults = {"available": True, "native_state": state, "cpus": 16, "mem": 64 * GIB, "gpus": 0, "gpus_alloc": 0}
    return Node(
        name=name, state=state, queues=queues, cpus_alloc=cpus_alloc, mem_alloc=mem_alloc_gib * GIB, **defaults | fields
    )


def _job(job_id, user, account, state, queues, cpus, waited_s, **fields):
    start = T0 - 600_000 if state != "pending" else None
    submit = (start or T0) - waited_s * 1000
    return Job(
        id=job_id,
        user=user,
        account=account,
        state=state,
        queues=queues,
        cpus=cpus,
        submit=submit,
        start=start,
        **fields,
    )


# ana runs 101 on two nodes and has an array waiting. bernhard runs 202 on two GPUs, and touches only one.
SNAPSHOT = snapshot(
    scheduler_version="22.05.8",
    nodes=[
        _node("n1", "mixed", ["short", "long"], 8, 16),
        _node("n2", "mixed", ["short"], 4, 8),
        _node("g1", "allocated", ["gpu"], 16, 32, gpus=4, gpus_alloc=2),
        _node("n3", "idle", ["long"], 0, 0, available=False, flags=["drain"], native_state="drained", reason="fan"),
    ],
    queues=[
        Queue(name="short", available=True, cpus=32),
        Queue(name="long", available=True, cpus=32),
        Queue(name="gpu", available=True, cpus=16),
    ],
    jobs=[
        _job(
            *("101", "ana", "physics", "running", ["short"], 12, 30),
            name="lattice",
            mem=24 * GIB,
            gpus=0,
            nodes=2,
            time_limit=3600,
            allocations=[Allocation(node="n1", cpus=8, mem=16 * GIB), Allocation(node="n2", cpus=4, mem=8 * GIB)],
        ),
        _job(
            *("202", "bernhard", "secretlab", "running", ["gpu"], 16, 1000),
            name="hushhush",
            mem=32 * GIB,
            gpus=2,
            nodes=1,
            allocations=[Allocation(node="g1", cpus=16, mem=32 * GIB, gpus=2, gpu_minors=[1, 3])],
        ),
        _job(
            *("103", "ana", "physics", "pending", ["short", "long"], 4, 200),
            count=5,
            array_id="103",
            display_id="103_[1-5]",
            array_ranges=[(1, 5, 1)],
            reason="Priority",
        ),
        _job("204", "bernhard", "secretlab", "pending", ["gpu"], 2, 7200, gpus=3, reason="Dependency"),
        _job("205", "bernhard", "secretlab", "failed", ["gpu"], 2, 5, end=T0 - 1000),
    ],
    shares=[
        FairShare(account="root", depth=0),
        FairShare(account="physics", depth=1, factor=0.25),
        FairShare(account="secretlab", depth=2, factor=0.75),
    ],
    statistics={
        "threads": 3,
        "agent_queue_size": 1,
        "dbd_queue_size": 2,
        "last_cycle_s": 0.000097,
        "mean_cycle_s": 0.00123,
        "cycles_per_minute": 4,
        "backfill_last_cycle_s": 0.5,
        "backfill_mean_cycle_s": 0.25,
        "backfill_depth_mean": 17,
        "backfilled_since_start": 111,
        "backfilled_since_reset": 11,
        "backfilled_heterogeneous": 5,
    },
)

_TRAFFIC = Traffic(read=1000, write=2000, read_rate=10, write_rate=20, errors=3)
_HOST = {"cpus": 16, "mem_total": 64 * GIB, "mem_available": 48 * GIB, "load": (7.5, 7.0, 6.5)}


def _gpu(minor, util):
    sizes = {"mem_used": GIB, "mem_total": 24 * GIB, "power_w": 50, "power_limit_w": 72, "temperature_c": 40}
    return Gpu(uuid=f"GPU-{minor}", minor=minor, model="L4", util=util, throttled=["thermal"], errors=0, **sizes)


SAMPLES = [
    sample(
        "n1.example.org",
        **_HOST,
        **dict.fromkeys(("net", "disk", "swap", "infiniband", "lustre", "nfs"), _TRAFFIC),
        cpu_busy=0.5,
        cpu_user=0.4,
        cpu_system=0.1,
        cpu_iowait=0.0,
        cpu_steal=0.0,
        cpu_s=9e3,
        mem_free=GIB,
        mem_cache=40 * GIB,
        swap_total=GIB,
        swap_used=0,
        oom_kills=1,
        uptime=1e5,
        sockets=2,
        power_w=200,
        energy_j=5e4,
        agent_version="0.1.0",
        uname=Uname(sysname="Linux", release="6.1", machine="x86_64"),
        pressure=Pressure(cpu=0.1, mem=0, mem_full=0, io=0.2, io_full=0.1),
        sources={"cpu": "ok", "rapl": "permission denied"},
        delivery=Delivery(backlog=7, dropped=2),
        jobs=[part("101", cpus=16, cpus_used=6, cpu_s=3600, mem=4 * GIB, mem_cache=GIB, power_w=150, energy_j=9e3)],
        strays=[StrayUse(uid=1600, user="bernhard", procs=2, cpus_used=1.0, mem=GIB)],
    ),
    sample("n2", **_HOST, cpu_busy=0.25, jobs=[part("101", cpus_used=3, cpu_s=1800, mem=2 * GIB, mem_cache=GIB)]),
    sample(
        "g1",
        **_HOST,
        cpu_busy=0.125,
        gpus=[_gpu(3, 0.0), _gpu(2, 0.0), _gpu(1, 0.9), _gpu(0, 0.0)],
        jobs=[part("202", "bernhard", cpus_used=2, mem=8 * GIB, oom_kills=0, gpus=[JobGpu(uuid="GPU-1", mem=5 * GIB)])],
    ),
]

# The scheduler does not list this node. carol has no job in it, and root's session is a daemon.
LOGIN = sample(
    "login1",
    cpus=64,
    cpu_busy=0.05,
    mem_total=256 * GIB,
    mem_available=240 * GIB,
    jobs=[
        part("login1:1", "root", name="systemd", procs=1, cpus_used=0.0, mem=GIB),
        part("login1:700", "ana", name="make", procs=5, cpus_used=2.0, mem=3 * GIB),
        part("login1:701", "ana", name="bash", procs=1, cpus_used=0.5, mem=GIB),
        part("login1:800", "carol", name="vim", procs=2, cpus_used=0.25, mem=2 * GIB),
    ],
)

SILENCE = Silence(
    v=1,
    cluster="hpc",
    id="s1",
    start=T0,
    end=T0 + 1000,
    jobs=["205"],
    user="bernhard",
    reason="hushhush",
    by="bernhard",
)
FINDINGS = [
    finding("job_gpu_idle", "202", job="202", user="bernhard", nodes=["g1"]),
    finding("job_idle", "101", job="101", user="ana", nodes=["n1", "n2"], severity="info"),
    finding("node_gpu_throttled", "g1", nodes=["g1"], jobs=["202"]),
    finding("node_stray_processes", "n1", nodes=["n1"], summary="bernhard has processes outside any job."),
    finding("node_clock_wrong", "n2", nodes=["n2"], resolved=T0 - 500),
]
