"""The processes that the fault test harms, and the audit of what reached the database."""

import contextlib
import re
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg
from confluent_kafka import Producer

from benchmarks.faults_ledger import Taken, read_ledger
from tests.delivery.helpers import Tap
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import Process, Unavailable, free_port, run_checked, wait_until

REPOSITORY = Path(__file__).resolve().parents[1]
PATIENCE_S = 180
SAMPLE_MARK = re.compile(rb'"epoch":"(\w+)","seq":(\d+),')

_STORED = """
    SELECT n.node, n.epoch, n.seq, n.ts, n.mem_free, COALESCE(j.jobs, 0) FROM node_samples n
    LEFT JOIN (SELECT node, epoch, seq, COUNT(*) AS jobs FROM job_samples GROUP BY 1, 2, 3) j USING (node, epoch, seq)
"""
_DATABASE_ERRORS = (sqlite3.Error, psycopg.Error)


@contextlib.contextmanager
def small_disk(folder: Path, size: str = "16m") -> Iterator[Path]:
    folder.mkdir(parents=True)
    if run_checked(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=False).returncode:
        raise Unavailable("a disk that can be filled needs the right to mount a tmpfs: run as root")
    try:
        yield folder
    finally:
        run_checked(["umount", "--lazy", folder], check=False)


def fill_disk(folder: Path) -> None:
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass


class Agent:
    """One node's agent, sampling once a second, through any number of restarts."""

    process: Process
    """The latest process. `start` sets it."""

    def __init__(self, commands: Nodetide, node: str, spool: Path, env: dict[str, str] | None = None) -> None:
        self.node = node
        self.spool = spool
        self.harmed: set[tuple[str, int]] = set()
        """The (epoch, seq) of each sample that the test damaged or pushed past a cap."""
        self._commands = commands
        self._env = {"NODETIDE_AGENT_REPLAY_SPEED": "100", **(env or {})}
        self._ledger = commands.directory / f"{node}.ledger"

    def ledger(self) -> list[Taken]:
        return read_ledger(self._ledger)

    def start(self, brokers: str, cluster: str, env: dict[str, str] | None = None) -> None:
        flags = ["--kafka", brokers, "--cluster", cluster, "--node", self.node, "--interval=1", "--spool", self.spool]
        command = [sys.executable, "-m", "benchmarks.faults_ledger", self._ledger, "agent", *flags]
        environment = self._commands.env | self._env | (env or {})
        before = len(self.ledger())
        self.process = Process(command, self._ledger.with_suffix(".log"), env=environment, cwd=REPOSITORY)
        self._commands.processes.append(self.process)
        self.process.wait_until(lambda: len(self.ledger()) > before, PATIENCE_S, "a first sample")

    def wait_for_samples(self, count: int) -> None:
        goal = len(self.ledger()) + count
        self.process.wait_until(lambda: len(self.ledger()) >= goal, PATIENCE_S, f"{count} more samples")

    def kill(self) -> None:
        """SIGKILL at any moment but the instant between taking a sample and writing it, which nothing can cover."""
        self.process.wait_until(self._freeze_between_samples, PATIENCE_S, "a moment between samples")
        self.process.kill()

    def _freeze_between_samples(self) -> bool:
        before = self.ledger()
        if time.time() - before[-1].ts / 1000 < 0.1 or not self._all_threads_sleep():
            return False
        self.process.freeze()
        if len(self.ledger()) == len(before):
            return True
        self.process.thaw()
        return False

    def _all_threads_sleep(self) -> bool:
        try:
            stats = [path.read_text() for path in Path(f"/proc/{self.process.pid}/task").glob("*/stat")]
        except OSError:
            return False
        return all(stat.rpartition(")")[2].split()[0] == "S" for stat in stats)

    def spool_files(self) -> list[Path]:
        return sorted(self.spool.glob("*/*.spool"))


def marks_in(data: bytes | bytearray) -> dict[tuple[str, int], int]:
    """Find samples in a spool's bytes by their JSON alone, without the spool's own reader."""
    return {(match[1].decode(), int(match[2])): match.start() for match in SAMPLE_MARK.finditer(data)}


@dataclass
class Audit:
    taken: int = 0
    harmed: int = 0
    counted_by_agents: int = 0
    junk: int = 0
    lost: list[tuple[str, str, int]] = field(default_factory=list)
    repeated: list[tuple[str, str, int]] = field(default_factory=list)
    invented: list[Taken] = field(default_factory=list)
    miscounts: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.lost or self.repeated or self.invented or self.miscounts)


