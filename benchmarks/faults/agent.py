"""An agent whose every sample is noted in a ledger."""

import re
import sys
import time
from pathlib import Path

from benchmarks.faults.ledger import Taken, read_ledger
from tests.services.command import Nodetide
from tests.services.processes import Process
from tests.services.roots import CHECKOUT

PATIENCE_S = 180
SAMPLE_MARK = re.compile(rb'"epoch":"(\w+)","seq":(\d+),')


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
        command = [sys.executable, "-m", "benchmarks.faults.ledger", self._ledger, "agent", *flags]
        environment = self._commands.env | self._env | (env or {})
        before = len(self.ledger())
        self.process = Process(command, self._ledger.with_suffix(".log"), env=environment, cwd=CHECKOUT)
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
