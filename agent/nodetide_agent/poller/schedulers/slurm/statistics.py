"""The controller's own figures (sdiag) and accounts' fair shares (sshare)."""

from collections.abc import Mapping
from typing import NamedTuple

from nodetide_agent.poller.schedulers.errors import UnreadableOutput
from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import values
from nodetide_schemas.scheduler import FairShare

_MICROSECONDS = 1_000_000


class _Figure(NamedTuple):
    section: str
    label: str
    json_name: str
    per_unit: int = 1


_FIGURES = {
    "threads": _Figure("", "Server thread count", "server_thread_count"),
    "agent_queue_size": _Figure("", "Agent queue size", "agent_queue_size"),
    "dbd_queue_size": _Figure("", "DBD Agent queue size", "dbd_agent_queue_size"),
    "last_cycle_s": _Figure("Main", "Last cycle", "schedule_cycle_last", _MICROSECONDS),
    "mean_cycle_s": _Figure("Main", "Mean cycle", "schedule_cycle_mean", _MICROSECONDS),
    "cycles_per_minute": _Figure("Main", "Cycles per minute", "schedule_cycle_per_minute"),
    "backfill_last_cycle_s": _Figure("Backfilling", "Last cycle", "bf_cycle_last", _MICROSECONDS),
    "backfill_mean_cycle_s": _Figure("Backfilling", "Mean cycle", "bf_cycle_mean", _MICROSECONDS),
    "backfill_depth_mean": _Figure("Backfilling", "Depth Mean", "bf_depth_mean"),
    "backfilled_since_start": _Figure(
        "Backfilling", "Total backfilled jobs (since last slurm start)", "bf_backfilled_jobs"
    ),
    "backfilled_since_reset": _Figure(
        "Backfilling", "Total backfilled jobs (since last stats cycle start)", "bf_last_backfilled_jobs"
    ),
    "backfilled_heterogeneous": _Figure(
        "Backfilling", "Total backfilled heterogeneous job components", "bf_backfilled_het_jobs"
    ),
}


def parse_sdiag(output: str) -> dict[str, float]:
    """Read the figures that sdiag printed. Its main and backfill sections use the same labels."""
    printed: dict[tuple[str, str], str] = {}
    section = ""
    for line in output.splitlines():
        label, _, value = (part.strip() for part in line.partition(":"))
        if label.startswith(("Main schedule statistics", "Backfilling stats")):
            section = label.split()[0]
        else:
            printed.setdefault((section, label), value)
    figures = {
        name: number / figure.per_unit
        for name, figure in _FIGURES.items()
        if (text := printed.get((figure.section, figure.label)))
        and (number := optional(figure.label, values.size, text)) is not None
    }
    return _required(figures)


def statistics_of_json(statistics: Mapping[str, object]) -> dict[str, float]:
    figures = {
        name: value / figure.per_unit
        for name, figure in _FIGURES.items()
        if isinstance(value := statistics.get(figure.json_name), int) and 0 <= value < 2**64
    }
    return _required(figures)


def _required(figures: dict[str, float]) -> dict[str, float]:
    if not figures:
        raise UnreadableOutput("the answer holds none of sdiag's figures")
    return figures


def parse_sshare(output: str) -> list[FairShare]:
    """Read `sshare -nP -o Account,User,FairShare`. Under Fair Tree only users have a factor."""
    shares: list[FairShare] = []
    for line in output.splitlines():
        if line.count("|") != 2:
            continue
        account, user, factor = line.split("|")
        if not user:
            name = account.lstrip()
            shares.append(FairShare(account=name, depth=len(account) - len(name), factor=share_factor(factor)))
        elif shares and account == f" {shares[0].account}":
            # The root has no standing of its own, and prometheus-slurm-exporter gives it that of its user.
            shares[0].factor = share_factor(factor)
    if not shares:
        raise UnreadableOutput("sshare listed no account")
    return shares


def share_factor(value: str | float | None) -> float | None:
    factor = optional("FairShare", values.decimal, value) if isinstance(value, str) else value
    return factor if factor is not None and 0 <= factor <= 1 else None