class Rig(contextlib.ExitStack):
    """Agents and sinks around a Kafka cluster and a store. `database` is the PostgreSQL server, if there is one."""

    cluster = "faults"

    def __init__(
        self,
        directory: Path,
        kafka: KafkaCluster,
        database: Postgres | None = None,
        agent_env: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.kafka = kafka
        self.database = database
        self.store = database.create_database() if database else f"sqlite:///{directory}/history.db"
        self.agents: list[Agent] = []
        self.sinks: list[Process] = []
        self.junk: list[bytes] = []
        self.nowhere = f"127.0.0.1:{free_port()}"
        """A port that this test has reserved and that nothing listens on."""
        self.commands = Nodetide(directory)
        self._agent_env = agent_env or {}
        self._junk_producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0, "message.timeout.ms": 0})

    def start(self, agents: int) -> None:
        self.enter_context(self.commands)
        self.commands.run("topics", "--kafka", self.kafka.address, "--cluster", self.cluster, check=True)
        for _ in range(2 if self.database else 1):
            self.add_sink()
        self.sinks[0].wait_until(lambda: self._query(_STORED) == [], PATIENCE_S, "tables", ignore=_DATABASE_ERRORS)
        for number in range(agents):
            self.start_agent(self.new_agent(f"n{number}"))

    def new_agent(self, node: str, env: dict[str, str] | None = None) -> Agent:
        disk = self.enter_context(small_disk(self.commands.directory / f"{node}-disk"))
        self.agents.append(Agent(self.commands, node, disk / "spool", self._agent_env | (env or {})))
        return self.agents[-1]

    def start_agent(self, agent: Agent, *, cut_off: bool = False, env: dict[str, str] | None = None) -> None:
        agent.start(self.nowhere if cut_off else self.kafka.address, self.cluster, env)

    def add_sink(self) -> None:
        # A killed sink holds its partitions until its session ends, so short sessions fit more faults into a run.
        env = {"NODETIDE_KAFKA_PROPERTIES": '{"session.timeout.ms": 5000, "heartbeat.interval.ms": 1000}'}
        flags = ["--kafka", self.kafka.address, "--cluster", self.cluster]
        self.sinks.append(self.commands.start("sink", self.store, *flags, env=env))

    def inject(self, key: bytes, value: bytes) -> None:
        self.junk.append(value)
        self._junk_producer.produce(f"nodetide.{self.cluster}.samples", value, key)
        self._junk_producer.poll(0)

    def audit(self) -> Audit:
        """Let everything drain, and compare the database with the ledgers as they stood at this call."""
        assert self._junk_producer.flush(PATIENCE_S) == 0
        for agent in self.agents:
            if not agent.process.running:
                assert agent.process.returncode == -9, f"{agent.node} ended by itself: {agent.process.output()}"
                self.start_agent(agent)
        due = {taken for agent in self.agents for taken in agent.ledger()}
        last_words = self._wait_until_drained()
        wanted = {(sample["node"], sample["epoch"], sample["seq"]) for sample in last_words.values()}
        wait_until(lambda: wanted <= {row[:3] for row in self._stored()}, PATIENCE_S, "the sinks to catch up")
        stored = self._stored()
        ever_taken = {taken for agent in self.agents for taken in agent.ledger()}
        harmed = {(agent.node, *key) for agent in self.agents for key in agent.harmed}
        audit = Audit(taken=len(due), harmed=len(harmed), junk=len(self.junk))
        audit.lost = sorted(taken[:3] for taken in due - set(stored) if taken[:3] not in harmed)
        audit.repeated = sorted(key for key, count in Counter(row[:3] for row in stored).items() if count > 1)
        audit.invented = [row for row in stored if row not in ever_taken or row[:3] in harmed]
        for agent in self.agents:
            counted = last_words[agent.node]["delivery"].get("dropped", 0)
            audit.counted_by_agents += counted
            if counted != len(agent.harmed):
                audit.miscounts.append(f"{agent.node} counted {counted} drops, not {len(agent.harmed)}")
        audit.miscounts += [*self._check_gaps(due, stored), *self._check_junk()]
        audit.miscounts += [f"a sink ended by itself: {sink.output()}" for sink in self.sinks if not sink.running]
        return audit

    def _wait_until_drained(self) -> dict[str, Any]:
        """Return each node's first sample that was taken after now and sent with nothing else waiting."""
        now = time.time() * 1000
        drained: dict[str, Any] = {}

        def all_drained() -> bool:
            for sample in tap.read():
                delivery = sample.get("delivery")
                if delivery is not None and sample["ts"] > now and not delivery.get("backlog"):
                    drained.setdefault(sample["node"], sample)
            return len(drained) == len(self.agents)

        with Tap(self.kafka.address, f"nodetide.{self.cluster}.samples") as tap:
            wait_until(all_drained, PATIENCE_S, "every backlog to drain")
        return drained

    def _check_gaps(self, due: set[Taken], stored: list[Taken]) -> Iterator[str]:
        """A sink can see a hole only below a sample that it has."""
        highest: dict[tuple[str, str], int] = {}
        for row in stored:
            highest[row[:2]] = max(row.seq, highest.get(row[:2], 0))
        holes = sum(taken.seq < highest.get(taken[:2], 0) for taken in due - set(stored))
        ((counted,),) = self._query("SELECT SUM(lost) FROM agent_epochs")
        if counted != holes:
            yield f"the sinks counted {counted} samples in gaps, not {holes}"

    def _check_junk(self) -> Iterator[str]:
        def listed() -> int:
            flags = ["--kafka", self.kafka.address, "--cluster", self.cluster]
            return len(self.commands.run("rejected", "--json", *flags, check=True).stdout.splitlines())

        try:
            wait_until(lambda: listed() >= len(self.junk), 60)
        except AssertionError:
            yield f"{listed()} of {len(self.junk)} junk messages are on the rejected topic"

    def _stored(self) -> list[Taken]:
        return [Taken(*row) for row in self._query(_STORED)]

    def _query(self, statement: str) -> list[Any]:
        if self.database:
            with psycopg.connect(self.store) as connection:
                return connection.execute(statement).fetchall()
        path = self.store.removeprefix("sqlite:///")
        with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=60)) as connection:
            return connection.execute(statement).fetchall()
