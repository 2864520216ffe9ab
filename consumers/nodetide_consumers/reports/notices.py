"""What a report does not know, in words."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator

from nodetide_consumers.reports.figures import ReportRow
from nodetide_consumers.reports.prices import conditions_of
from nodetide_consumers.reports.usage import Report
from nodetide_consumers.wording import utc_time

_GAPS_NAMED = 10
_BY_COLUMN = {
    "jobs_left_out": "Runs of an impossible length or size are left out",
    "jobs_cpus_unknown": "Runs whose records do not say how many CPUs they held are in no core-hours",
    "jobs_gpus_unknown": (
        "Runs whose records do not say whether they held GPUs are in no GPU-hours (Slurm's say so only with AllocTRES,"
        " and with gres/gpu in AccountingStorageTRES)"
    ),
    "jobs_partly_priced": "Runs that may cost more, since it is not known how much they held of something with a price",
}


def counting(rows: Iterable[ReportRow], seen: Counter[str]) -> Generator[ReportRow, None, None]:
    for row in rows:
        seen["rows"] += 1
        seen["uncovered_hours"] |= "uncovered_hours" in row
        for column in _BY_COLUMN.keys() & row.keys():
            seen[column] += int(row[column])
        yield row


def notices(report: Report, seen: Counter[str]) -> Iterator[str]:
    """`seen` is what `counting` has counted of all the report's rows."""
    for column, words in _BY_COLUMN.items():
        if seen[column]:
            yield f"{words}: {seen[column]:,}. `--by job --json` shows which, under {column}."
    if seen["uncovered_hours"] and not report.gaps:  # a server's rows come without the gaps themselves
        yield "The store does not cover all of the period. `--json` says how much it lacks, under uncovered_hours."
    for cluster, gaps in report.gaps.items():
        for since, until in gaps[:_GAPS_NAMED]:
            period = f"from {utc_time(since)} to {utc_time(until)}" if since else f"before {utc_time(until)}"
            yield f"The store does not cover {cluster} {period}: it has no poll, and no job that ended then."
        if gaps[_GAPS_NAMED:]:
            yield f"It has {len(gaps) - _GAPS_NAMED:,} more such gaps."
    for rate in report.unmatched_rates():
        conditions = ", ".join(f"{name} = {value!r}" for name, value in conditions_of(rate).items())
        yield f"Warning: the rate with {conditions} matches no stored run."
