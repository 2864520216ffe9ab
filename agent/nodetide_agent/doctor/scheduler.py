"""Whether a poller could see the whole scheduler from here."""

from collections.abc import Iterator

from nodetide_agent.poller.poller import Poller
from nodetide_agent.schedulers.errors import NoAccounting
from nodetide_schemas.checks import Check
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

_FIX = "Run the poller where the scheduler's commands work, as a user who may see every job."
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
    errors = {name: status.error for name, status in snapshot.sources.items() if status.error}
    try:
        list(poller.backend.finished_runs(snapshot.ts - _LAST_MINUTE_MS, snapshot.ts))
    except NoAccounting as error:
        yield Check("accounting", "skipped", str(error))
    except NodetideError as error:
        errors["finished jobs"] = str(error)
    vital = [name for name in ("nodes", "jobs") if name in errors]
    # When the scheduler cannot be reached at all, the other sources only say so again.
    for name in vital or errors:
        found = f"cannot read {poller.scheduler}'s {name}: {errors[name]}"
        yield Check("scheduler", "failed" if vital else "warning", found, _FIX)
    if not vital:
        yield Check(
            "scheduler", "ok", f"{poller.scheduler} lists {len(snapshot.nodes)} nodes and {len(snapshot.jobs)} jobs"
        )
