"""What looking inside jobs costs: the agent beside release 0.1.0, at 10 s with 64 jobs and 1,024 processes.

It also times one look at a job of 20,000 threads, beside one at a job that just fits the budget.
"""

import json
import statistics
import sys
import time
from contextlib import ExitStack

from benchmarks.agent import read_samples
from benchmarks.agent_rig import Rig, rig
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide_agent.node.inside.looker import THREADS_A_MINUTE
from nodetide_agent.node.inside.tasks import TaskReader
from tests.services.processes import Process
from tests.services.release import first_release_path

_SLEEPERS = """
import sys, threading, time
threading.stack_size(65536)
for _ in range(int(sys.argv[1])):
    threading.Thread(target=time.sleep, args=(3600,)).start()
print("ready", flush=True)
"""


def beside_the_first_release(bench: Rig, *, quick: bool) -> None:
    copies, warm_up_s, window_s = (1, 5, 20) if quick else (3, 70, 240)
    releases = {"new": {}, "old": {"PYTHONPATH": first_release_path(bench.directory / "first-release")}}
    with bench.jobs(64, 16) as cgroups, ExitStack() as stack:
        agents = {
            (release, copy): stack.enter_context(bench.start_agent(cgroups, f"{release}{copy}", 10, **env))
            for release, env in releases.items()
            for copy in range(copies)
        }
        time.sleep(warm_up_s)
        began_ms, before = time.time() * 1000, {key: process_cpu_seconds(agent.pid) for key, agent in agents.items()}
        time.sleep(window_s)
        cpu = {key: process_cpu_seconds(agent.pid) - before[key] for key, agent in agents.items()}
        memory = [resident_mib(agents["new", copy].pid) for copy in range(copies)]
    samples = [(sample, len(value)) for value in read_samples(bench) if (sample := json.loads(value))["ts"] >= began_ms]
    sizes = {each: statistics.mean(size for sample, size in samples if each in sample["node"]) for each in releases}
    looks = [job["inside"] for sample, _ in samples for job in sample["jobs"] if "inside" in job]
    assert quick or (len(looks) >= 64 * copies and all(look["threads"]["count"] == 16 for look in looks))
    report("between two looks inside a job", [window_s * 64 * copies / max(1, len(looks))], "s")
    report("0.1.0", [100 * cpu["old", copy] / window_s for copy in range(copies)], "% of a core")
    report("agent", [100 * cpu["new", copy] / window_s for copy in range(copies)], "% of a core")
    report("agent / 0.1.0", [cpu["new", copy] / cpu["old", copy] for copy in range(copies)], at_most=2)
    report("agent, resident", memory, "MiB", at_most=40)
    report("mean sample / 0.1.0's", [sizes["new"] / sizes["old"]], at_most=1.2)


def seconds_to_read(bench: Rig, threads: int) -> float:
    with Process([sys.executable, "-c", _SLEEPERS, str(threads)], bench.directory / f"{threads}.log") as job:
        job.wait_for_output("ready")
        times = []
        for _ in range(5):
            began = time.process_time()
            (process,) = TaskReader("").read([job.pid], THREADS_A_MINUTE, {}).values()
            times.append(time.process_time() - began)
        assert len(process.threads) <= THREADS_A_MINUTE + 1 and process.stat.threads == threads + 1
    return statistics.median(times)


def main() -> None:
    quick = parse_arguments(__doc__).quick
    with rig() as bench:
        beside_the_first_release(bench, quick=quick)
        fitting, many = (seconds_to_read(bench, threads) for threads in (THREADS_A_MINUTE, 20_000))
    report(f"reading {THREADS_A_MINUTE:,} threads", [1000 * fitting], "ms")
    report("a job of 20,000 threads / that", [many / fitting])


if __name__ == "__main__":
    main()
