"""Pending jobs and wait times by user, account and queue. They follow from a snapshot alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from nodetide_consumers.live.lots import Lot
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.state import Waits

GROUP_KINDS = ("cluster", "user", "account", "queue")
WHOLE_CLUSTER = ""
_LONGEST_REASON = 64

Owners = tuple[str | None, str | None, tuple[str, ...]]
"""The user, account and queues that some jobs have in common."""


class Waiting(Struct):
    jobs: int = 0
    cpus: int = 0
    gpus: int = 0
    reasons: dict[str, int] = {}
    pending_waits: Waits | None = None
    running_waits: Waits | None = None


def groups_of(owners: Owners) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each group that such jobs count in. A job may wait in several queues."""
    user, account, queues = owners
    yield "cluster", WHOLE_CLUSTER
    if user is not None:
        yield "user", user
    if account is not None:
        yield "account", account
    for queue in dict.fromkeys(queues):
        yield "queue", queue


def waiting_by_group(lots: Iterable[Lot]) -> dict[str, dict[str, Waiting]]:
    members: dict[str, dict[str, list[Lot]]] = {kind: defaultdict(list) for kind in GROUP_KINDS}
    for lot in lots:
        if lot.state == "pending" or lot.state in ACTIVE_STATES:
            for kind, name in groups_of((lot.user, lot.account, lot.queues)):
                members[kind][name].append(lot)
    return {kind: {name: _waiting(lots) for name, lots in by_name.items()} for kind, by_name in members.items()}


def _waiting(lots: Sequence[Lot]) -> Waiting:
    pending = [lot for lot in lots if lot.state == "pending"]
    waiting = Waiting(
        pending_waits=_waits(pending), running_waits=_waits([lot for lot in lots if lot.state != "pending"])
    )
    for lot in pending:
        waiting.jobs += lot.jobs
        waiting.cpus += lot.cpus
        waiting.gpus += lot.gpus
        # What follows a comma is detail, such as a list of nodes, and would make a series of each job.
        reason = (lot.reason or "None").partition(",")[0][:_LONGEST_REASON]
        waiting.reasons[reason] = waiting.reasons.get(reason, 0) + lot.jobs
    return waiting


def _waits(lots: Sequence[Lot]) -> Waits | None:
    counts = list(map(sum, zip(*[lot.waits for lot in lots], strict=True)))
    return Waits(counts=counts, total_s=round(sum([lot.waited_s for lot in lots]), 3)) if any(counts) else None
