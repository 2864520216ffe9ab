import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import click
from rich.console import Console
from rich.progress import Progress as ProgressBar

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, stop_on_signals
from nodetide_agent.poller.accounting import BackfillProgress
from nodetide_agent.poller.run import run_poller
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms

log = logging.getLogger("nodetide.poller")


@click.command("poll")
@config_option
@kafka_option
@cluster_option
@click.option("--scheduler", metavar="NAME", help="slurm, pbs, gridengine, lsf, htcondor or fork.  [default: detect]")
@click.option("--interval", type=float, metavar="S", help="Seconds between polls.  [default: 30]")
@click.option("--since", metavar="DATE", help="Also publish the jobs that ended since then, such as 2026-01-31.")
def command(
    config: str | None,
    kafka: str | None,
    cluster: str | None,
    scheduler: str | None,
    interval: float | None,
    since: str | None,
) -> None:
    """Ask the scheduler for its nodes, queues, jobs and finished runs, and publish them to Kafka."""
    flags = {"kafka.brokers": kafka, "cluster": cluster, "poll.scheduler": scheduler, "poll.interval": interval}
    settings = command_settings(config, flags)
    if since is None:
        run_poller(settings, stop_on_signals())
        return
    if not settings.poll.accounting:
        raise NodetideError("--since needs poll.accounting, which is turned off")
    since_ms = _past_time(since)
    with _backfill_progress() as progress:
        run_poller(settings, stop_on_signals(), since_ms, progress)


def _past_time(text: str) -> int:
    try:
        moment = int(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise NodetideError(f"--since must be a date such as 2026-01-31 or 2026-01-31T08:00, not {text!r}") from None
    if moment > now_ms():
        raise NodetideError(f"--since {text} is in the future")
    return max(moment, 0)


@contextmanager
def _backfill_progress() -> Iterator[BackfillProgress]:
    """Show a bar on a terminal, and elsewhere log each tenth."""
    bar = ProgressBar(console=Console(stderr=True), disable=not sys.stderr.isatty())
    task = bar.add_task("Finished jobs", total=1)
    tenths_logged = 0

    def show(done: float, runs: int) -> None:
        nonlocal tenths_logged
        bar.update(task, completed=done, description=f"{runs:,} finished jobs")
        if done >= 1:
            if not bar.disable:
                bar.stop()
            log.info("the backfill is done: %s finished jobs published", f"{runs:,}")
        elif not bar.disable:
            bar.start()
        elif int(done * 10) > tenths_logged:
            tenths_logged = int(done * 10)
            log.info("backfill: %d%%, %s finished jobs", done * 100, f"{runs:,}")

    try:
        yield show
    finally:
        if not bar.disable:
            bar.stop()
