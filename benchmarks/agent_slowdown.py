"""How much the agent slows a CPU-bound job that fills every core.

Rounds of fixed work run in pairs, one with the agent running and one with it frozen, in alternating order.
The agent samples 8 jobs once a second, which is ten times its default rate.
"""

import multiprocessing
import os
import statistics
import time

from benchmarks.agent_rig import rig
from benchmarks.measure import parse_arguments, process_cpu_seconds, report

ROUND_S = 2.0


def work(steps: int) -> int:
    value = 1
    for _ in range(steps):
        value = value * 48_271 % 2_147_483_647
    return value


def main() -> None:
    pairs = 2 if parse_arguments(__doc__).quick else 16
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.Pool(cores) as pool, rig() as bench, bench.jobs(8, 14) as cgroups:

        def timed_round(steps: int) -> float:
            start = time.perf_counter()
            pool.map(work, [steps] * cores, chunksize=1)
            return time.perf_counter() - start

        agent = bench.start_agent(cgroups, "node", 1)
        agent.wait_for_output("sampling")
        time.sleep(4)
        steps = int(5_000_000 * ROUND_S / timed_round(5_000_000))
        slowdowns, running_s = [], 0.0
        cpu_before = process_cpu_seconds(agent.pid)
        for pair in range(pairs):
            seconds = {}
            for running in (True, False) if pair % 2 else (False, True):
                if running:
                    agent.thaw()
                else:
                    agent.freeze()
                seconds[running] = timed_round(steps)
            slowdowns.append((seconds[True] / seconds[False] - 1) * 100)
            running_s += seconds[True]
        agent_cpu_s = process_cpu_seconds(agent.pid) - cpu_before

    error = statistics.stdev(slowdowns) / len(slowdowns) ** 0.5
    print(f"slowdown on {cores} cores: {statistics.mean(slowdowns):+.2f}% +- {error:.2f}% (standard error, n={pairs})")
    report("the agent's CPU time meanwhile", [agent_cpu_s / running_s / cores * 100], "% of all cores")


if __name__ == "__main__":
    main()
