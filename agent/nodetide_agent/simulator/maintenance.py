"""The healthy events in a node's life: agent restarts, maintenance, power saving and users logging in."""

from functools import partial
from itertools import count
from random import Random

from nodetide_agent.simulator.batch_system import BatchSystem
from nodetide_agent.simulator.machines import SimNode
from nodetide_agent.simulator.timeline import DAY, HOUR, MINUTE, Timeline, to_ms
from nodetide_schemas.sample import StrayUse

_EVENTS_PER_NODE_DAY = 1.5
_NODES_PER_ABSENTEE = 25


class Maintenance:
    def __init__(self, batch: BatchSystem, timeline: Timeline, rng: Random) -> None:
        self._batch = batch
        self._timeline = timeline
        self._rng = rng
        self._epochs = count()

    def begin(self) -> None:
        """Start every agent, and take a few nodes out of service. Call it before any job is placed."""
        nodes = self._batch.nodes
        for node in nodes:
            self.restart_agent(node)
        for index, node in enumerate(self._rng.sample(nodes, len(nodes) // _NODES_PER_ABSENTEE)):
            self._withdraw(node, "powered_down" if index % 2 else "drain")
        self._plan_next()

    def restart_agent(self, node: SimNode) -> None:
        # The epoch includes the start time, so that a second run with one seed never repeats a sample's identity.
        node.epoch = f"{to_ms(self._timeline.start):x}-{next(self._epochs):x}"
        node.seq, node.energy_j = 0, 0.0
        for part in node.parts:
            part.energy_j = 0.0

    def _plan_next(self) -> None:
        rate = len(self._batch.nodes) * _EVENTS_PER_NODE_DAY / DAY
        self._timeline.after(self._rng.expovariate(rate), self._happen)

    def _happen(self) -> None:
        self._plan_next()
        node, chance = self._rng.choice(self._batch.nodes), self._rng.random()
        if node.flag or node.reserved_until > self._timeline.now:
            return
        if not node.parts:
            self._withdraw(node, "powered_down")
        elif chance < 0.06:
            self._withdraw(node, "drain")
        elif chance < 0.3:
            self.restart_agent(node)
        else:
            self._visit(node)

    def _visit(self, node: SimNode) -> None:
        """A job's owner logs in to look at it."""
        owner, stay = node.parts[0].job.record, self._rng.uniform(1, 20) * MINUTE
        node.stray = StrayUse(uid=owner.uid or 0, user=owner.user, procs=3, cpus_used=0.01, mem=14 * 2**20)
        node.reserved_until = self._timeline.now + stay
        self._timeline.after(stay, partial(setattr, node, "stray", None))

    def _withdraw(self, node: SimNode, flag: str) -> None:
        node.flag = flag
        if node.parts:
            self._timeline.after(5 * MINUTE, partial(self._withdraw, node, flag))
            return
        node.powered, node.load, node.mem_free = False, None, None
        self._timeline.after(self._rng.uniform(0.5, 3) * HOUR, partial(self._boot, node))

    def _boot(self, node: SimNode) -> None:
        node.powered, node.booted = True, self._timeline.now - MINUTE
        node.cpu_s, node.oom_kills, node.swapped = 0.0, 0, 0
        node.traffic = [0] * len(node.traffic)
        for gpu in node.gpus:
            gpu.errors = 0
        self.restart_agent(node)
        self._timeline.after(self._rng.uniform(20, 90), partial(self._resume, node))

    def _resume(self, node: SimNode) -> None:
        node.flag = None
        self._batch.offer(node)
