"""Groups processes into jobs on a machine that has no scheduler."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodetide_agent.node.jobs.lives import Lives
from nodetide_agent.node.jobs.processes import Process


def group_by_session(processes: Iterable[Process], prefix: str, lives: Lives) -> dict[str, list[Process]]:
    """Return each session's processes under `prefix` and its number, and set that id as their `job`.

    Those that another user runs in it, as with `sudo -u`, are a job of their own, whose id ends in `.UID`.
    """
    sessions: defaultdict[int, list[Process]] = defaultdict(list)
    for process in processes:
        sessions[process.stat.session].append(process)
    groups: defaultdict[str, list[Process]] = defaultdict(list)
    for number, members in sessions.items():
        session_id = f"{prefix}{number}"
        owner = _owner(session_id, members, lives)
        for process in members:
            uid = process.status.uid
            process.job = session_id if uid is None or uid == owner else f"{session_id}.{uid}"
            groups[process.job].append(process)
    return groups


def _owner(session_id: str, members: Sequence[Process], lives: Lives) -> int | None:
    """A session is its leader's. When the leader exits, no part of the session may change its id."""
    if leader := next((each for each in members if each.pid == each.stat.session), None):
        return leader.status.uid
    if (life := lives.get(session_id)) and "uid" in life.marks:
        return life.marks["uid"]
    uid = min(members, key=lambda process: process.stat.start_ticks).status.uid
    return None if lives.get(f"{session_id}.{uid}") else uid
