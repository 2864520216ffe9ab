"""Chooses when and where faults strike, and records the truth."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from nodetide_agent.simulator.job_faults import JOB_FAULTS, JobFault
from nodetide_agent.simulator.machines import SimJob, SimJobPart, SimNode
from nodetide_agent.simulator.node_faults import NODE_FAULTS, Scene
from nodetide_agent.simulator.timeline import DAY, HOUR, MINUTE, to_ms
from nodetide_agent.simulator.truth import Fault
from nodetide_schemas.errors import NodetideError

FAULT_KINDS = (*JOB_FAULTS, *NODE_FAULTS)

_CANDIDATE_NODES = 300
_RECOVERY_S = 15 * MINUTE


def check_kinds(kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind not in FAULT_KINDS:
            raise NodetideError(f"there is no fault {kind!r}: choose from {', '.join(FAULT_KINDS)}")


class Injector:
    def __init__(self, scene: Scene) -> None:
        self.faults: list[Fault] = []
        self._scene = scene
        self._rng = scene.rng
        self._timeline = scene.timeline

    def keep_injecting(self, kinds: Sequence[str], per_node_day: float) -> None:
        """Inject at random times. The kinds take turns, so that a short run has some of each."""
        rate = per_node_day * len(self._scene.batch.nodes) / DAY
        turns = self._take_turns(kinds)

        def strike() -> None:
            for _ in kinds:
                if self.inject(next(turns)):
                    return

        def strike_and_repeat() -> None:
            strike()
            self._timeline.after(self._rng.expovariate(rate), strike_and_repeat)

        # Inject an hour's worth near the start, since a real cluster already has faults when monitoring begins.
        for _ in range(round(rate * HOUR)):
            self._timeline.after(self._rng.uniform(1, 5) * MINUTE, strike)
        self._timeline.after(MINUTE + self._rng.expovariate(rate), strike_and_repeat)

    def inject(self, kind: str) -> Fault | None:
        """Start a fault, or return None if every suitable job or node already has one. Its onset may be later."""
        check_kinds([kind])
        fleet = self._scene.batch.nodes
        sample = self._rng.sample(fleet, min(len(fleet), _CANDIDATE_NODES))
        nodes = list(filter(self._scene.is_undisturbed, sample))
        fault = self._break_job(kind, nodes) if kind in JOB_FAULTS else self._break_node(kind, nodes)
        if fault:
            self._timeline.after(max(fault.onset / 1000 - self._timeline.now, 0), partial(self.faults.append, fault))
        return fault

    def _take_turns(self, kinds: Sequence[str]) -> Iterator[str]:
        while True:
            yield from self._rng.sample(kinds, len(kinds))

    def _break_node(self, kind: str, candidates: list[SimNode]) -> Fault | None:
        model = NODE_FAULTS[kind]
        node = next(filter(model.suits, candidates), None)
        if node is None:
            return None
        now, length = self._timeline.now, self._rng.uniform(0.5, 2) * HOUR
        damage = model.cause(node, length, self._scene)
        self._timeline.after(length, damage.mend)
        nodes = damage.nodes or [node]
        _reserve(nodes, now + length)
        return Fault(
            v=1,
            kind=kind,
            onset=to_ms(now),
            end=to_ms(now + length),
            job=damage.job.id if damage.job else None,
            user=damage.job.user if damage.job else None,
            nodes=[member.name for member in nodes],
            also=damage.also,
            details=damage.details,
        )

    def _break_job(self, kind: str, candidates: list[SimNode]) -> Fault | None:
        """Cancel healthy jobs and start the faulty one in their place, so that it need not wait in the queue."""
        model, batch, now = JOB_FAULTS[kind], self._scene.batch, self._timeline.now
        displaced = self._choose_places(model, candidates)
        if not displaced:
            return None
        shape = displaced[0].parts
        submission = batch.workload.submission(shape[0].node.queue, len(shape), shape[0].cpus, now, len(displaced))
        plan = model.plan(submission, self._rng)
        run_s = plan.onset + (self._rng.uniform(1.5, 3) * HOUR if plan.length is None else plan.length)
        record = submission.record = replace(submission.record, time_limit=self._rng.choice((6, 12, 24)) * HOUR)
        affected: dict[str, None] = {}
        for healthy in displaced:
            nodes = [part.node for part in healthy.parts]
            batch.end(healthy, "cancelled")
            job = batch.start(submission, nodes)
            job.distortion = plan.distortion
            if plan.oom_kill_at is not None:
                self._timeline.after(plan.oom_kill_at, partial(_oom_kill, job.parts[0]))
            self._timeline.after(run_s, partial(batch.end, job, plan.end_state))
            _reserve(nodes, now + run_s)
            affected.update((part.node.name, None) for part in job.parts if plan.rank in (None, part.rank))
        return Fault(
            v=1,
            kind=kind,
            onset=to_ms(now + plan.onset),
            end=to_ms(now + run_s),
            job=record.id,
            user=record.user,
            nodes=sorted(affected),
            also=plan.also,
            details={**plan.details, "tasks": len(displaced)},
        )

    def _choose_places(self, model: JobFault, candidates: list[SimNode]) -> list[SimJob]:
        """Return one job to displace, or for an array several of one size."""
        # Pick one job per node. Otherwise the many small jobs on shared nodes would get nearly every fault.
        jobs = dict.fromkeys(self._rng.choice(node.parts).job for node in candidates if node.parts)
        suitable = [
            job
            for job in jobs
            if model.suits(job.record) and all(self._scene.is_undisturbed(part.node) for part in job.parts)
        ]
        if suitable and model.in_arrays and suitable[0].record.queues == ["shared"] and self._rng.random() < 0.4:
            first = suitable[0].record
            alike = [job for job in suitable if (job.record.queues, job.record.cpus) == (first.queues, first.cpus)]
            return alike[: self._rng.randint(3, 12)]
        return suitable[:1]


def _reserve(nodes: list[SimNode], until: float) -> None:
    for node in nodes:
        node.reserved_until = until + _RECOVERY_S


def _oom_kill(part: SimJobPart) -> None:
    part.oom_kills += 1
    part.node.oom_kills += 1
    part.charged_peak = part.job.record.allocations[part.rank].mem or 0
