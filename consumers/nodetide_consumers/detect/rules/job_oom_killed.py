"""A job in which the kernel killed a process for lack of memory."""

from nodetide_consumers.detect.facts import JobFacts, memory_limit
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.wording import counted, some_of
from nodetide_schemas.settings import detect


class JobOomKilled(JobRule[detect.JobOomKilled]):
    name = "job_oom_killed"
    advice = "Run it again with more memory, and do not trust what this run wrote."

    def check(self, job: JobFacts) -> bool | None:
        scheduled = job.live.scheduled
        if scheduled is None:
            if job.schedule is not None and job.schedule.taken < job.started:
                return None  # the next snapshot will say whether it is one of an array, or exempt
        elif scheduled.state == "out_of_memory":
            return True
        for part in job.parts:
            if part.measured.oom_kills:
                return True
        return False if job.whole else None

    def describe(self, job: JobFacts) -> Symptom:
        hit = [part for part in job.parts if part.measured.oom_kills]
        if not hit:
            held = job.live.scheduled.mem if job.live.scheduled else None
            return Symptom("was killed for lack of memory", {"mem_limit": held})
        kills, nodes = sum(part.measured.oom_kills or 0 for part in hit), [part.node.name for part in hit]
        what = f"has had {counted(kills, 'out-of-memory kill')} on {some_of(nodes)}"
        return Symptom(what, {"oom_kills": kills, "mem_limit": memory_limit(hit[0]) or None}, nodes)
