"""What the agent's benchmarks share: a broker, and jobs with live processes in real cgroups. It needs root."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.node.live_cgroups import CONTROLLERS, LiveCgroups
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, open_directory

USERS = 8
STEPS = ("batch", "extern", "0")
# Wakes twice a second and changes its memory, so that no counter stands still.
_WORKER = "echo; while :; do read -t 0.5; printf -v text %$((RANDOM * 8))s; done"


class Rig:
    def __init__(self, directory: Path, nodetide: Nodetide, brokers: str) -> None:
        self.directory = directory
        self.nodetide = nodetide
        self.brokers = brokers
        self.cluster = f"bench-{os.urandom(3).hex()}"
        nodetide.run("topics", "--kafka", brokers, "--cluster", self.cluster, check=True)

    def start_agent(self, cgroups: LiveCgroups, node: str, interval: float, **env: str) -> Process:
        agent: Process = self.nodetide.start(
            *("agent", "--kafka", self.brokers, "--cluster", self.cluster, "--node", node, "--interval", str(interval)),
            env={"NODETIDE_NODE_ROOT": cgroups.root} | env,
        )
        return agent

    @contextmanager
    def jobs(self, count: int, processes_each: int) -> Iterator[LiveCgroups]:
        with open_directory("jobs") as directory, LiveCgroups(directory, (*CONTROLLERS, "blkio")) as cgroups:
            for job in range(1, count + 1):
                uid = 1500 + job % USERS
                cgroups.add_job(job, uid, memory_limit=2**30)
                sleepers = "sleep 1d & " * (processes_each - len(STEPS))
                scripts = ("echo; exec sleep 1d", "echo; exec sleep 1d", sleepers + _WORKER)
                for step, script in zip(STEPS, scripts, strict=True):
                    cgroups.start(job, script, step, uid).stdout.readline()
            yield cgroups


@contextmanager
def rig() -> Iterator[Rig]:
    """Use the broker at $TEST_KAFKA, or start one."""
    with ExitStack() as stack:
        directory = stack.enter_context(open_directory("bench"))
        brokers = os.environ.get("TEST_KAFKA") or stack.enter_context(KafkaCluster(directory / "kafka")).address
        yield Rig(directory, stack.enter_context(Nodetide(directory)), brokers)
