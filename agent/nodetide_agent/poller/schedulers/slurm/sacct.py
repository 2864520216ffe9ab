"""Finished runs from sacct."""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from nodetide_agent.poller.schedulers.commands import CommandFailed, Commands
from nodetide_agent.poller.schedulers.common.records import convert_each, skip_damaged
from nodetide_agent.poller.schedulers.errors import NoAccounting, SchedulerError, UnreadableOutput
from nodetide_agent.poller.schedulers.slurm.delimited import environment, new_mark, split_stream
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.privacy import Hidden, Privacy, user_name
from nodetide_agent.poller.schedulers.slurm.sacct_rows import RunCollector
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Job

COLUMNS = (
    *("JobIDRaw", "JobID", "User", "UID", "GID", "Account", "Partition", "QOS", "State", "ExitCode", "Submit"),
    *("Eligible", "Start", "End", "ElapsedRaw", "Suspended", "TimelimitRaw", "ReqTRES", "AllocTRES", "NodeList"),
    *("TotalCPU", "MaxRSS", "NTasks", "TRESUsageInTot", "AdminComment", "WorkDir", "JobName"),
)
NEWER_COLUMNS = ("FailedNode", "Restarts", "StdOut")
# Naming the states selects by end time. Without them, sacct leaves out jobs that never became eligible.
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_DISABLED = ("accounting storage is disabled", "not running a supported accounting_storage plugin")
# The controller tells slurmdbd of a job's start within a few seconds.
_RECORDED_AFTER_MS = 15_000
_KNOWN_JOBS = 20


class Sacct:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._privacy = Privacy(self._run)
        self._columns: list[str] | None = None
        self._others_jobs: list[str] = []

    def note(self, listed: Iterable[Job]) -> None:
        """Remember a few of other users' jobs that accounting must have by now. Any thread may call this."""
        recorded_by, own = now_ms() - _RECORDED_AFTER_MS, user_name(os.geteuid())
        started = ((job.start, job.id) for job in listed if job.start and job.start < recorded_by and job.user != own)
        self._others_jobs = [job_id for _, job_id in heapq.nsmallest(_KNOWN_JOBS, started)] or self._others_jobs

    def finished_runs(self, since_s: int, until_s: int) -> list[Job]:
        try:
            runs = self._read(since_s, until_s)
            # Afterwards, so that a change while sacct ran cannot slip through.
            self._check_privacy(runs)
        except CommandFailed as error:
            self._columns = None  # Slurm may have been upgraded
            if any(words in error.stderr for words in _DISABLED):
                raise NoAccounting("Slurm's accounting storage is disabled") from None
            raise
        return runs

    def _run(self, argv: Sequence[str]) -> str:
        return self._commands.run(argv, environment())

    def _check_privacy(self, runs: Sequence[Job]) -> None:
        if os.geteuid() == 0:
            return
        self._privacy.read_config(self._run(["sacctmgr", "show", "config"]))
        if self._privacy.level_matters:
            self._privacy.read_level()
        self._privacy.require("jobs")
        # In 26.05, sacctmgr shows slurm.conf's PrivateData in place of slurmdbd's. So where no other user's run has
        # ended, only asking for jobs that are known to exist tells a quiet cluster from a hidden one.
        own = user_name(os.geteuid())
        if (known := self._others_jobs) and all(run.user == own for run in runs):
            argv = ["sacct", "--allusers", "--local", "-nX", "--format=JobIDRaw", f"--jobs={','.join(known)}"]
            if not self._run(argv).strip():
                raise Hidden("jobs", own)

    def _read(self, since_s: int, until_s: int) -> list[Job]:
        if self._columns is None:
            offered = self._run(["sacct", "--helpformat"]).split()
            self._columns = [*COLUMNS, *(column for column in NEWER_COLUMNS if column in offered)]
        mark = new_mark()
        argv = [
            *("sacct", "--allusers", "--local", "--duplicates", "--parsable", "--noconvert", f"--delimiter={mark}"),
            *(f"--state={_ENDED_STATES}", f"--starttime={_utc(since_s)}", f"--endtime={_utc(until_s)}"),
            f"--format={','.join(self._columns)}",
        ]
        warnings = bytearray()
        collector = RunCollector(user_name=user_name)
        rows = _rows(self._commands.stream(argv, environment(), warnings=warnings), mark, self._columns)
        for _ in skip_damaged("sacct", convert_each(enumerate(rows, 2), collector.add)):
            pass  # a run is whole only once its steps have been read
        # It can lose slurmdbd part of the way through, and still end with status 0.
        if b"error:" in warnings and (b"slurmdbd" in warnings or b"persist" in warnings):
            raise SchedulerError(f"sacct: {' '.join(warnings.decode(errors='replace').split())[:500]}")
        return [job for _, job in collector.finish() if job.end]


def _utc(seconds: int) -> str:
    # To sacct, the very first second means that no time was given.
    return datetime.fromtimestamp(max(seconds, 86_400), UTC).strftime("%Y-%m-%dT%H:%M:%S")


def _rows(chunks: Iterable[bytes], mark: str, columns: Sequence[str]) -> Iterator[SlurmFields]:
    """Every value ends with the mark, so counting them finds the rows whatever line breaks they hold."""
    names = [column.lower() for column in columns]
    cells: list[str] = []
    rows = 0
    for cell in split_stream(chunks, mark.encode()):
        cells.append(cell)
        if len(cells) == len(names):
            cells[0] = cells[0].rpartition("\n")[2]
            if rows:
                yield SlurmFields(zip(names, cells, strict=True))
            rows += 1
            cells = []
    if not rows or len(cells) != 1 or cells[0].strip():
        raise UnreadableOutput("sacct did not print the columns that were asked for")
