"""Faults that a job's threads show: they are pinned together, or they stay blocked in the kernel."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.inside_signs import crowding
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted, duration, percent
from nodetide_schemas.inside import Inside, Threads
from nodetide_schemas.settings.detect import RuleSettings


class JobThreadsPinnedSettings(RuleSettings, frozen=True):
    """A job whose busy threads wait for each other on a few of its CPUs."""


class JobThreadsBlockedSettings(RuleSettings, frozen=True):
    """A job with a thread that is blocked in the kernel, and does not run at all."""


class _ThreadRule(JobRule[RuleSettings]):
    delay = 120.0  # a look is taken each minute, and the fault must fill the time since the one before

    def check(self, job: JobFacts) -> bool | None:
        return bool(self._showing(job)) or (False if job.whole else None)

    def _showing(self, job: JobFacts) -> list[tuple[JobPart, Threads]]:
        # A job that is suspended by freezing looks blocked.
        if job.live.scheduled and job.live.scheduled.state != "running":
            return []
        return [
            (part, look.threads)
            for part in job.parts
            if (look := part.inside) and look.threads and self._shows(look, part)
        ]

    def _shows(self, look: Inside, part: JobPart) -> bool:
        raise NotImplementedError


class JobThreadsPinned(_ThreadRule):
    name = "job_threads_pinned"
    advice = "Check --cpu-bind, --cpus-per-task and OMP_PLACES, so that each thread has a CPU of its own."
    defaults = JobThreadsPinnedSettings()
    by_name = True
    hidden_by_startup = True

    def _shows(self, look: Inside, part: JobPart) -> bool:
        return bool(look.threads and look.threads.waiting) and crowding(look, part.cpus) == "pinned"

    def describe(self, job: JobFacts) -> Symptom:
        showing = self._showing(job)
        part, threads = showing[0]
        share = min(1.0, (threads.waiting or 0) / threads.busy)
        what = (
            f"has {threads.busy} threads of {threads.program} pinned to {threads.busy_cpus} of its "
            f"{counted(part.cpus or 0, 'CPU')} on {part.node.name}, where they wait {percent(share)} of the time"
        )
        evidence = {
            "busy_threads": threads.busy,
            "busy_cpus": threads.busy_cpus,
            "cpus": part.cpus,
            "wait_share": share,
        }
        return Symptom(what, evidence, [part.node.name for part, _ in showing])


class JobThreadsBlocked(_ThreadRule):
    name = "job_threads_blocked"
    advice = "Look on the node for a file system or a device that does not answer."
    defaults = JobThreadsBlockedSettings()

    def _shows(self, look: Inside, part: JobPart) -> bool:
        return bool(look.threads and look.threads.stuck)

    def describe(self, job: JobFacts) -> Symptom:
        showing = self._showing(job)
        part, threads = showing[0]
        where = f", in {threads.wait_channel}," if threads.wait_channel else ""
        what = (
            f"has had {counted(threads.stuck, 'thread')} of {threads.program} blocked in the kernel{where} "
            f"on {part.node.name} for over {duration(self.wait)}"
        )
        return Symptom(what, {"blocked_threads": threads.stuck}, [part.node.name for part, _ in showing])
