"""Replays one real many-node job, gaps and all, and prints its findings.

FILE is a gzipped CSV of `timestamp,node,cpu_load,mem_used_gb`, one row for each node and minute. A row with no values
is a sample that never came. The load stands in for the CPUs in use, which the data lacks.
"""

import argparse
import csv
import gzip
from collections import Counter
from itertools import groupby
from pathlib import Path

from nodetide_consumers.detect.engine import Engine
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Allocation, Job, Node, Snapshot
from nodetide_schemas.settings.detect import DetectSettings

INTERVAL_S = 60
# The file does not say what the job held. These are assumed from its load of about 19 and its peak of 37.5 GB.
CPUS, MEMORY = 20, 64 * 10**9


def replay(path: Path) -> list[Finding]:
    """Return each finding in its last state."""
    with gzip.open(path, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    names = sorted({row["node"] for row in rows})
    start = int(rows[0]["timestamp"]) * 1000
    nodes = [Node(name=name, available=True, state="allocated", cpus=CPUS) for name in names]
    held = [Allocation(node=name, cpus=CPUS, mem=MEMORY) for name in names]
    job = Job(id="1", user="anonymous", state="running", start=start, time_limit=86_400, allocations=held)
    engine, changes, cpu_s = Engine("replay", DetectSettings()), list[Finding](), dict.fromkeys(names, 0.0)
    for second, minute in groupby(rows, key=lambda row: int(row["timestamp"])):
        now = second * 1000
        changes += engine.add(Snapshot(scheduler="slurm", ts=now, interval=INTERVAL_S, nodes=nodes, jobs=[job]), now)
        for row in minute:
            if row["cpu_load"] or row["mem_used_gb"]:
                cpu_s[row["node"]] += float(row["cpu_load"] or 0) * INTERVAL_S
                changes += engine.add(_sample(row, start, cpu_s[row["node"]]), now)
    assert not engine.rule_errors
    return list({finding.id: finding for finding in changes}.values())


def _sample(row: dict[str, str], start: int, cpu_s: float) -> Sample:
    load = float(row["cpu_load"]) if row["cpu_load"] else None
    mem = int(float(row["mem_used_gb"]) * 1e9) if row["mem_used_gb"] else None
    used = None if load is None else min(load, CPUS)
    return Sample(
        v=1,
        cluster="replay",
        node=row["node"],
        ts=int(row["timestamp"]) * 1000,
        epoch="replay",
        seq=int(row["timestamp"]),
        interval=INTERVAL_S,
        cpus=CPUS,
        cpu_busy=None if used is None else used / CPUS,
        load=None if load is None else (load, load, load),
        mem_total=MEMORY,
        mem_available=None if mem is None else max(0, MEMORY - mem),
        jobs=[JobSample(id="1", since=start, cpus_used=used, cpu_s=cpu_s, mem=mem)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    findings = replay(parser.parse_args().file)
    for finding in findings:
        lasted = "to the end" if finding.resolved is None else f"{(finding.resolved - finding.opened) // 1000} s"
        print(f"{finding.severity} {finding.id} ({lasted}): {finding.summary}")
    print(dict(Counter(finding.rule for finding in findings)) or "no findings")


if __name__ == "__main__":
    main()
