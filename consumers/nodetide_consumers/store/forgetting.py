"""The people whom a store has forgotten, and records as they are stored without them.

A store keeps only a hash of each such name, by which it knows the person again when old messages or files are replayed.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from nodetide_consumers.store.database import Database, Row
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot

COLUMNS = ("cluster", "digest", "alias", "until")
REPLACING = "ON CONFLICT (cluster, digest) DO UPDATE SET alias = excluded.alias, until = excluded.until"
PERSONAL = ("uid", "gid", "name", "work_dir", "output_file", "mail_user", "admin_comment")
"""The fields of a job, and columns of `runs`, that are emptied beside its steps."""

_ALIAS = re.compile(r"forgotten-[0-9a-f]{8}")
_WORD = re.compile(r"[\w.@-]*\w")


def is_alias(name: str) -> bool:
    return bool(_ALIAS.fullmatch(name))


@lru_cache(maxsize=65_536)
def _digest(cluster: str, name: str) -> str:
    return hashlib.sha256(f"{cluster}/{name}".encode(errors="replace")).hexdigest()


class Forgotten:
    """What began before a person was forgotten is anonymous. A later job under the same name may be someone else's."""

    def __init__(self, cluster: str, rows: Iterable[Row]) -> None:
        """`rows` have the last three of COLUMNS."""
        self._cluster = cluster
        self._known = {digest: (alias, until) for digest, alias, until in rows}

    @classmethod
    def read(cls, db: Database, cluster: str, table: str = "forgotten_users") -> "Forgotten":
        return cls(cluster, db.query(f"SELECT digest, alias, until FROM {table} WHERE cluster = ?", (cluster,)))

    def __bool__(self) -> bool:
        return bool(self._known)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Forgotten) and self._known == other._known

    def add(self, names: Sequence[str]) -> tuple[str, list[Row]]:
        """Forget a person's name and user ids from now. Return their alias, and the rows that record it."""
        alias, until = self.alias(names[0], 0) or f"forgotten-{secrets.token_hex(4)}", now_ms()
        rows = [(self._cluster, _digest(self._cluster, name), alias, until) for name in dict.fromkeys(names)]
        self._known |= {digest: (alias, until) for _, digest, _, _ in rows}
        return alias, rows

    def alias(self, name: str | int | None, began: int) -> str | None:
        alias, until = self.entry(name) or (None, 0)
        return alias if began <= until else None

    def entry(self, name: str | int | None) -> tuple[str, int] | None:
        """Return the alias of a name or user id, and when it was forgotten."""
        return None if name is None else self._known.get(_digest(self._cluster, str(name)))

    def job(self, job: Job) -> Job:
        began = job.submit or job.start or 0
        if alias := self.alias(job.cancelled_by, began):
            job = replace(job, cancelled_by=alias)
        if alias := self.alias(job.user or job.uid, began):
            account = alias if job.account and job.account == job.user else job.account
            job = replace(job, user=alias, account=account, steps=[], **dict.fromkeys(PERSONAL))
        return job

    def runs(self, runs: Iterable[FinishedRun]) -> list[FinishedRun]:
        return [replace(run, job=self.job(run.job)) for run in runs] if self else list(runs)

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        return replace(snapshot, jobs=[*map(self.job, snapshot.jobs)]) if self else snapshot

    def sample(self, sample: Sample) -> Sample:
        return replace(sample, jobs=[*map(self._measured, sample.jobs)]) if sample.jobs else sample

    def _measured(self, job: JobSample) -> JobSample:
        alias = self.alias(job.user or job.uid, job.since)
        return replace(job, user=alias, uid=None, name=None, inside=None) if alias else job

    def is_named_in(self, finding: Finding) -> bool:
        """Of the findings about a node, only that about stray processes names users, and it may name several."""
        named = _WORD.findall(finding.summary) if finding.rule == "node_stray_processes" else []
        return any(self.alias(name, finding.opened) for name in (finding.user, *filter(_is_a_name, named)))


def _is_a_name(word: str) -> bool:
    return not word.isdecimal()
