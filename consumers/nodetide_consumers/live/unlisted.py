"""What users run outside the scheduler, summed apart from the cluster's jobs."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide_consumers.model.arithmetic import total
from nodetide_consumers.model.joined import JobPart, LiveJob
from nodetide_schemas.state import UnlistedUse


def unlisted_use(jobs: Iterable[LiveJob]) -> list[UnlistedUse]:
    """Return one record for each user on each node."""
    by_owner: dict[tuple[str, str | None], list[JobPart]] = defaultdict(list)
    for job in jobs:
        for part in job.parts:
            by_owner[part.node.name, job.user].append(part)
    return [
        UnlistedUse(
            node=node,
            user=user,
            sessions=len(parts),
            procs=total(part.measured.procs for part in parts),
            cpus_used=total(part.measured.cpus_used for part in parts),
            mem_used=total(part.measured.mem for part in parts),
            gpus_used=total(part.gpus.used for part in parts),
        )
        for (node, user), parts in by_owner.items()
    ]
