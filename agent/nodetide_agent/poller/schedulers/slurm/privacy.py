"""Noticing that PrivateData hides other users' jobs, which Slurm does without a word."""

import os
import pwd
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.slurm.hostlist import known_hosts
from nodetide_schemas.scheduler import Job, Node

_PRIVATE_DATA = re.compile(r"^PrivateData\s*=\s*(.*)$", re.MULTILINE)
_SLURM_USER = re.compile(r"^SlurmUser\s*=\s*\S+\((\d+)\)", re.MULTILINE)
# Jobs start and are requeued between two questions, so a few busy nodes may always lack a job.
_UNEXPLAINED_SHARE = 0.25


class Hidden(SchedulerError):
    def __init__(self, what: str, user: str | None) -> None:
        name = user or "NAME"
        super().__init__(
            f"Slurm's PrivateData hides other users' {what} from {user or 'the poller'}: make it an operator "
            f"(`sacctmgr modify user {name} set AdminLevel=Operator`), or run the poller as SlurmUser"
        )


@lru_cache(maxsize=4096)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


class Privacy:
    """What one daemon keeps private, and whether this process may see it."""

    def __init__(self, run: Callable[[Sequence[str]], str]) -> None:
        self._run = run
        self.private: frozenset[str] = frozenset()
        self._is_slurm_user = False
        self._is_operator: bool | None = None

    def read_config(self, config: str) -> None:
        """Take `show config`. sacctmgr prints slurm.conf's values first, and then slurmdbd's own."""
        private = _PRIVATE_DATA.findall(config)
        if not private:
            raise SchedulerError("Slurm's configuration does not say whether PrivateData hides jobs")
        self.private = frozenset(private[-1].strip().lower().split(","))
        self._is_slurm_user = str(os.geteuid()) in _SLURM_USER.findall(config)

    @property
    def level_matters(self) -> bool:
        return bool(self.private & {"jobs", "usage"}) and not (os.geteuid() == 0 or self._is_slurm_user)

    def read_level(self) -> None:
        user = user_name(os.geteuid())
        try:
            level = self._run(["sacctmgr", "-nP", "show", "user", f"name={user}", "format=AdminLevel"])
        except SchedulerError:
            level = ""
        self._is_operator = level.strip() in ("Operator", "Administrator") if level else bool(self._is_operator)

    def require(self, what: str) -> None:
        """Raise Hidden if `jobs` or `usage` is hidden."""
        if what in self.private and self.level_matters:
            if self._is_operator is None:
                self.read_level()
            if not self._is_operator:
                raise Hidden(what, user_name(os.geteuid()))


def busy_nodes_lack_jobs(nodes: Sequence[Node], jobs: Sequence[Job]) -> bool:
    """Say whether nodes, read before the jobs, show work that no listed job accounts for."""
    busy = {node.name for node in nodes if node.cpus_alloc and "completing" not in node.flags}
    node_lists = {job.node_list for job in jobs}
    unexplained = busy.difference(*map(known_hosts, node_lists))
    return len(unexplained) > _UNEXPLAINED_SHARE * len(busy)
