"""A job in which the kernel killed a process for lack of memory."""

from math import inf

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom, some_of
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import RuleSettings, Window

_LIKELY_VICTIM = 0.25


class JobOomKilledSettings(RuleSettings, frozen=True):
    """A job in which the kernel killed a process for lack of memory."""

    window: Window = 0.0


class JobOomKilled(JobRule[JobOomKilledSettings]):
    name = "job_oom_killed"
    advice = "Run it again with more memory, and do not trust what this run wrote."
    defaults = JobOomKilledSettings()
    urgent = True

    def check(self, job: JobFacts) -> bool | None:
        for part in job.departed:
            if _vanished_in_a_kill(job, part):
                job.notes[self.name] = part.node.name
        scheduled = job.live.scheduled
        if scheduled is None:
            if job.schedule is not None and job.schedule.is_current(job.now) and job.schedule.taken < job.started:
                return None  # the next snapshot will say whether it is one of an array, or exempt
        elif scheduled.state == "out_of_memory" or scheduled.failed_step_state == "out_of_memory":
            return True
        for part in job.parts:
            if part.measured.oom_kills:
                return True
        return self.name in job.notes

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        scheduled = job.live.scheduled
        return self.check(job) or (None if scheduled and scheduled.state == "running" else False)

    def describe(self, job: JobFacts) -> Symptom:
        hit = [part for part in job.parts if part.measured.oom_kills]
        if not hit:
            held = job.live.scheduled.mem if job.live.scheduled else None
            node = job.notes.get(self.name)
            return Symptom("was killed for lack of memory", {"mem_held": held}, node and [node])
        kills, nodes = sum(part.measured.oom_kills or 0 for part in hit), [part.node.name for part in hit]
        what = f"has had {counted(kills, 'out-of-memory kill')} on {some_of(nodes)}"
        return Symptom(what, {"oom_kills": kills, "mem_limit": memory_limit(hit[0]) or None}, nodes)


def _vanished_in_a_kill(job: JobFacts, part: JobPart) -> bool:
    """Return whether the job left the node just as the node counted a kill that no other job accounts for.

    A kill often removes the job's cgroup, and its counter, before the next sample.
    """
    node = job.view.nodes.get(part.node.name)
    before, after = part.node.sample, node.sample if node else None
    if before is None or after is None or before.oom_kills is None or after.oom_kills is None or after.jobs is None:
        return False
    earlier = {other.id: other for other in before.jobs or ()}
    of_survivors = sum(
        (other.oom_kills or 0) - ((earlier.pop(other.id).oom_kills or 0) if other.id in earlier else 0)
        for other in after.jobs
    )
    # Blame the job only if no other job left with it, and if it was using a good part of its memory limit.
    was_filling = (part.measured.mem or 0) >= _LIKELY_VICTIM * (memory_limit(part) or inf)
    return after.oom_kills - before.oom_kills > of_survivors and list(earlier) == [job.live.id] and was_filling
