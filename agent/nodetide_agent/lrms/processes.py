"""ARC's ids for `fork` jobs, which are process ids."""

import os
from collections.abc import Iterable


def sessions_of(job_ids: Iterable[str]) -> dict[str, str]:
    """Map each id that is a live process's to the number of its session."""
    sessions = {}
    for job_id in job_ids:
        try:
            if int(job_id) > 0:
                sessions[job_id] = str(os.getsid(int(job_id)))
        except (ValueError, OverflowError, OSError):
            continue
    return sessions
