"""The suspect nodes, as `nodetide report --suspects` prints them."""

from rich.console import Console

from nodetide_consumers.terminal.cells import TableColumn, number, plain, table
from nodetide_consumers.wording import amount, counted, utc_time
from nodetide_schemas.suspects import SuspectNode, Suspects


def _findings(suspect: SuspectNode, _: int) -> str | None:
    return ", ".join(f"{rule} on {counted(days, 'day')}" for rule, days in suspect.findings.items()) or None


_COLUMNS = [
    TableColumn("NODE", "node", lambda suspect, _: suspect.node),
    number("SCORE", "score", amount),
    number("RUNS", "runs", amount),
    number("FAILED", "failed", amount),
    number("EXPECTED", "expected", amount),
    number("USERS", "users", amount),
    number("NODE FAILURES", "node_failures", amount, drop=1),
    TableColumn("FINDINGS", "findings", _findings, is_flexible=True),
    TableColumn("LATEST FAILED JOBS", "jobs", lambda suspect, _: " ".join(suspect.jobs), drop=2, is_flexible=True),
]


def print_suspects(suspects: Suspects, console: Console) -> None:
    if suspects.items:
        console.print(table(_COLUMNS, suspects.items, 0, console.width))
    verdict = f"Jobs fail more than they should on {len(suspects.items) or 'none'} of {counted(suspects.nodes, 'node')}"
    period = f"from {utc_time(suspects.since)} to {utc_time(suspects.until)}"
    console.print(plain(f"{verdict}, going by {counted(suspects.runs, 'run')} that ended {period}."))
