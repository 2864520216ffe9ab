"""Replays the real jobs of five sites at the default settings, and judges the findings by the files' own rows.

FOLDER holds a folder for each site, with its `samples.csv.gz`. The figures do not depend on the machine.
"""

import argparse
import csv
import gzip
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nodetide_consumers.replay.csv_file import replay_file
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import Settings

SITES = ("surf-lisa", "llview-juwels", "emmy-2", "hpas-ldms", "sonar-ml")


@dataclass
class Truth:
    """What a job's rows say, summed here without the code that is being judged."""

    first: float = float("inf")
    last: float = 0.0
    cpus: float = 0.0
    cpus_used: float = 0.0
    rows: int = 0
    peak_share: float = 0.0
    has_leak: bool = False

    @property
    def hours(self) -> float:
        return (self.last - self.first) / 3600

    @property
    def is_wasteful(self) -> bool:
        return self.hours >= 2 and self.cpus_used < self.cpus / 4

    @property
    def unused_cpu_hours(self) -> float:
        return (self.cpus - self.cpus_used) / self.rows * self.hours


def read_truth(path: Path) -> dict[str, Truth]:
    jobs: dict[str, Truth] = defaultdict(Truth)
    with gzip.open(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            job, time = jobs[row["job"]], float(row["time"])
            job.first, job.last = min(job.first, time), max(job.last, time)
            job.has_leak |= "memleak" in row["label"]
            if row["cpus_used"] and row["cpus_alloc"]:
                job.cpus += float(row["cpus_alloc"])
                job.cpus_used += float(row["cpus_used"])
                job.rows += 1
            if row["mem"] and row["mem_alloc"]:
                job.peak_share = max(job.peak_share, float(row["mem"]) / float(row["mem_alloc"]))
    return jobs


def findings_in(path: Path) -> list[Finding]:
    replayed = replay_file(str(path), Settings())
    assert not replayed.rule_errors
    return replayed.findings


def repeats(findings: Iterable[Finding]) -> int:
    return sum(count - 1 for count in Counter((finding.rule, finding.job) for finding in findings).values())


def print_waste(findings: list[Finding], jobs: dict[str, Truth]) -> None:
    flagged = {finding.job for finding in findings}
    wasteful = {name for name, job in jobs.items() if job.is_wasteful}
    print(f"  {len(wasteful & flagged)} of the {len(wasteful)} jobs under a quarter of their CPUs for 2 h have one")
    unflagged = [job for name, job in jobs.items() if name not in flagged]
    unused = sum(job.unused_cpu_hours for job in jobs.values())
    for label, some in (("", unflagged), (" that use under half", [j for j in unflagged if j.cpus_used < j.cpus / 2])):
        print(f"  jobs with none{label} hold {sum(job.unused_cpu_hours for job in some) / unused:.0%} of unused time")
    busy = sum(job.cpus_used > job.cpus / 2 for name, job in jobs.items() if name in flagged)
    print(f"  {busy} of the {len(flagged)} jobs with one used over half of their CPUs on average")


def print_leaks(findings: list[Finding], jobs: dict[str, Truth]) -> None:
    flagged = {finding.job for finding in findings if finding.rule == "job_memory_growing"}
    leaks = {name for name, job in jobs.items() if job.has_leak}
    large = {name for name in leaks if jobs[name].peak_share > 0.5}
    print(f"  precision {len(flagged & leaks)}/{len(flagged)}, recall {len(flagged & leaks)}/{len(leaks)}")
    print(f"  {len(flagged & large)} of the {len(large)} leaks that pass half of the memory are found")
    print(f"  the highest that a missed leak gets is {max(jobs[name].peak_share for name in leaks - flagged):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    for site in SITES:
        path = folder / site / "samples.csv.gz"
        findings, jobs = findings_in(path), read_truth(path)
        print(f"{site}: {len(jobs)} jobs, {len(findings)} findings, {repeats(findings)} repeats")
        for (rule, severity), count in sorted(Counter((each.rule, each.severity) for each in findings).items()):
            print(f"  {rule} {severity}: {count}")
        if site == "surf-lisa":
            print_waste(findings, jobs)
        if site == "hpas-ldms":
            print_leaks(findings, jobs)


if __name__ == "__main__":
    main()
