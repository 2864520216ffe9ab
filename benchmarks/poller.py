"""The poller on 10,000 nodes and 200,000 jobs, as text and as JSON. Slurm's own time is not counted."""

import gc
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import orjson

from benchmarks.measure import cpu_seconds_of, parse_arguments, report, resident_mib
from nodetide_agent.poller.run import snapshot_messages
from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.slurm.command_source import CommandSource
from nodetide_agent.poller.schedulers.slurm.json_stream import read_jobs
from nodetide_schemas.scheduler import Snapshot

CAPTURES = {
    "22.05": "lab/captures/slurm-22.05/busy/squeue.json",
    "25.11": "corpus/slurm/rest-25.11/slurm-jobs.json",
}
SHARED = os.path.join(os.path.dirname(__file__), "..", "..", "shared")
NODE = (
    "cn{0};cpu*;up;2-00:00:00;n/a;cn{0};cn{0};mixed;mixed;8/56/0/64;2;256000;64000;9000;7.5;"
    "gpu:4;gpu:2;OFF;all;ib;25.11;none"
)
JOB = (
    "{0};{0};N/A;N/A;N/A;user{1};physics;normal;cpu;{2};Priority;{0};1798{0:06};1798{0:06};1799{0:06};N/A;N/A;{1}:00;{3};"
    "(null);simulation-{0};/home/user{1}/run;/home/user{1}/run/slurm-%j.out;"
    "{1};{1};0;1-00:00:00;4;1;4;0;0:0;cpu=4,mem={1}G,node=1,billing=4,gres/gpu=1;1;{1}G;"
    "N/A;gres/gpu:1;N/A;N/A;N/A;N/A"
)
DETAIL = "JobId={0} JobName=simulation\n{1}   Socks/Node=*\n     Nodes={2} CPU_IDs=0-3 Mem=4096 GRES=gpu:1(IDX:0)\n\n"

ResultT = TypeVar("ResultT")


class MadeUpSlurm(Commands):
    """Four in ten jobs run, each with a GPU, and all are new to the poller: its most costly poll."""

    def __init__(self, nodes: int, jobs: int) -> None:
        super().__init__(600)
        self.nodes, self.jobs, self.own_cpu_s = nodes, jobs, 0.0

    def stream(self, argv: Sequence[str], *_: object, **__: object) -> Iterator[bytes]:
        total = self.nodes if argv[0] == "sinfo" else self.jobs
        marks = re.findall(r"\|\w{8}", argv[-1])
        if marks:
            yield ("x".join(marks) + "\n").encode()
        for first in range(0, total, 100):
            started = time.process_time()
            chunk = "".join(self._record(argv[0], number, marks) for number in range(first, first + 100)).encode()
            self.own_cpu_s += time.process_time() - started
            yield chunk

    def _record(self, program: str, number: int, marks: list[str]) -> str:
        state, node = ("RUNNING", f"cn{number % self.nodes}") if number % 10 < 4 else ("PENDING", "")
        if program == "scontrol":
            return DETAIL.format(number, "   Key=value Other=value Third=value\n" * 33, node)
        row = NODE.format(number) if program == "sinfo" else JOB.format(number, number % 500, state, node)
        return row.replace(";", marks[0]) + marks[-1] + "\n"


def text_poll(nodes: int, jobs: int) -> tuple[float, float, int]:
    os.geteuid = lambda: 0  # another user's first poll would check PrivateData instead of reading details
    slurm = MadeUpSlurm(nodes, jobs)
    started = time.process_time()
    sources = CommandSource(slurm).sources()
    lists: dict[str, Any] = {name: within_bounds(getattr(sources, name)()) for name in ("nodes", "queues", "jobs")}
    snapshot = Snapshot(scheduler="slurm", ts=0, interval=30, **lists)
    largest = max(len(value) for _, value in snapshot_messages(snapshot, "c", "p", 0, 0))
    assert len(snapshot.jobs) == jobs and snapshot.jobs[1].allocations[0].gpu_minors == [0]
    return time.process_time() - started - slurm.own_cpu_s, resident_mib(os.getpid(), "VmHWM"), largest


def json_poll(path: str, jobs: int) -> tuple[float, float, float]:
    with open(path) as file:
        records = json.load(file)["jobs"]
    block = b"," + json.dumps(records, indent=2).encode()[1:-1]
    pieces = [block[start : start + 65_536] for start in range(0, len(block), 65_536)]
    copies = jobs // len(records)
    chunks = [b'{"jobs": [', block[1:], *(pieces * (copies - 1)), b"]}"]
    ours = cpu_seconds_of(lambda: within_bounds(read_jobs(chunks, 0)[0]))
    peak = resident_mib(os.getpid(), "VmHWM")
    fitting = min(copies, 100_000_000 // len(block))
    document = b"[0" + block * fitting + b"]"
    gc.collect()
    return ours, cpu_seconds_of(lambda: orjson.loads(document)) * copies / fitting, peak


def in_new_process(work: Callable[..., ResultT], *arguments: object) -> ResultT:
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    nodes, jobs, repeats = (1000, 20_000, 1) if parse_arguments(__doc__).quick else (10_000, 200_000, 3)
    seconds, peaks, largest = zip(*(in_new_process(text_poll, nodes, jobs) for _ in range(repeats)), strict=True)
    report(f"text, {nodes:,} nodes and {jobs:,} jobs, CPU time", seconds, "s", at_most=10)
    report("text, peak memory", peaks, "MiB", at_most=1024)
    report("text, largest message", largest, "bytes", at_most=1_000_000)
    for release, capture in CAPTURES.items():
        if not os.path.exists(path := os.path.join(SHARED, capture)):
            print(f"JSON of {release}: skipped, since it needs ../shared/{capture}", file=sys.stderr)
            continue
        # One full-size run of each gives the memory: it is gigabytes of JSON, and its time varies little.
        runs = [in_new_process(json_poll, path, jobs)]
        report(f"JSON of {release}, CPU time", [run[0] for run in runs], "s")
        report(f"JSON of {release}, against orjson only parsing", [run[0] / run[1] for run in runs], "x", at_most=1)
        report(f"JSON of {release}, peak memory", [run[2] for run in runs], "MiB", at_most=1024)


if __name__ == "__main__":
    main()
