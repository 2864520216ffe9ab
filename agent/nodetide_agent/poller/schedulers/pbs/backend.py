"""Asking a PBS server."""

import contextlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import CommandFailed, Commands
from nodetide_agent.poller.schedulers.common import logs
from nodetide_agent.poller.schedulers.common.cached import Cached
from nodetide_agent.poller.schedulers.common.records import Fields, convert_each, readable, skip_damaged
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.pbs import listings
from nodetide_agent.poller.schedulers.pbs.accounting import logged_at, read_accounting
from nodetide_agent.poller.schedulers.pbs.jobs import read_jobs
from nodetide_agent.poller.schedulers.pbs.listings import NAME, Entries, text_entries
from nodetide_agent.poller.schedulers.pbs.nodes import read_nodes
from nodetide_agent.poller.schedulers.pbs.queues import add_preemption, assign_queues, queue_from
from nodetide_schemas.scheduler import Job, Node, Queue
from nodetide_schemas.settings import Settings

_TORQUE_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs")
_PLACEHOLDER_SERVER = re.compile(r"CHANGE_THIS_TO_.*|torqueserver")  # as the packages install it
_SCHEDULER_HEADING = re.compile(r"Sched (\S+)\s*")
_SERVER_HEADING = re.compile(r"Server: (\S+)\s*")
_DAY_FILE = re.compile(r"\d{8}(?:\.gz)?")
_FIRST_PRO_RELEASE = 10  # Torque's numbers stop at 7.
_MOST_RECHECKS = 20


def _configured(name: str) -> str | None:
    return os.environ.get(name) or logs.read_shell_settings(Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf"))).get(
        name
    )


def _home() -> Path | None:
    home = _configured("PBS_HOME")
    return Path(home) if home else next((Path(h) for h in _TORQUE_HOMES if os.path.exists(f"{h}/server_name")), None)


def _names_a_server() -> bool:
    server = _configured("PBS_SERVER") or os.environ.get("PBS_DEFAULT")
    if not server and (home := _home()):
        with contextlib.suppress(OSError):
            server = (home / "server_name").read_text(errors="replace").strip()
    return bool(server and not _PLACEHOLDER_SERVER.fullmatch(server))


class PbsBackend(Backend):
    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        self._scheduler = Cached(self._read_scheduler)

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        # Slurm ships a pbsnodes of its own, so the command alone proves nothing.
        return bool(shutil.which("pbsnodes")) and _names_a_server()

    def sources(self) -> SchedulerSources:
        server = once(self._server)
        queues = once(lambda: text_entries(self._run("qstat", "-Q", "-f"), listings.QUEUE_HEADING))
        return SchedulerSources(
            nodes=lambda: self._nodes(queues(), server()),
            queues=lambda: self._queues(queues(), server()),
            jobs=lambda: self._jobs(server()),
        )

    def finished_runs(self, since: int, until: int) -> Iterator[Job]:
        named, home = self.settings.schedulers.accounting_log, _home()
        folder = Path(named) if named else home / "server_priv" / "accounting" if home else None
        days = [path for path in logs.log_folder(folder, "PBS", named=bool(named)) if _DAY_FILE.fullmatch(path.name)]
        runs = skip_damaged(folder, read_accounting(logs.recent_lines(days, since, logged_at), None))
        return (run for run in runs if (run.end or 0) >= since)

    def _run(self, *argv: str) -> str:
        # The commands print local times, and only UTC has no hour that comes twice.
        return self.commands.run(argv, {"TZ": "UTC"})

    def _server(self) -> Fields:
        servers = text_entries(self._run("qstat", "-B", "-f"), _SERVER_HEADING)
        if not servers:
            raise SchedulerError("qstat -B -f named no server")
        server = servers[0][1]
        self.version = server.get("pbs_version")
        return server

    def _nodes(self, queues: Entries, server: Fields) -> list[Node]:
        try:
            # Without -v, PBS Pro sums each host itself, and prints `<various>` wherever its vnodes differ.
            output = self._run("pbsnodes", "-a" if _is_torque(server) else "-av")
        except CommandFailed as failure:
            if "no node list" not in failure.stderr.lower():
                raise
            return []
        nodes = readable("pbsnodes", read_nodes(text_entries(output, listings.NODE_HEADING)))
        assign_queues(nodes, [fields for _, fields in queues])
        return nodes

    def _queues(self, entries: Entries, server: Fields) -> list[Queue]:
        # The server's limits hold for a queue that sets none of its own.
        inherited = {name: value for name, value in server.items() if name.startswith("resources_")}
        queues = readable("qstat -Q", convert_each(entries, lambda fields: queue_from({**inherited, **fields})))
        for queue in queues:
            queue.default = queue.name == server.get("default_queue")
        if not _is_torque(server):
            add_preemption(queues, [fields for _, fields in entries], self._scheduler())
        return queues

    def _read_scheduler(self) -> Fields:
        """Give the scheduler's attributes, or none where the poller's user may not list them."""
        try:
            listed = text_entries(self._run("qmgr", "-c", "list sched"), _SCHEDULER_HEADING)
        except SchedulerError:
            return {}
        return listed[0][1] if len(listed) == 1 else {}

    def _jobs(self, server: Fields) -> list[Job]:
        if _is_torque(server):
            entries = listings.xml_entries(self._run("qstat", "-x", "-t"), "Job")
        else:
            entries = self._pro_entries()
        if not entries and server.get("query_other_jobs", "").lower() != "true" and _counts_running_jobs(server):
            raise SchedulerError(
                "the server hides its running jobs: make the poller's user an operator, or set query_other_jobs"
            )
        return readable("qstat", read_jobs(entries, UTC))

    def _pro_entries(self) -> Entries:
        try:
            output = self._run("qstat", "-f", "-t", "-F", "json")
        except CommandFailed:
            return self._checked_text_entries()  # Releases before 18 have no JSON.
        try:
            return listings.json_entries(output, "Jobs")
        except SchedulerError:
            return self._checked_text_entries()

    def _checked_text_entries(self) -> Entries:
        """Read the text listing, in which a line break in a user's value can imitate the start of another job."""
        entries = text_entries(self._run("qstat", "-f", "-t"), listings.JOB_HEADING)
        real = {_number(job_id) for job_id in self._run("qselect").split()}
        entries = [(line, fields) for line, fields in entries if _number(fields[NAME]) in real]
        repeated = [job_id for job_id, n in Counter(_short(fields[NAME]) for _, fields in entries).items() if n > 1]
        if len(repeated) > _MOST_RECHECKS:
            raise SchedulerError(f"qstat -f lists {len(repeated)} jobs twice, so some job's text imitates them")
        entries = [entry for entry in entries if _short(entry[1][NAME]) not in repeated]
        for job_id in repeated:
            # Asked for alone, the real job comes first.
            entries += text_entries(self._run("qstat", "-f", job_id), listings.JOB_HEADING)[:1]
        return entries


def _is_torque(server: Fields) -> bool:
    release = re.search(r"\d{1,9}", server.get("pbs_version", ""))
    return release is not None and int(release[0]) < _FIRST_PRO_RELEASE


def _short(job_id: str) -> str:
    return job_id.partition(".")[0]


def _number(job_id: str) -> str:
    return re.sub(r"\[\d*\]$", "[]", _short(job_id))


def _counts_running_jobs(server: Fields) -> bool:
    return bool(re.search(r"Running:[1-9]", server.get("state_count", "")))
