"""Who submits what."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, count
from random import Random

from msgspec.structs import replace

from nodetide_agent.simulator.behaviour import Behaviour, healthy_behaviour
from nodetide_agent.simulator.lookalikes import add_lookalikes
from nodetide_agent.simulator.machines import CPUS, CPUS_PER_GPU, GPUS, MEM_PER_CPU
from nodetide_agent.simulator.timeline import DAY, HOUR, to_ms
from nodetide_schemas.scheduler import Job

TIME_LIMIT = 3 * DAY
ACCOUNTS = ("astro", "bio", "chem", "climate", "materials", "ml", "physics", "fluids")
_NAMES = {
    "shared": ("align", "assemble", "fit", "sweep", "bootstrap", "dock", "post process"),
    "mpi": ("relax", "md-prod", "forecast", "les_channel", "lattice"),
    "gpu": ("train", "finetune", "fold", "md-gpu", "infer"),
}


@dataclass(slots=True, eq=False)
class Submission:
    """A waiting job, or the waiting tasks of an array."""

    record: Job
    nodes: int
    cpus_per_node: int
    gpus_per_node: int
    run_s: float
    behaviour: Behaviour
    tasks_started: int = 0


class Workload:
    def __init__(self, fleet_size: int, job_length: float, rng: Random) -> None:
        self._rng = rng
        self._job_length = job_length
        self._ids = count(100_001)
        self._users = range(1, 6 + fleet_size // 8)
        # A few users submit most of the work.
        self._user_weights = list(accumulate(1 / (user + 3) for user in self._users))

    def next_id(self) -> str:
        return str(next(self._ids))

    def draw(self, queue: str, queue_size: int, now: float) -> Submission:
        """Return a healthy submission that a queue of this many nodes can run."""
        job = self._draw_size(queue, queue_size, now)
        add_lookalikes(job.behaviour, job.nodes, job.cpus_per_node, job.run_s, self._rng)
        return job

    def _draw_size(self, queue: str, queue_size: int, now: float) -> Submission:
        rng = self._rng
        if queue == "shared":
            tasks = rng.randint(4, min(4 + queue_size, 200)) if rng.random() < 0.4 / min(queue_size + 4, 100) else 1
            return self.submission(queue, 1, rng.choice((1, 2, 4, 8, 8, 8, 8, 16, 16)), now, tasks)
        widest = max(min(queue_size, 2), queue_size // 4)
        if queue == "mpi":
            nodes = rng.choices((1, 2, 4, 8, 16, 32, 128), (20, 25, 25, 15, 9, 5, 1))[0]
            return self.submission(queue, min(nodes, widest), CPUS, now)
        gpus = rng.choice((1, 1, 1, 2, 2, 4, 4, 8, 16))
        return self.submission(queue, min(max(gpus // GPUS, 1), widest), min(gpus, GPUS) * CPUS_PER_GPU, now)

    def submission(self, queue: str, nodes: int, cpus_per_node: int, now: float, tasks: int = 1) -> Submission:
        rng = self._rng
        (user,) = rng.choices(self._users, cum_weights=self._user_weights)
        run_s = min(self._job_length * rng.lognormvariate(0, 0.9) * (0.3 if tasks > 1 else 1), TIME_LIMIT * 0.8)
        cpus = nodes * cpus_per_node
        gpus_per_node = cpus_per_node // CPUS_PER_GPU if queue == "gpu" else 0
        job_id = self.next_id()
        record = Job(
            id=job_id,
            name=rng.choice(_NAMES[queue]),
            user=f"user{user:03}",
            uid=20_000 + user,
            gid=30_000 + user % len(ACCOUNTS),
            account=ACCOUNTS[user % len(ACCOUNTS)],
            qos="long" if run_s > DAY / 2 else "normal",
            queues=[queue],
            state="pending",
            reason=rng.choices(("Priority", "Resources", "Dependency", "QOSMaxJobsPerUserLimit"), (14, 3, 2, 1))[0],
            priority=float(rng.randint(1000, 20_000)),
            submit=to_ms(int(now)),
            eligible=to_ms(int(now)),
            time_limit=min((run_s * rng.uniform(1.25, 4) // HOUR + 1) * HOUR, TIME_LIMIT),
            restarts=0,
            cpus=cpus,
            mem=cpus * MEM_PER_CPU,
            gpus=nodes * gpus_per_node,
            nodes=nodes,
            tasks=cpus if queue == "mpi" else max(nodes * gpus_per_node, 1),
            cpus_req=cpus,
            mem_req=cpus * MEM_PER_CPU,
            gpus_req=nodes * gpus_per_node,
            nodes_req=nodes,
        )
        if tasks > 1:
            record = replace(record, array_id=job_id, count=tasks, display_id=f"{job_id}_[0-{tasks - 1}]")
            record.array_ranges = [(0, tasks - 1, 1)]
        return Submission(record, nodes, cpus_per_node, gpus_per_node, run_s, healthy_behaviour(rng))

    def take_task(self, submission: Submission) -> Job:
        """Return the record of the next job to start, and leave the rest in the submission."""
        record, task = submission.record, submission.tasks_started
        submission.tasks_started += 1
        left = record.count - 1
        submission.record = replace(record, count=left)
        if record.array_id is None:
            return record
        submission.record.display_id = f"{record.id}_[{task + 1}-{task + left}]"
        submission.record.array_ranges = [(task + 1, task + left, 1)]
        # As in Slurm, the last task keeps the array's own id.
        task_id = self.next_id() if left else record.id
        return replace(
            record, id=task_id, count=1, array_ranges=None, array_task=task, display_id=f"{record.id}_{task}"
        )
