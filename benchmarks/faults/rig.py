"""The processes that the fault test harms."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.faults.agent import PATIENCE_S, Agent
from benchmarks.faults.database import Database
from benchmarks.faults.disks import small_disk
from benchmarks.faults.scheduler import end_jobs
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, free_port, wait_until
from tests.services.roots import CHECKOUT


class Rig(contextlib.ExitStack):
    """Agents, a poller and sinks around a Kafka cluster and a database."""

    cluster = "faults"
    poller: Process
    """The latest one. `start_poller` sets it."""

    def __init__(
        self, directory: Path, kafka: KafkaCluster, database: Database, agent_env: dict[str, str] | None = None
    ) -> None:
        super().__init__()
        self.kafka = kafka
        self.database = database
        self.flags = ["--kafka", kafka.address, "--cluster", self.cluster]
        self.accounting = directory / "accounting"
        self.agents: list[Agent] = []
        self.sinks: list[Process] = []
        self.junk: list[bytes] = []
        self.full_disks_met = 0
        """How many times a sink failed to write while the database's disk was full."""
        self.nowhere = f"127.0.0.1:{free_port()}"
        """A port that this test has reserved and that nothing listens on."""
        self.commands = Nodetide(directory)
        self._agent_env = agent_env or {}
        self._junk_producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0, "message.timeout.ms": 0})

    def topic(self, name: str) -> str:
        return f"nodetide.{self.cluster}.{name}"

    def start(self, agents: int) -> None:
        self.enter_context(self.commands)
        self.commands.run("topics", *self.flags, check=True)
        for _ in range(self.database.most_sinks):
            self.add_sink()
        self.sinks[0].wait_for_output("storing cluster", PATIENCE_S)
        for number in range(agents):
            self.start_agent(self.new_agent(f"n{number}"))
        stop = threading.Event()
        self.enter_context(ThreadPoolExecutor(1)).submit(end_jobs, self.accounting, stop)
        self.callback(stop.set)
        self.start_poller()

    def new_agent(self, node: str, env: dict[str, str] | None = None) -> Agent:
        disk = self.enter_context(small_disk(self.commands.directory / f"{node}-disk"))
        self.agents.append(Agent(self.commands, node, disk / "spool", self._agent_env | (env or {})))
        return self.agents[-1]

    def start_agent(self, agent: Agent, *, cut_off: bool = False, env: dict[str, str] | None = None) -> None:
        agent.start(self.nowhere if cut_off else self.kafka.address, self.cluster, env)

    def start_poller(self) -> None:
        command = [sys.executable, "-m", "benchmarks.faults.scheduler", self.accounting, "poll", *self.flags]
        env = self.commands.env | {"NODETIDE_POLL_SCHEDULER": "slurm", "NODETIDE_POLL_INTERVAL": "2"}
        self.poller = Process(command, self.commands.directory / "poller.log", env=env, cwd=CHECKOUT)
        self.commands.processes.append(self.poller)

    def add_sink(self) -> None:
        # A killed sink holds its partitions until its session ends, so short sessions fit more faults into a run.
        env = {"NODETIDE_KAFKA_PROPERTIES": '{"session.timeout.ms": 5000, "heartbeat.interval.ms": 1000}'}
        env["NODETIDE_SINK_ARCHIVE_FLUSH_S"] = "6"
        self.sinks.append(self.commands.start("sink", self.database.url, *self.flags, env=env))

    def inject(self, key: bytes, value: bytes) -> None:
        self.junk.append(value)
        self._junk_producer.produce(self.topic("samples"), value, key)
        self._junk_producer.poll(0)

    def missing_junk(self) -> int:
        """Wait for all the junk to be on the rejected topic, and return how much of it is not."""
        assert self._junk_producer.flush(PATIENCE_S) == 0

        def missing() -> int:
            listed = self.commands.run("rejected", "--json", *self.flags, check=True).stdout.splitlines()
            return max(0, len(self.junk) - len(listed))

        try:
            wait_until(lambda: not missing(), 60)
        except AssertionError:
            return missing()
        return 0
