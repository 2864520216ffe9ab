"""Energy of the CPU packages and memory, from RAPL, and each job's share of it."""

from collections.abc import Sequence

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.files import list_folder, read_file, read_if_possible, read_number
from nodetide_agent.node.source_health import SourceError
from nodetide_schemas.sample import JobSample

# No package draws this much, so such a step is a reset of the counter and not a wrap.
_IMPOSSIBLE_WATTS = 2000


def find_zones(root: str) -> list[str]:
    """Return the zones that do not overlap. `core` and `uncore` lie inside a package, and `psys` around all."""
    folder = f"{root}/sys/class/powercap"
    zones = (f"{folder}/{name}" for name in list_folder(folder) if name.startswith("intel-rapl:"))
    return [zone for zone in zones if read_if_possible(f"{zone}/name").startswith((b"package", b"dram"))]


class Energy:
    def __init__(self, root: str) -> None:
        self._ranges = {zone: read_number(f"{zone}/max_energy_range_uj") for zone in find_zones(root)}
        self._before: tuple[float, dict[str, int]] | None = None
        self._joules = 0.0

    def read(self, clock: Clock) -> SampleFields:
        try:
            counters = {zone: int(read_file(f"{zone}/energy_uj")) for zone in self._ranges}
        except PermissionError as error:
            raise SourceError(f"{error.strerror}: {error.filename} (by default only root may read it)") from None
        now = clock()
        before, self._before = self._before, (now, counters)
        fields: SampleFields = {}
        if before and now > before[0]:
            elapsed = now - before[0]
            steps = [self._joules_between(zone, before[1][zone], counters[zone]) for zone in counters]
            if all(0 <= step < _IMPOSSIBLE_WATTS * elapsed for step in steps):
                self._joules += sum(steps)
                fields["power_w"] = round(sum(steps) / elapsed, 2)
        fields["energy_j"] = round(self._joules, 2)
        return fields

    def _joules_between(self, zone: str, before: int, after: int) -> float:
        wrap = (self._ranges[zone] or 0) if after < before else 0
        return (after - before + wrap) / 1e6


class EnergyShares:
    """Gives each job the share of the node's energy that it had of the node's busy CPU time."""

    def __init__(self) -> None:
        self._node_joules = 0.0
        self._job_joules: dict[tuple[str, int], float] = {}

    def attribute(self, jobs: Sequence[JobSample], node: SampleFields) -> None:
        joules, self._node_joules = max(node["energy_j"] - self._node_joules, 0), node["energy_j"]
        busy_cpus = node.get("cpu_busy", 0) * (node.get("cpus") or 0)
        # The two are counted differently, and the shares must not add up to more than the whole.
        busy_cpus = max(busy_cpus, sum(job.cpus_used or 0 for job in jobs))
        totals = {}
        for job in jobs:
            total = self._job_joules.get((job.id, job.since))
            if job.cpus_used is not None and "power_w" in node:
                share = job.cpus_used / busy_cpus if busy_cpus else 0.0
                job.power_w = round(node["power_w"] * share, 2)
                total = (total or 0) + joules * share
            if total is not None:
                totals[job.id, job.since] = total
                job.energy_j = round(total, 2)
        self._job_joules = totals
