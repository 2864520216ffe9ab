"""The simulated fleet as a stream of messages in event time. It does no I/O and reads no clock."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from random import Random

from nodetide_agent.simulator.batch_system import BatchSystem
from nodetide_agent.simulator.injector import FAULT_KINDS, Injector, check_kinds
from nodetide_agent.simulator.machines import build_nodes
from nodetide_agent.simulator.maintenance import Maintenance
from nodetide_agent.simulator.node_faults import Scene
from nodetide_agent.simulator.readings import SimReader
from nodetide_agent.simulator.snapshots import SCHEDULER, take_snapshot
from nodetide_agent.simulator.timeline import Timeline, to_ms
from nodetide_agent.simulator.truth import Fault
from nodetide_agent.simulator.workload import Workload
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot
from nodetide_schemas.settings.simulate import SimulateSettings

FleetMessage = Sample | Snapshot | FinishedRun

CLUSTER_PREFIX = "sim-"
DEFAULT_START_MS = 1_767_225_600_000  # the start of 2026


def simulated_name(cluster: str) -> str:
    """Return the cluster's name with the prefix that keeps made-up data apart from real."""
    return cluster if cluster.startswith(CLUSTER_PREFIX) else CLUSTER_PREFIX + cluster


class Fleet:
    """Nodes, a scheduler, their jobs and their faults. The same arguments give the same messages."""

    def __init__(
        self,
        settings: SimulateSettings,
        *,
        cluster: str = "default",
        start_ms: int = DEFAULT_START_MS,
        interval: float = 10.0,
        poll_interval: float = 30.0,
    ) -> None:
        check_kinds(settings.faults)
        self.cluster = simulated_name(cluster)
        self.start_ms = start_ms
        self._interval = interval
        self._poll_interval = poll_interval
        self._timeline = timeline = Timeline(start_ms / 1000)
        self._ready: deque[tuple[int, FleetMessage]] = deque()
        self._ended: list[Job] = []
        self._turn = 0
        self._elapsed_at_turn_0 = 0.0

        # Noise has its own random stream, so that the jobs and faults of a seed do not depend on the intervals.
        rng, self._noise = Random(f"events {settings.seed}"), Random(f"noise {settings.seed}")
        nodes = build_nodes(settings.nodes, settings.queues, timeline.now, rng)
        self._sampling_order = rng.sample(nodes, len(nodes))
        self._reader = SimReader(self.cluster, interval, self._noise)
        workload = Workload(len(nodes), settings.job_length, rng)
        self._batch = BatchSystem(nodes, workload, timeline, rng, on_end=self._ended.append)
        maintenance = self._maintenance = Maintenance(self._batch, timeline, rng)
        maintenance.begin()
        self._batch.open()
        self._backdate_readings()
        self._injector = Injector(Scene(self._batch, maintenance, timeline, rng))
        if settings.fault_rate:
            self._injector.keep_injecting(settings.faults or FAULT_KINDS, settings.fault_rate)
        timeline.after(0, partial(self._keep_polling, poll_interval))

    @property
    def faults(self) -> list[Fault]:
        """The faults whose onset has come, in that order."""
        return self._injector.faults

    def inject(self, kind: str) -> Fault | None:
        """Add one fault now, or return None if no job or node suits it. Some kinds have a healthy start first."""
        return self._injector.inject(kind)

    def change_intervals(self, interval: float, poll_interval: float) -> None:
        """Go on as if every agent had been restarted with another interval. Call it between calls of `messages`."""
        nodes = self._sampling_order
        self._elapsed_at_turn_0 += self._turn * self._interval / len(nodes)
        turn, self._turn = self._turn % len(nodes), 0
        self._sampling_order = nodes[turn:] + nodes[:turn]
        if poll_interval != self._poll_interval:
            self._timeline.after(0, partial(self._keep_polling, poll_interval))
        self._interval, self._poll_interval = interval, poll_interval
        for node in nodes:
            if node.powered:
                self._reader.read(node, self._timeline.now)  # or its next sample would hold a long interval's use
            self._maintenance.restart_agent(node)
        self._reader = SimReader(self.cluster, interval, self._noise)

    def inject_soon(self, kinds: Sequence[str]) -> None:
        """Add these faults once every node has been sampled twice, so that a rise in a count shows."""
        for kind in kinds:
            self._timeline.after(2 * self._interval, partial(self._injector.inject, kind))

    def messages(self, seconds: float = inf) -> Iterator[tuple[int, FleetMessage]]:
        """Yield (true time in Unix milliseconds, message) in order, up to `seconds` from the start.

        A later call carries on from there. Messages share nested records, so callers may change only `age`.
        """
        timeline, nodes, ready = self._timeline, self._sampling_order, self._ready
        spacing = self._interval / len(nodes)
        while True:
            while ready:
                yield ready.popleft()
            elapsed = self._elapsed_at_turn_0 + self._turn * spacing
            if elapsed >= seconds:
                return
            now = timeline.start + elapsed
            timeline.advance(now)
            node = nodes[self._turn % len(nodes)]
            self._turn += 1
            if node.powered:
                # Read a silent node too, so that its counters keep rising.
                sample = self._reader.read(node, now)
                if not node.silent:
                    ready.append((to_ms(now), sample))

    def _backdate_readings(self) -> None:
        """Make each node's first sample cover a whole interval, like every other."""
        for turn, node in enumerate(self._sampling_order):
            before_start = self._interval * (1 - turn / len(self._sampling_order))
            for part in node.parts:
                age = self._timeline.start - part.job.start
                if age > before_start:
                    part.read_at -= before_start
                    part.cpu_s *= 1 - before_start / age

    def _keep_polling(self, interval: float) -> None:
        if interval == self._poll_interval:
            self._poll()
            self._timeline.after(interval, partial(self._keep_polling, interval))

    def _poll(self) -> None:
        now = self._timeline.now
        self._ready.append((to_ms(now), take_snapshot(self._batch, now, self._poll_interval, self._noise)))
        for job in self._ended:
            run = FinishedRun(v=1, cluster=self.cluster, scheduler=SCHEDULER, ts=to_ms(now), job=job)
            self._ready.append((to_ms(now), run))
        self._ended.clear()
