"""The agent's resident memory over 100,000 samples, with jobs coming and going and Kafka away for the middle half.

The agent's own loop, spool and producer run flat out with 64 jobs, on a clock that moves a second a sample. The outage
overfills the spool. It takes about five minutes. The real command, with its argument parser, is measured in `agent`.
"""

import itertools
import os
import sys
import time

from benchmarks.agent_rig import USERS, Rig
from benchmarks.measure import parse_arguments, report, resident_mib
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, open_directory

AGENT = """
import sys, threading
from nodetide_agent.agent import run_agent
from nodetide_agent.sampler import Sampler
from nodetide_schemas.settings import AgentSettings, KafkaSettings, NodeSettings, Settings

brokers, cluster, root, spool = sys.argv[1:]
settings = Settings(
    cluster=cluster,
    kafka=KafkaSettings(brokers=brokers),
    node=NodeSettings(root=root),
    agent=AgentSettings(interval=0.002, spool=spool),
)

class FastSampler(Sampler):
    seq = 0

    def take(self, epoch, seq):
        self.seq = seq
        sample = super().take(epoch, seq)
        if seq % 100 == 0:
            print("samples", seq, len(sample.jobs), flush=True)
        return sample

sampler = FastSampler(settings, "node", spool, lambda: float(sampler.seq))
run_agent(settings, threading.Event(), sampler)
"""


def samples_taken(agent: Process) -> int:
    counts = [line.split()[1] for line in agent.output().splitlines() if line.startswith("samples ")]
    return int(counts[-1]) if counts else 0


def main() -> None:
    total = 4000 if parse_arguments(__doc__).quick else 100_000
    job_count = 64
    with open_directory("bench") as directory, KafkaCluster(directory / "kafka") as kafka, Nodetide(directory) as tool:
        bench = Rig(directory, tool, kafka.address)
        with bench.jobs(job_count, 3) as cgroups:
            command = [sys.executable, "-c", AGENT, kafka.address, bench.cluster, cgroups.root, directory / "spool"]
            ids = itertools.count(job_count + 1)

            def run_until(share: float, name: str) -> float:
                readings = []
                while samples_taken(agent) < total * share or not readings:
                    assert agent.running, agent.output()
                    job = next(ids)
                    cgroups.end_job(job - job_count, 1500 + (job - job_count) % USERS)
                    cgroups.add_job(job, 1500 + job % USERS, memory_limit=2**30)
                    cgroups.start(job, "exec sleep 1d", uid=1500 + job % USERS)
                    time.sleep(0.2)
                    readings.append(resident_mib(agent.pid))
                descriptors = len(os.listdir(f"/proc/{agent.pid}/fd"))
                report(f"{name}, to sample {samples_taken(agent):,} ({descriptors} descriptors)", readings, "MiB")
                return readings[-1]

            with Process(command, directory / "agent.log") as agent:
                agent.wait_for_output("samples ")
                run_until(0.1, "warming up")
                settled = run_until(0.25, "Kafka up")
                kafka.brokers[0].kill()
                run_until(0.5, "outage, first half")
                run_until(0.75, "outage, second half")
                kafka.brokers[0].start()
                last = run_until(max(1, samples_taken(agent) / total + 0.1), "Kafka back")
                report("peak", [resident_mib(agent.pid, "VmHWM")], "MiB", at_most=40)
                report("growth since before the outage", [last - settled], "MiB")


if __name__ == "__main__":
    main()
