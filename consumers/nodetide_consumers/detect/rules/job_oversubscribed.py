"""A job that runs more threads than it has CPUs."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.joined import JobPart
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.settings.detect import RuleSettings, Window

_SATURATED = 0.85
_PAUSING = 0.5


class JobOversubscribedSettings(RuleSettings, frozen=True):
    """A job that runs more threads than it has CPUs."""

    window: Window = 900.0
    load_ratio: Amount = 1.2
    """Its load, or its use of CPUs, is over this many times what it holds."""
    pressure: Share = 0.3
    """On a shared node, the share of time in which its threads must wait for a CPU."""


class JobOversubscribed(JobRule[JobOversubscribedSettings]):
    name = "job_oversubscribed"
    advice = "Set the number of threads, as with OMP_NUM_THREADS, so that tasks times threads is the number of CPUs."
    defaults = JobOversubscribedSettings()
    delay = 120.0  # a load average takes this long to show most of a step
    hidden_by_startup = True

    def check(self, job: JobFacts) -> bool | None:
        if job.cpus_used is None or not job.cpus:
            return None
        for part in job.parts:
            if self._demand(part):
                return True
        return None if job.cpus_used < _PAUSING * job.cpus else False

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        # The job's share of the load is an estimate, which dips when other jobs start. Its CPU pressure is measured.
        waits = (part.measured.pressure.cpu or 0 for part in job.parts if part.measured.pressure)
        return max(waits, default=0) >= self.limits.pressure or self.check(job)

    def describe(self, job: JobFacts) -> Symptom:
        crowded = [(demand, part) for part in job.parts if (demand := self._demand(part))]
        demand, part = max(crowded, key=lambda pair: pair[0])
        what = f"wants about {demand:.0f} CPUs on {part.node.name}, where it holds {part.cpus:g}"
        pressure = part.measured.pressure
        evidence = {"load": demand, "cpus": part.cpus, "cpu_pressure": pressure.cpu if pressure else None}
        return Symptom(what, evidence, [part.node.name for _, part in crowded])

    def _demand(self, part: JobPart) -> float:
        """Return how many CPUs the job wants here, if that is too many, or else 0."""
        measured, sample, cpus, limits = part.measured, part.node.sample, part.cpus, self.limits
        used = measured.cpus_used or 0
        # Load also counts tasks that wait for I/O, so it means nothing unless the job's CPUs are full.
        if not cpus or used < _SATURATED * cpus:
            return 0
        if used > limits.load_ratio * cpus:  # no cgroup confines it, so its use is its demand
            return used
        if sample is None or sample.load is None:
            return 0
        waited = measured.pressure.cpu if measured.pressure else None
        if cpus < (sample.cpus or 0) and (waited is None or waited < limits.pressure):
            return 0  # the load may be a neighbour's
        others = sum(other.cpus_used or 0 for other in sample.jobs or () if other is not measured)
        load = sample.load[0] - others - sum(stray.cpus_used or 0 for stray in sample.strays or ())
        return load if load > limits.load_ratio * cpus else 0
