"""The agent's resident memory over 100,000 samples, with jobs coming and going and Kafka away twice.

The agent's own loop, spool and producer run flat out with 64 jobs. Its clock moves a tenth of a second a sample, so the
work that it does once a minute comes round 166 times. Each outage overfills the spool, and all of that is replayed.
The agent runs at a raised priority, so that a busy machine stretches this less.
The real command, with its argument parser, is measured in `agent`.
"""

import contextlib
import itertools
import os
import sys
import time
from pathlib import Path

from benchmarks.agent_rig import USERS, Rig
from benchmarks.measure import parse_arguments, report, resident_mib
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, open_directory

AGENT = """
import sys, threading, time
from nodetide_agent.node.run import run_agent
from nodetide_agent.node.delivery.spool import Spool
from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.settings import AgentSettings, KafkaSettings, NodeSettings, Settings

brokers, cluster, root, spool, total = sys.argv[1:]
settings = Settings(
    cluster=cluster,
    kafka=KafkaSettings(brokers=brokers),
    node=NodeSettings(root=root),
    agent=AgentSettings(interval=0.00001, spool=spool),
)

written, add = threading.Semaphore(2), Spool.add
Spool.add = lambda *arguments: add(*arguments) or written.release()

class FastSampler(Sampler):
    seq = 0

    def take(self, epoch, seq):
        self.seq = seq
        # At a real interval the delivery thread has long finished with one sample when the next comes.
        written.acquire(timeout=1)
        if seq > int(total):
            time.sleep(0.02)  # so that the replay can catch up
        sample = super().take(epoch, seq)
        if seq % 100 == 0:
            print("samples", seq, len(sample.jobs), flush=True)
        return sample

sampler = FastSampler(settings, "node", spool, lambda: sampler.seq / 10)
run_agent(settings, threading.Event(), sampler)
"""


def samples_taken(agent: Process) -> int:
    counts = [line.split()[1] for line in agent.output().splitlines() if line.startswith("samples ")]
    return int(counts[-1]) if counts else 0


def has_backlog(spool: Path) -> bool:
    return len(list(spool.glob("*/*.spool"))) > 4


def main() -> None:
    total = 4000 if parse_arguments(__doc__).quick else 100_000
    job_count = 64
    with open_directory("bench") as directory, KafkaCluster(directory / "kafka") as kafka, Nodetide(directory) as tool:
        bench = Rig(directory, tool, kafka.address)
        spool = directory / "spool"
        with bench.jobs(job_count, 3) as cgroups:
            command = [
                "nice",
                "-n-10",
                sys.executable,
                "-c",
                AGENT,
                kafka.address,
                bench.cluster,
                cgroups.root,
                spool,
                total,
            ]
            ids = itertools.count(job_count + 1)

            def run_until(share: float, name: str, *, replayed: bool = False) -> float:
                readings: list[float] = []
                while samples_taken(agent) < total * share or not readings or (replayed and has_backlog(spool)):
                    assert agent.running, agent.output()
                    job = next(ids)
                    cgroups.end_job(job - job_count, 1500 + (job - job_count) % USERS)
                    cgroups.add_job(job, 1500 + job % USERS, memory_limit=2**30)
                    cgroups.start(job, "exec sleep 1d", uid=1500 + job % USERS)
                    time.sleep(0.5)
                    readings.append(resident_mib(agent.pid))
                descriptors = len(os.listdir(f"/proc/{agent.pid}/fd"))
                report(f"{name}, to sample {samples_taken(agent):,} ({descriptors} descriptors)", readings, "MiB")
                return readings[-1]

            with Process(command, directory / "agent.log") as agent:
                agent.wait_for_output("samples ")
                with contextlib.suppress(OSError):  # where the kernel shares time by session, `nice` is not enough
                    Path(f"/proc/{agent.pid}/autogroup").write_text("-10")
                run_until(0.1, "warming up")
                levels = [run_until(0.2, "Kafka up")]
                for outage_ends, replay_ends in ((0.5, 0.6), (0.9, 1)):
                    kafka.brokers[0].kill()
                    run_until(outage_ends, "outage")
                    kafka.brokers[0].start()
                    levels.append(run_until(replay_ends, "Kafka back", replayed=True))
                report("peak", [resident_mib(agent.pid, "VmHWM")], "MiB", at_most=40)
                report("growth over the first outage and its replay", [levels[1] - levels[0]], "MiB")
                report("growth over the second", [levels[2] - levels[1]], "MiB")


if __name__ == "__main__":
    main()
