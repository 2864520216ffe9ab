"""What an agent would read on a simulated node. This runs for every sample, so it is kept flat and cheap."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import exp
from random import Random

from msgspec.structs import replace

from nodetide_agent.simulator.behaviour import Use
from nodetide_agent.simulator.looks import look_inside
from nodetide_agent.simulator.machines import CPUS, GIB, MEM_PER_CPU, MEM_TOTAL, SimGpu, SimJobPart, SimNode
from nodetide_agent.simulator.timeline import to_ms
from nodetide_schemas.gpu_health import GpuHealth, Xid
from nodetide_schemas.sample import SOURCE_OK, Delivery, Gpu, JobGpu, JobSample, Pressure, Sample, Traffic, Uname
from nodetide_schemas.version import __version__

_SYSTEM_MEM = 4 * GIB
_SWAP_TOTAL = 8 * GIB
_IDLE_WATTS = 110.0
_WATTS_PER_CPU = 5.5
_GPU_MEM = 80 * GIB
_GPU_LIMIT_WATTS = 400.0
_GPU_IDLE_POWER = 0.14
_PAGE_MASK = ~4095

_UNAME = Uname(sysname="Linux", release="5.14.0-simulated", machine="x86_64")
_DELIVERY = Delivery()
_HEALTHY = GpuHealth(
    xids=[], recovery="none", rows_remapped=0, nvlinks_up=12, nvlink_errors=0, nvlink_recoveries=0, pcie_replays=0,
    pcie_width=16, pcie_max_width=16,
)  # fmt: skip
_BASIC_SOURCES = ("cpu", "load", "memory", "paging", "pressure", "network", "disks", "system", "jobs")
_SOURCES = dict.fromkeys((*_BASIC_SOURCES, "energy", "infiniband", "lustre", "nfs"), SOURCE_OK)
_GPU_SOURCES = {**_SOURCES, "nvidia": SOURCE_OK}
# Most jobs have almost no pressure, so these records are built once and shared.
_CALM = [Pressure(cpu=step / 1e4, mem=0.0, mem_full=0.0, io=0.0, io_full=0.0) for step in range(90)]


@dataclass(slots=True)
class _Totals:
    """The sums over a node's jobs, from which the node's own readings follow."""

    cpu_s: float = 0.0
    runnable: float = 0.0
    waiting: float = 0.0
    mem: int = 0
    cache: int = 0
    read_rate: float = 0.0
    write_rate: float = 0.0
    fabric_rate: float = 0.0
    gpus: dict[int, Gpu] = field(default_factory=dict)


class SimReader:
    """Moves a node's counters on by one interval, and returns its sample."""

    def __init__(self, cluster: str, interval: float, rng: Random) -> None:
        self._cluster = cluster
        self._interval = interval
        self._random = rng.random
        self._now = 0.0
        self._load_rates = [1 - exp(-interval / span) for span in (60, 300, 900)]

    def read(self, node: SimNode, now: float) -> Sample:
        interval, noise = self._interval, self._random()
        self._now, totals = now, _Totals()
        jobs = [self._read_job(part, now, totals) for part in node.parts]
        stray_cpus = (node.stray.cpus_used or 0.0) if node.stray else 0.0
        busy_cpus = min(totals.cpu_s / interval + stray_cpus + 0.02 + 0.06 * noise, CPUS)
        busy = busy_cpus / CPUS
        iowait = min(totals.waiting / CPUS, 1 - busy)
        watts = _IDLE_WATTS + _WATTS_PER_CPU * busy_cpus + 4 * noise
        node.cpu_s += busy_cpus * interval
        node.energy_j += watts * interval
        available = self._memory_available(node, totals)
        cache = min(totals.cache + GIB, available * 9 // 10)
        node.mem_free = available - cache
        swap_rate = int(node.swap_rate * (0.5 + noise))
        node.swapped += int(swap_rate * interval)
        stalled = round(min(swap_rate / 1e8, 0.9), 4)
        node.seq += 1
        return Sample(
            v=1,
            cluster=self._cluster,
            node=node.name,
            ts=to_ms(now + node.clock_error),
            epoch=node.epoch,
            seq=node.seq - 1,
            interval=interval,
            delivery=_DELIVERY,
            agent_version=__version__,
            sources=_GPU_SOURCES if node.gpus else _SOURCES,
            uname=_UNAME,
            uptime=int(now - node.booted),
            sockets=2,
            cpus=CPUS,
            cpu_s=round(node.cpu_s, 2),
            cpu_busy=round(busy, 4),
            cpu_user=round(busy * 0.97, 4),
            cpu_system=round(busy * 0.03, 4),
            cpu_iowait=round(iowait, 4),
            cpu_steal=0.0,
            load=self._load(node, totals.runnable + totals.waiting + stray_cpus + 0.2 * noise),
            mem_total=MEM_TOTAL,
            mem_available=available,
            mem_free=node.mem_free,
            mem_cache=cache,
            swap_total=_SWAP_TOTAL,
            swap_used=int(_SWAP_TOTAL * (0.9 + 0.1 * noise)) if swap_rate else 0,
            swap=Traffic(read=node.swapped, write=node.swapped, read_rate=swap_rate, write_rate=swap_rate),
            oom_kills=node.oom_kills,
            pressure=Pressure(
                cpu=round(max(1 - CPUS / (totals.runnable + 0.1), 0.004 * noise), 4),
                mem=stalled,
                mem_full=round(stalled * 0.6, 4),
                io=round(iowait, 4),
                io_full=round(iowait * (1 - busy), 4),
            ),
            net=self._traffic(node, 0, 2e4 + 3e4 * noise, 3e4 - 1e4 * noise, errors=0),
            disk=self._traffic(node, 2, totals.read_rate * 0.1, totals.write_rate * 0.1),
            infiniband=self._traffic(
                node, 4, totals.fabric_rate + totals.read_rate, totals.fabric_rate + totals.write_rate, errors=0
            ),
            lustre=self._traffic(node, 6, totals.read_rate * 0.88, totals.write_rate * 0.88),
            nfs=self._traffic(node, 8, totals.read_rate * 0.02, totals.write_rate * 0.02),
            energy_j=round(node.energy_j, 1),
            power_w=round(watts, 1),
            gpus=[totals.gpus.get(gpu.minor) or self._read_gpu(gpu) for gpu in node.gpus if not gpu.missing] or None,
            jobs=jobs,
            strays=[node.stray] if node.stray else [],
        )

    def _read_job(self, part: SimJobPart, now: float, totals: _Totals) -> JobSample:
        job, cpus, noise = part.job, part.cpus, self._random()
        record, age = job.record, now - job.start
        use = job.behaviour.use_at(age)
        if job.distortion:
            job.distortion(use, age, part.rank)
        elapsed, part.read_at = now - part.read_at, now

        # Work is mostly steady, with a tail of short dips.
        cpus_used = cpus * use.cpu * (1 - 0.01 * noise - 0.12 * noise**12)
        part.cpu_s += cpus_used * elapsed
        watts = _WATTS_PER_CPU * cpus_used + _IDLE_WATTS * cpus / CPUS
        part.energy_j += watts * elapsed

        limit = cpus * MEM_PER_CPU
        mem = int(limit * use.mem * (1 - 0.006 * self._random())) & _PAGE_MASK
        cache = int((limit - mem) * job.behaviour.cache_fill * (age / 600 if age < 600 else 1)) & _PAGE_MASK
        if mem > part.mem_peak:
            part.mem_peak = mem
        if mem + cache > part.charged_peak:
            part.charged_peak = mem + cache

        read_rate, write_rate = use.read_rate * (0.5 + noise), use.write_rate * (1.5 - noise)
        local_read, local_write = int(read_rate * 0.1), int(write_rate * 0.1)
        part.read += int(local_read * elapsed)
        part.written += int(local_write * elapsed)

        totals.cpu_s += cpus_used * elapsed
        totals.runnable += cpus_used * use.threads_per_cpu
        totals.waiting += cpus * use.iowait
        totals.mem += mem
        totals.cache += cache
        totals.read_rate += read_rate
        totals.write_rate += write_rate
        if len(job.parts) > 1 and use.exchanges:
            totals.fabric_rate += cpus_used * 8e6
        gpus = self._read_job_gpus(part, use, totals) if part.gpus else None
        read = (totals.gpus[gpu.minor] for gpu in part.gpus[use.idle_gpus :] if not gpu.missing)
        return JobSample(
            id=record.id,
            kind="batch",
            uid=record.uid,
            user=record.user,
            since=part.since_ms,
            cpus=cpus,
            cpu_s=int(part.cpu_s * 100) / 100,
            cpus_used=int(cpus_used * 1000) / 1000,
            mem=mem,
            mem_shared=mem >> 5 & _PAGE_MASK,
            mem_swap=0,
            mem_cache=cache,
            mem_limit=limit,
            mem_kernel_peak=part.charged_peak,
            oom_kills=part.oom_kills,
            procs=2 + int(cpus * use.threads_per_cpu),
            io=Traffic(read=part.read, write=part.written, read_rate=local_read, write_rate=local_write),
            pressure=_strain(use, noise) if use.iowait or use.threads_per_cpu > 1 else _CALM[int(noise * 90)],
            gpus=gpus,
            gpu_power_w=round(sum(gpu.power_w or 0 for gpu in read), 1) if gpus else None,
            power_w=int(watts * 10) / 10,
            energy_j=int(part.energy_j),
            inside=look_inside(part, use, mem, now),
        )

    def _read_job_gpus(self, part: SimJobPart, use: Use, totals: _Totals) -> list[JobGpu]:
        used = []
        for gpu in part.gpus[use.idle_gpus :]:
            if not gpu.missing:
                reading = totals.gpus[gpu.minor] = self._read_gpu(gpu, use)
                used.append(JobGpu(uuid=gpu.uuid, util=reading.util, mem=reading.mem_used))
        return used

    def _read_gpu(self, gpu: SimGpu, use: Use | None = None) -> Gpu:
        util, power, mem, wobble = 0.0, 0.0, 0.0, self._random() - 0.5
        if use and use.gpu_spinning:
            util, power, mem = 1.0, use.gpu_power * (1 + 0.015 * wobble), use.mem
        elif use:
            util = use.gpu_util if use.gpu_util == 1 else min(use.gpu_util * (1 + 0.15 * wobble), 1.0)
            power, mem = use.gpu_power * (1 + 0.25 * wobble), use.mem
        # A busy, healthy GPU often runs into its power cap.
        throttled = [gpu.throttled] if gpu.throttled else ["power_cap"] if power >= 1 else []
        power = max(min(power, 1.0) * (0.6 if gpu.throttled else 1), _GPU_IDLE_POWER * (1 + 0.02 * wobble))
        return Gpu(
            uuid=gpu.uuid,
            minor=gpu.minor,
            model="NVIDIA A100-SXM4-80GB",
            util=round(util, 2),
            mem_used=int(_GPU_MEM * mem),
            mem_total=_GPU_MEM,
            power_w=round(power * _GPU_LIMIT_WATTS, 1),
            power_limit_w=_GPU_LIMIT_WATTS,
            temperature_c=int((88 if gpu.throttled == "thermal" else 28 + 45 * power) + 3 * wobble),
            throttled=throttled,
            errors=gpu.errors,
            health=_with_xid(*gpu.xid, self._now) if gpu.xid else _HEALTHY,
        )

    def _memory_available(self, node: SimNode, totals: _Totals) -> int:
        available = MEM_TOTAL - _SYSTEM_MEM - totals.mem - ((node.stray.mem or 0) if node.stray else 0)
        if node.squeezed_to is not None:
            available = min(available, int(MEM_TOTAL * node.squeezed_to * (0.8 + 0.4 * self._random())))
        return max(available, 0)

    def _load(self, node: SimNode, tasks: float) -> tuple[float, float, float]:
        one, five, fifteen = node.load or (tasks, tasks, tasks)
        fast, middle, slow = self._load_rates
        node.load = (one + (tasks - one) * fast, five + (tasks - five) * middle, fifteen + (tasks - fifteen) * slow)
        return round(node.load[0], 2), round(node.load[1], 2), round(node.load[2], 2)

    def _traffic(
        self, node: SimNode, slot: int, read_rate: float, write_rate: float, errors: int | None = None
    ) -> Traffic:
        counters = node.traffic
        counters[slot] += int(read_rate * self._interval)
        counters[slot + 1] += int(write_rate * self._interval)
        return Traffic(
            read=counters[slot],
            write=counters[slot + 1],
            read_rate=int(read_rate),
            write_rate=int(write_rate),
            errors=errors,
        )


def _with_xid(code: int, came: float, now: float) -> GpuHealth:
    return replace(_HEALTHY, xids=[Xid(code=code, age=max(0, int(now - came)))])


def _strain(use: Use, noise: float) -> Pressure:
    crowded = use.threads_per_cpu > 1 and use.cpu > 0.5
    cpu = min(use.threads_per_cpu - 1, 0.99) * (1 - 0.1 * noise) if crowded else 0.009 * noise
    return Pressure(cpu=round(cpu, 4), mem=0.0, mem_full=0.0, io=use.iowait, io_full=use.iowait / 2)
