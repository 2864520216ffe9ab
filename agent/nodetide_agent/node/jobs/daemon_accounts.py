"""Tells daemons' accounts from people's where the user id alone does not."""

import re
from collections.abc import Collection, Mapping, Sequence

from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs.processes import Process

# `useradd` gives people lower ids, and Debian's packages take theirs from here up: `slurm` is 64030. A directory
# server can give a person any id, so the id never settles it.
_FIRST_PACKAGE_UID = 60_000
_SYSTEMD_DYNAMIC_UIDS = range(61_184, 65_520)
_NO_SHELL = (b"/nologin", b"/false")
_SYSTEM_SERVICE = re.compile(rb"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)")


def find_daemon_accounts(
    root: str, by_user: Mapping[int, Sequence[Process]], everyone: Collection[Process]
) -> set[int]:
    """Return the users in `by_user` that are not people."""
    if not by_user:
        return set()
    rows = (line.split(b":") for line in read_if_possible(f"{root}/etc/passwd").splitlines())
    no_shell = {int(row[2]) for row in rows if len(row) == 7 and row[2].isdigit() and row[6].endswith(_NO_SHELL)}
    daemons = {uid for uid in by_user if uid in no_shell and uid >= _FIRST_PACKAGE_UID}
    # A pool account for jobs has no shell either, so these must also run nothing but services of their own.
    unsure = [uid for uid in by_user.keys() - daemons if uid in no_shell or uid in _SYSTEMD_DYNAMIC_UIDS]
    return daemons | {uid for uid in unsure if _runs_only_its_own_services(uid, by_user[uid], everyone)}


def _runs_only_its_own_services(uid: int, processes: Sequence[Process], everyone: Collection[Process]) -> bool:
    """A process that a person leaves behind in sshd's or cron's service shares it with root's daemon."""
    services = set(map(_service_of, processes))
    return None not in services and all(
        _service_of(each) not in services for each in everyone if each.status.uid != uid
    )


def _service_of(process: Process) -> bytes | None:
    found = _SYSTEM_SERVICE.search(read_if_possible(f"{process.folder}/cgroup"))
    return found[1] if found else None
