"""A job that holds a GPU and uses it little or not at all."""

from collections.abc import Iterator

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.shortfall import Shortfall
from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.limits import MAX_GPUS_PER_NODE
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

_UNUSED = 0.02
_LONGEST_LOOKBACK_S = 1800.0

_Shortfalls = dict[tuple[str, str | int], Shortfall]
"""By node, and by the GPU's UUID or else a number."""


class JobGpuIdleSettings(RuleSettings, frozen=True):
    """A job that holds a GPU and uses it little or not at all."""

    window: Window = 3600.0
    util: Share = 0.15
    """A GPU is idle below this mean utilisation."""
    gpu_hours: Amount = 4.0
    """The finding is `info` until its jobs have left this many GPU hours unused."""


class JobGpuIdle(JobRule[JobGpuIdleSettings]):
    name = "job_gpu_idle"
    advice = "Check that the program uses every GPU that it is given and is fed data fast enough, or ask for fewer."
    defaults = JobGpuIdleSettings()
    yields_to = ("job_idle", "job_stalled")
    by_name = True

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self.wait = 0.0  # the shortfalls cover the window
        self.lookback = min(self.limits.window, _LONGEST_LOOKBACK_S)

    def check(self, job: JobFacts) -> bool | None:
        if not job.has_gpus:
            return False
        if job.gpus is None:
            return None
        before, limits = self._shortfalls(job), self.limits
        after: _Shortfalls = {}
        for part in job.parts:
            for gpu, util in _utils(part):
                key = part.node.name, gpu
                shortfall = before.get(key)
                if shortfall is None and util is not None and util < limits.util:
                    shortfall = Shortfall(job.now, util, limits.util, limits.window)
                if shortfall is not None and (util is None or shortfall.add(job.now, util)):
                    after[key] = shortfall
        job.notes[self.name] = after
        return bool(self._idle(job))

    def check_at_end(self, job: JobFacts) -> bool:
        return bool(self._idle(job))

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return None if job.gpus is None else any(each.is_current for each in self._shortfalls(job).values())

    def describe(self, job: JobFacts) -> Symptom:
        idle, scheduled = self._idle(job), job.live.scheduled
        held = (scheduled and scheduled.gpus) or max(len(job.gpus or ()), len(idle))
        util = sum(each.mean for each in idle.values()) / len(idle)
        unused = sum(each.unused_hours for each in idle.values())
        state = "idle" if util < _UNUSED else f"only {util:.0%} busy"
        lasted = duration(min(each.seconds for each in idle.values()))
        which = f"{len(idle)} of its {counted(held, 'GPU')}" if held > 1 else "its GPU"
        what = f"has left {which} {state} for {lasted}"
        evidence = {"gpus": held, "gpus_idle": len(idle), "util": util, "unused_gpu_hours": unused}
        return Symptom(what, evidence, [node for node, _ in idle], waste=ratio(unused, self.limits.gpu_hours))

    def _shortfalls(self, job: JobFacts) -> _Shortfalls:
        shortfalls: _Shortfalls = job.notes.get(self.name, {})
        return shortfalls

    def _idle(self, job: JobFacts) -> _Shortfalls:
        is_idle = Shortfall.was_waste if job.ended else Shortfall.is_waste
        return {key: each for key, each in self._shortfalls(job).items() if is_idle(each, job)}


def _utils(part: JobPart) -> Iterator[tuple[str | int, float | None]]:
    gpus, node = part.gpus, part.node
    for gpu in gpus.named:
        yield gpu.uuid, gpu.util
    # Count GPUs that cannot be identified only if the node has all of its GPUs. A lost one is not the job's fault.
    if gpus.unnamed and node.sample and node.scheduled and len(node.sample.gpus or ()) >= (node.scheduled.gpus or 0):
        yield from enumerate([gpus.unnamed_util] * min(gpus.unnamed, MAX_GPUS_PER_NODE))
