"""Whether a poller could see the whole scheduler from here."""

from collections.abc import Iterator
from contextlib import suppress

from nodetide._doctor.check import UPGRADE_FOR_NEW_OUTPUT, Check
from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.errors import NoAccounting, SchedulerError, TimedOut, UnreadableOutput
from nodetide_agent.poller.schedulers.losses import counting
from nodetide_agent.poller.source_health import SourceMonitor
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

_LAST_MINUTE_MS = 60_000


def check_scheduler(settings: Settings) -> Iterator[Check]:
    try:
        poller = Poller(settings)
    except NodetideError as error:
        yield Check("scheduler", "failed", str(error), "Correct poll.scheduler, or the scheduler's own settings.")
        return
    if poller.scheduler == "fork" and not settings.poll.scheduler:
        yield Check("scheduler", "skipped", "none is set up here, so a poller would list this machine's processes")
        return
    snapshot = poller.poll()
    monitors = dict(poller.monitors)
    try:
        monitors["finished jobs"] = _try_accounting(poller, snapshot.ts)
    except NoAccounting as error:
        yield Check("accounting", "skipped", str(error))
    else:
        with suppress(SchedulerError):  # a host that only has slurmrestd cannot ask
            if untracked := poller.backend.untracked_resources(snapshot.nodes):
                yield Check("accounting", "warning", *untracked)
    failed = [name for name, monitor in monitors.items() if monitor.error]
    vital = [name for name in ("nodes", "jobs") if name in failed]
    # When the scheduler cannot be reached at all, the other sources only say so again.
    for name in vital or failed:
        found = f"cannot read {poller.scheduler}'s {name}: {monitors[name].status.error}"
        yield Check("scheduler", "failed" if vital else "warning", found, _fix(monitors[name].error))
    for name, monitor in monitors.items():
        if monitor.status.loss:
            found = f"cannot read all of {poller.scheduler}'s {name}: {monitor.status.loss}"
            yield Check("scheduler", "warning", found, UPGRADE_FOR_NEW_OUTPUT)
    if not vital:
        yield Check(
            "scheduler", "ok", f"{poller.scheduler} lists {len(snapshot.nodes)} nodes and {len(snapshot.jobs)} jobs"
        )


def _try_accounting(poller: Poller, now: int) -> SourceMonitor:
    monitor = SourceMonitor("accounting")
    try:
        with counting() as losses:
            list(poller.backend.finished_runs(now - _LAST_MINUTE_MS, now))
        losses.require_most("accounting")
    except NoAccounting:
        raise
    except NodetideError as error:
        monitor.failed(error)
    else:
        monitor.succeeded(now, losses)
    return monitor


def _fix(error: Exception | None) -> str:
    if isinstance(error, UnreadableOutput) or not isinstance(error, NodetideError):
        return UPGRADE_FOR_NEW_OUTPUT
    if isinstance(error, TimedOut):
        return "Check that the scheduler's own commands answer, and raise poll.timeout if they are only slow."
    return "Run the poller where the scheduler's commands work, as a user who may see every job."
