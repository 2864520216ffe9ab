"""Asking an LSF cluster, release 10.1 or later."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import CommandFailed, Commands
from nodetide_agent.poller.schedulers.common import logs
from nodetide_agent.poller.schedulers.common.cached import Cached
from nodetide_agent.poller.schedulers.common.records import Fields, convert_each, readable, skip_damaged
from nodetide_agent.poller.schedulers.losses import uncounted
from nodetide_agent.poller.schedulers.lsf import accounting, policy, tables
from nodetide_schemas.scheduler import Job, Node, Queue
from nodetide_schemas.settings import Settings

# The year also brings the seconds, without which a run could not be matched to its accounting record.
_ENVIRONMENT = {"TZ": "UTC", "LSB_DISPLAY_YEAR": "Y", "LSB_SHORT_HOSTLIST": "1", "LSF_UNIT_FOR_LIMITS": None}

# For each command: the fields that 10.1 has, and those that fix packs added. `command` is only compared with the name.
_JOB_FIELDS = (
    "jobid jobindex stat user queue proj_name job_name command submit_time start_time finish_time run_time "
    "runtimelimit cpu_used max_mem memlimit slots min_req_proc exec_host alloc_slot pend_reason exit_code exit_reason",
    "nreq_slot gpu_num gpu_alloc",
)
_HOST_FIELDS = ("host_name status max njobs rsv", "ngpus ngpus_alloc")
_QUEUE_FIELDS = "queue_name status max jl_u"


def _configuration() -> dict[str, str]:
    return logs.read_shell_settings(Path(os.environ.get("LSF_ENVDIR", "/etc"), "lsf.conf"))


class Policies(NamedTuple):
    queues: dict[str, policy.QueuePolicy]
    host_groups: policy.Groups
    user_groups: policy.Groups


class LsfBackend(Backend):
    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        self._cluster: str | None = None
        self._policies = Cached(self._read_policies)

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return bool(shutil.which("bhosts")) and bool(_configuration())

    def sources(self) -> SchedulerSources:
        queues = once(self._queues)
        return SchedulerSources(nodes=lambda: self._nodes(uncounted(queues)), queues=queues, jobs=self._jobs)

    def finished_runs(self, since: int, until: int) -> Iterator[Job]:
        named = self.settings.schedulers.accounting_log
        log = Path(named) if named else self._default_log()
        lines = logs.recent_lines(logs.rotations(log, "LSF", named=bool(named)), since, accounting.logged_at)
        return (run for run in skip_damaged(log, accounting.read_accounting(lines)) if (run.end or 0) >= since)

    def _default_log(self) -> Path | None:
        shared = _configuration().get("LSB_SHAREDIR")
        if shared and self._cluster is None:
            self._identify()
        return Path(shared, self._cluster, "logdir", "lsb.acct") if shared and self._cluster else None

    def _identify(self) -> None:
        said = self.commands.run(["lsid"])
        version, cluster = re.search(r"\d+(?:\.\d+)+", said), re.search(r"My cluster name is (\S+)", said)
        self.version, self._cluster = version[0] if version else None, cluster[1] if cluster else None

    def _rows(self, command: list[str], fields: tuple[str, str]) -> list[tuple[int, Fields]]:
        try:
            output = self.commands.run([*command, "-o", " ".join(fields), "-json"], _ENVIRONMENT)
        except CommandFailed as failure:
            if "valid field" not in failure.stderr:
                raise
            output = self.commands.run([*command, "-o", fields[0], "-json"], _ENVIRONMENT)
        return tables.json_rows(output)

    def _jobs(self) -> list[Job]:
        try:
            rows = self._rows(["bjobs", "-u", "all"], _JOB_FIELDS)
        except CommandFailed as failure:
            if "No unfinished job found" not in failure.stderr:
                raise
            return []
        return readable("bjobs", convert_each(rows, lambda fields: tables.job_from(fields, UTC)))

    def _queues(self) -> list[Queue]:
        if self.version is None:
            self._identify()
        rows = tables.json_rows(self.commands.run(["bqueues", "-o", _QUEUE_FIELDS, "-json"], _ENVIRONMENT))
        queues = readable("bqueues", convert_each(rows, tables.queue_from))
        policies = self._policies({queue.name for queue in queues})
        for queue in queues:
            policy.apply_policy(queue, policies.queues, policies.user_groups)
        return queues

    def _read_policies(self) -> Policies:
        queues = policy.read_policies(self.commands.run(["bqueues", "-l"], _ENVIRONMENT))

        def groups(command: str, lists: Iterable[str]) -> policy.Groups:
            # A group's name ends in a slash. The command fails if it knows none, as when all are Unix groups.
            if any("/" in text for text in lists):
                with contextlib.suppress(CommandFailed):
                    return policy.read_groups(self.commands.run([command, "-r", "-w"]))
            return {}

        hosts, users = [queue.hosts for queue in queues.values()], [queue.users for queue in queues.values()]
        return Policies(queues, groups("bmgroup", hosts), groups("bugroup", users))

    def _nodes(self, queues: list[Queue]) -> list[Node]:
        nodes = readable("bhosts", convert_each(self._rows(["bhosts", "-X"], _HOST_FIELDS), tables.node_from))
        tables.add_host_facts(nodes, self.commands.run(["lshosts", "-w"], _ENVIRONMENT))
        policies = self._policies({queue.name for queue in queues})
        by_name = {node.name: node for node in nodes}
        for name, queue in policies.queues.items():
            for host in policy.queue_hosts(queue.hosts, policies.host_groups, set(by_name)):
                by_name[host].queues.append(name)
        return nodes
