"""Who may use a partition that AllowGroups restricts."""

import grp
import pwd
import time
from collections.abc import Mapping
from functools import lru_cache

from nodetide_schemas.scheduler import Queue

_REFRESH_S = 3600
# A longer list would crowd a snapshot's message, and says little more than that nearly all may.
_MOST_USERS = 5000


def with_allowed_users(queues: list[Queue], allowed_groups: Mapping[str, str | None]) -> list[Queue]:
    """`allowed_groups` holds each partition's AllowGroups."""
    for queue in queues:
        if (groups := allowed_groups.get(queue.name)) and groups.lower() != "all":
            queue.allowed_users = _members(groups, int(time.monotonic() // _REFRESH_S))
    return queues


@lru_cache(maxsize=256)
def _members(names: str, hour: int) -> list[str] | None:
    """Return the users as this host knows them, or None if it does not know every group."""
    try:
        groups = [grp.getgrnam(name) for name in names.split(",")]
    except KeyError:
        return None
    gids = {group.gr_gid for group in groups}
    users = {user for group in groups for user in group.gr_mem}
    users.update(user for user, gid in _primary_groups(hour) if gid in gids)
    # An empty list more likely means that the directory does not list its users.
    return sorted(users) if 0 < len(users) <= _MOST_USERS else None


@lru_cache(maxsize=1)
def _primary_groups(hour: int) -> list[tuple[str, int]]:
    return [(user.pw_name, user.pw_gid) for user in pwd.getpwall()]
