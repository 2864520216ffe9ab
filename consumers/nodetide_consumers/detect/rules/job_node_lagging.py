"""A job in which some nodes idle or lag while others work."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom, some_of
from nodetide_schemas.record import Share
from nodetide_schemas.settings.detect import RuleSettings, Window


class JobNodeLaggingSettings(RuleSettings, frozen=True):
    """A job in which some nodes do far less than others."""

    window: Window = 900.0
    busy: Share = 0.4
    """The CPU efficiency that its busiest node must reach. One thread on each hyperthreaded core gives 0.5."""
    ratio: Share = 0.6
    """A node lags below this share of the busiest node's efficiency."""


class JobNodeLagging(JobRule[JobNodeLaggingSettings]):
    name = "job_node_lagging"
    advice = (
        "Check that the job starts its tasks on every node and spreads work evenly, and that these nodes are healthy."
    )
    defaults = JobNodeLaggingSettings()
    hidden_by_startup = True

    def check(self, job: JobFacts) -> bool | None:
        if not job.whole:
            return None
        if len(job.parts) < 2:
            return False
        shares = _efficiencies(job)
        if shares is None or max(shares) < self.limits.busy:
            return None  # while all of its nodes pause, as for a checkpoint, nothing shows which of them lags
        return min(shares) < self.limits.ratio * max(shares)

    def describe(self, job: JobFacts) -> Symptom:
        shares = _efficiencies(job) or []
        low, high = min(shares), max(shares)
        slow = [
            part.node.name for part, share in zip(job.parts, shares, strict=True) if share < self.limits.ratio * high
        ]
        what = f"uses as little as {low:.0%} of its CPUs on {some_of(slow)}, and {high:.0%} on its busiest node"
        return Symptom(what, {"lowest_efficiency": low, "highest_efficiency": high, "nodes": len(shares)}, slow)


def _efficiencies(job: JobFacts) -> list[float] | None:
    shares = []
    for part in job.parts:
        cpus, used = part.cpus, part.measured.cpus_used
        if used is None or not cpus:
            return None
        # A node that overruns its CPUs does not make the others slow.
        shares.append(min(1.0, used / cpus))
    return shares
