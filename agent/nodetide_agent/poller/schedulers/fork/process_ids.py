"""ARC's ids for `fork` jobs, which are process ids."""

from collections.abc import Iterable

from nodetide_agent.node.jobs.lives import Lives
from nodetide_agent.node.jobs.processes import ProcessTable
from nodetide_agent.node.jobs.sessions import group_by_session


def sessions_of(job_ids: Iterable[str]) -> dict[str, str]:
    """Map each id that is a live process's to its user's part of its session: `SESSION` or `SESSION.UID`."""
    table = ProcessTable("")
    table.scan()
    groups = group_by_session(table.processes.values(), "", Lives("", None))
    sessions = {str(process.pid): session for session, members in groups.items() for process in members}
    return {job_id: sessions[job_id] for job_id in job_ids if job_id in sessions}
