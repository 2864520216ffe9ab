"""How much the agent slows a CPU-bound job that fills every core.

Rounds run in pairs, one with the agent running and one with it frozen, in alternating order. The agent samples 8 jobs
once a second, which is ten times its default rate. Work done includes what the agent costs the job in cache misses,
but varies with the host's other guests. The time that it is kept off its cores does not.
"""

import multiprocessing
import os
import statistics
import time
from typing import NamedTuple

from benchmarks.agent_rig import rig
from benchmarks.measure import parse_arguments, process_cpu_seconds, report

ROUND_S = 1.0


class Round(NamedTuple):
    steps_a_second: float
    share_on_core: float


def work(core: int) -> Round:
    os.sched_setaffinity(0, {core})  # as a scheduler binds its ranks
    start, cpu_start, steps, value = time.perf_counter(), time.process_time(), 0, 1
    while (elapsed := time.perf_counter() - start) < ROUND_S:
        for _ in range(1000):
            value = value * 48_271 % 2_147_483_647
        steps += 1
    return Round(steps / elapsed, (time.process_time() - cpu_start) / elapsed)


def report_loss(name: str, pairs: list[tuple[float, float]]) -> None:
    losses = [100 * (alone - beside) / statistics.mean((alone, beside)) for alone, beside in pairs]
    error = statistics.stdev(losses) / len(losses) ** 0.5
    print(f"{name}: {statistics.mean(losses):+.2f}% +- {error:.2f}% (standard error, n={len(losses)})")


def main() -> None:
    count = 2 if parse_arguments(__doc__).quick else 60
    cores = sorted(os.sched_getaffinity(0))
    with multiprocessing.Pool(len(cores)) as pool, rig() as bench, bench.jobs(8, 14) as cgroups:
        agent = bench.start_agent(cgroups, "node", 1)
        agent.wait_for_output("sampling")
        time.sleep(4)

        def run_round(*, beside_agent: bool) -> Round:
            if beside_agent:
                agent.thaw()
            else:
                agent.freeze()
            return Round(*map(statistics.mean, zip(*pool.map(work, cores, chunksize=1), strict=True)))

        pairs = []
        cpu_before = process_cpu_seconds(agent.pid)
        for pair in range(count):
            rounds = {beside: run_round(beside_agent=beside) for beside in (pair % 2 == 0, pair % 2 == 1)}
            pairs.append((rounds[False], rounds[True]))
        agent_cpu_s = process_cpu_seconds(agent.pid) - cpu_before

    report_loss("work lost", [(alone.steps_a_second, beside.steps_a_second) for alone, beside in pairs])
    report_loss("time on its cores lost", [(alone.share_on_core, beside.share_on_core) for alone, beside in pairs])
    report("the agent's CPU time meanwhile", [100 * agent_cpu_s / (count * ROUND_S) / len(cores)], "% of all cores")


if __name__ == "__main__":
    main()
