"""A job that lives on after the scheduler ended it. It is judged as a job, so many nodes give one finding."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom, some_of
from nodetide_consumers.model.arithmetic import total
from nodetide_consumers.model.joined import JobPart
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.settings.detect import RuleSettings

_HOLDS_ITS_NODES = ACTIVE_STATES - {"completing"}


class NodeLeftoverJobSettings(RuleSettings, frozen=True):
    """A job that still has processes after the scheduler ended it."""


class NodeLeftoverJob(JobRule[NodeLeftoverJobSettings]):
    name = "node_leftover_job"
    advice = "End the job's processes, and drain the node if they cannot be killed."
    defaults = NodeLeftoverJobSettings()
    delay = 60.0  # the end of a job shows only at the next poll

    def check(self, job: JobFacts) -> bool | None:
        scheduled, schedule = job.live.scheduled, job.schedule
        if scheduled is not None and scheduled.state in _HOLDS_ITS_NODES:
            return False
        if schedule is None or not schedule.is_current(job.now, "jobs"):
            return None
        return bool(_alive(job))

    def describe(self, job: JobFacts) -> Symptom:
        parts = _alive(job)
        nodes = [part.node.name for part in parts]
        evidence = {
            "procs": total(part.measured.procs for part in parts),
            "cpus_used": total(part.measured.cpus_used for part in parts),
            "mem": total(part.measured.mem for part in parts),
        }
        return Symptom(f"still runs on {some_of(nodes)}, though the scheduler has ended it", evidence, nodes)


def _alive(job: JobFacts) -> list[JobPart]:
    """Return the job's parts that still have processes, on nodes that the scheduler knows."""
    return [part for part in job.parts if part.measured.procs != 0 and part.node.scheduled is not None]
