"""What was seen inside a run on each of its nodes, from the store and from live state together."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nodetide_consumers.model.inside_summary import summarise
from nodetide_consumers.model.run_use import RunUse
from nodetide_schemas.inside import Inside, InsideSummary
from nodetide_schemas.state import PartState


class Seen(NamedTuple):
    """For how long a node showed something, and the look that shows it best."""

    node: "NodeLooks"
    seconds: float
    look: Inside
    is_now: bool


class NodeLooks(NamedTuple):
    name: str
    cpus: float | None
    """What the run holds there."""
    summary: InsideSummary
    latest: Inside | None
    """Only while it runs."""

    def seen(self, shows: Callable[[Inside], bool]) -> Seen | None:
        phases = [phase for phase in self.summary.phases if shows(phase.look)]
        seconds = sum(phase.seconds for phase in phases)
        if self.latest and self.latest.seconds and shows(self.latest):
            # The store may be a moment behind, and then lacks the latest look.
            return Seen(self, max(seconds, self.latest.seconds), self.latest, is_now=True)
        return Seen(self, seconds, max(phases, key=lambda phase: phase.seconds).look, is_now=False) if phases else None


def node_looks(
    run: RunUse, stored: Mapping[str, InsideSummary], names: Mapping[str, str], parts: Sequence[PartState], now: int
) -> list[NodeLooks]:
    """`stored` is by the agents' names for nodes, and `names` gives the scheduler's where they differ."""
    latest = {part.node: part.inside for part in parts if part.inside and part.job == run.job.id and not run.job.end}
    summaries = {names.get(host, host): summary for host, summary in stored.items()}
    summaries = {node: summarise([(now, look)]) for node, look in latest.items()} | summaries
    cpus = {names.get(use.node, use.node): use.cpus_alloc for use in run.nodes}
    return [NodeLooks(node, cpus.get(node), summaries[node], latest.get(node)) for node in sorted(summaries)]
