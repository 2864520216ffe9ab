"""A small scheduler: it keeps jobs waiting in its queues, places jobs, and ends them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from math import ceil, sin, tau
from random import Random

from msgspec.structs import replace

from nodetide_agent.simulator.machines import CPUS, GPU_MODEL, MEM_PER_CPU, SimJob, SimJobPart, SimNode
from nodetide_agent.simulator.timeline import DAY, MINUTE, Timeline, to_ms
from nodetide_agent.simulator.workload import Submission, Workload
from nodetide_schemas.scheduler import Allocation, Job

CYCLE_S = 15.0
_SHOW_ENDED_S = 5 * MINUTE
_BACKFILL_DEPTH = 30
_EXITS = {"completed": (0, 0), "failed": (1, 0), "cancelled": (0, 15), "out_of_memory": (0, 9)}


class BatchSystem:
    def __init__(
        self, nodes: list[SimNode], workload: Workload, timeline: Timeline, rng: Random, on_end: Callable[[Job], None]
    ) -> None:
        self.nodes = nodes
        self.workload = workload
        self.queues = {queue: list(members) for queue, members in groupby(nodes, lambda node: node.queue)}
        self.pending: dict[str, list[Submission]] = {queue: [] for queue in self.queues}
        self.running: dict[str, SimJob] = {}
        self.just_ended: deque[Job] = deque()
        self.backfilled = 0
        self._timeline = timeline
        self._rng = rng
        self._on_end = on_end
        # Dicts are used as ordered sets throughout, since a set of objects has no repeatable order.
        self._with_room = {queue: dict.fromkeys(members) for queue, members in self.queues.items()}

    def open(self) -> None:
        """Fill the fleet with jobs that are already part done, so that it starts as a busy cluster would be."""
        for _ in range(20):
            for queue in self.queues:
                self._schedule(queue, part_done=True)
        self._timeline.every(CYCLE_S, self._cycle)

    def offer(self, node: SimNode) -> None:
        """Note that a node may have room."""
        self._with_room[node.queue][node] = None

    def start(self, submission: Submission, nodes: Sequence[SimNode], age: float = 0.0) -> SimJob:
        """Start one job, or one task of an array, `age` seconds ago. The caller arranges its end."""
        now = self._timeline.now
        start = float(int(now - age))  # schedulers keep whole seconds
        job = SimJob(self.workload.take_task(submission), submission.behaviour, start)
        cpus = submission.cpus_per_node
        for rank, node in enumerate(sorted(nodes, key=lambda node: node.name)):
            gpus = node.free_gpus()[: submission.gpus_per_node]
            part = SimJobPart(job, node, rank, cpus, gpus, to_ms(start + 0.2 + node.clock_error), read_at=now)
            part.cpu_s = age and age * cpus * job.behaviour.mean_cpu_until(age)
            job.parts.append(part)
            node.parts.append(part)
        job.record = _started(job)
        self.running[job.record.id] = job
        return job

    def end(self, job: SimJob, state: str, leave: SimJobPart | None = None) -> None:
        """End a job if it is still running. If `leave` is given, the processes of that part survive."""
        if self.running.pop(job.record.id, None) is None:
            return
        now = self._timeline.now
        job.record = _ended(job, state, now)
        for part in job.parts:
            if part is leave:
                part.leftover = True
            else:
                self.release(part)
        # Free the parts now: they form a reference cycle with the job, which a pending timer may keep for hours.
        job.parts = []
        self.just_ended.append(job.record)
        self._timeline.after(_SHOW_ENDED_S, self.just_ended.popleft)
        self._on_end(job.record)

    def release(self, part: SimJobPart) -> None:
        part.node.parts.remove(part)
        self.offer(part.node)

    def _cycle(self) -> None:
        for queue in self.queues:
            self._schedule(queue)

    def _schedule(self, queue: str, part_done: bool = False) -> None:
        self._feed(queue)
        room = {node: free for node in self._with_room[queue] if (free := node.free_cpus) > 0}
        smallest_refused = (len(self.nodes) + 1, CPUS)
        refused = 0
        for submission in self.pending[queue]:
            if not room or refused > _BACKFILL_DEPTH:
                break
            shape = (submission.nodes, submission.cpus_per_node)
            while submission.record.count and shape < smallest_refused and (nodes := _take_room(room, submission)):
                self._start_healthy(submission, nodes, part_done)
                self.backfilled += bool(refused)
            if submission.record.count:
                smallest_refused = min(smallest_refused, shape)
                refused += 1
                # Small jobs may overtake a wide one, but only until it has waited for six hours.
                if self._timeline.now - (submission.record.submit or 0) / 1000 > DAY / 4:
                    break
        self.pending[queue] = [submission for submission in self.pending[queue] if submission.record.count]
        self._with_room[queue] = dict.fromkeys(room)
        self._feed(queue)

    def _feed(self, queue: str) -> None:
        """Submit jobs so that the number waiting rises and falls over the day."""
        now, size = self._timeline.now, len(self.queues[queue])
        swell = 1 + 0.4 * sin(tau * (now - self._timeline.start) / DAY)
        backlog = ceil((4 + size * (1.0 if queue == "shared" else 0.15)) * swell)
        pending = self.pending[queue]
        pending.extend(self.workload.draw(queue, size, now) for _ in range(backlog - len(pending)))

    def _start_healthy(self, submission: Submission, nodes: list[SimNode], part_done: bool) -> None:
        rng = self._rng
        run_s = submission.run_s * rng.uniform(0.8, 1.2)
        age = run_s * rng.random() if part_done else 0.0
        if part_done and not submission.tasks_started:
            submit = to_ms(int(self._timeline.now - submission.run_s * 1.2 - rng.expovariate(1 / 1800)))
            submission.record = replace(submission.record, submit=submit, eligible=submit)
        job = self.start(submission, nodes, age)
        state = rng.choices(("completed", "failed", "cancelled"), (90, 6, 4))[0]
        self._timeline.after(run_s - age, partial(self.end, job, state))


def _take_room(room: dict[SimNode, int], submission: Submission) -> list[SimNode]:
    """Take CPUs on the first nodes that fit, or on none. Memory and GPUs go in proportion to CPUs."""
    nodes = []
    for node, free in room.items():
        if free >= submission.cpus_per_node:
            nodes.append(node)
            if len(nodes) == submission.nodes:
                break
    else:
        return []
    for node in nodes:
        room[node] -= submission.cpus_per_node
        if not room[node]:
            del room[node]
    return nodes


def _started(job: SimJob) -> Job:
    record = job.record
    tres = {
        "cpu": record.cpus,
        "mem": record.mem,
        "node": record.nodes,
        "billing": record.cpus,
        "gres/gpu": record.gpus,
    }
    names = [part.node.name for part in job.parts]
    return replace(
        record,
        state="running",
        reason=None,
        start=to_ms(job.start),
        time_waited=job.start - (record.submit or 0) / 1000,
        gpu_models={GPU_MODEL: record.gpus} if record.gpus else None,
        tres={name: float(amount) for name, amount in tres.items() if amount},
        node_list=",".join(names),
        allocations=[
            Allocation(
                node=part.node.name,
                cpus=part.cpus,
                mem=part.cpus * MEM_PER_CPU,
                gpus=len(part.gpus),
                gpu_minors=[gpu.minor for gpu in part.gpus] or None,
            )
            for part in job.parts
        ],
    )


def _ended(job: SimJob, state: str, now: float) -> Job:
    cpu_s = 0.0
    for part in job.parts:
        # Accounting includes the CPU time since the last sample, which no agent has seen.
        use = job.behaviour.use_at(now - job.start)
        if job.distortion:
            job.distortion(use, now - job.start, part.rank)
        cpu_s += part.cpu_s + use.cpu * part.cpus * (now - part.read_at)
    mem_peak = sum(part.mem_peak for part in job.parts)
    exit_code, signal = _EXITS[state]
    return replace(
        job.record,
        state=state,
        end=to_ms(int(now)),
        time_used=int(now) - job.start,
        cpu_s=round(cpu_s, 2),
        mem_peak=mem_peak or None,
        mem_peak_task=mem_peak // (job.record.tasks or 1) or None,
        exit_code=exit_code,
        signal=signal,
        cancelled_by=job.record.user if state == "cancelled" else None,
    )
