"""Writes and reads findings."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from nodetide_consumers.store.database import Database, Row, storable
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding

_COLUMNS = ("cluster", "id", "opened", "resolved", "rule", "severity", "job", "user_name", "summary", "message")
_SUBJECT_COLUMNS = ("cluster", "kind", "name", "id", "opened")
_REPLACING = "ON CONFLICT (cluster, id, opened) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in _COLUMNS[3:]
)
_decode = msgspec.json.Decoder(Finding).decode


def write_findings(db: Database, cluster: str, findings: Iterable[Finding]) -> None:
    findings = list(findings)
    db.lock(f"findings {cluster}")
    latest = _newer_than_stored(db, cluster, findings)
    db.insert("findings", _COLUMNS, [(cluster, *key, *_row(f)) for key, f in latest.items()], _REPLACING)
    # From every revision, so that a node which has since recovered still has the finding in its history.
    subjects = {(cluster, kind, storable(name), *_key(f)) for f in findings for kind, name in _subjects(f)}
    db.insert("finding_subjects", _SUBJECT_COLUMNS, list(subjects), "ON CONFLICT DO NOTHING")
    # A detector that took over may have opened the same finding at a slightly different time.
    for (finding_id, _), finding in latest.items():
        if finding.resolved is not None:
            sql = "UPDATE findings SET resolved = ? WHERE cluster = ? AND id = ? AND opened < ? AND resolved IS NULL"
            db.execute(sql, (finding.resolved, cluster, finding_id, finding.resolved))


def _key(finding: Finding) -> tuple[str, int]:
    return storable(finding.id), finding.opened


def _newer_than_stored(db: Database, cluster: str, findings: list[Finding]) -> dict[tuple[str, int], Finding]:
    """Return each finding's newest message, unless the table has a newer one, as when a topic is read again."""
    latest: dict[tuple[str, int], Finding] = {}
    for finding in findings:
        if not finding.is_older_than(latest.get(_key(finding), finding)):
            latest[_key(finding)] = finding
    wanted, listed = db.one_of({finding_id for finding_id, _ in latest})
    sql = f"SELECT id, opened, message, resolved FROM findings WHERE cluster = ? AND id {wanted}"
    for finding_id, opened, message, resolved in db.query(sql, (cluster, listed)) if latest else ():
        new = latest.get((finding_id, opened))
        if new is not None and new.is_older_than(replace(_decode(message), resolved=resolved)):
            del latest[finding_id, opened]
    return latest


def _row(finding: Finding) -> Row:
    texts = finding.rule, finding.severity, finding.job, finding.user, finding.summary
    return finding.resolved, *[text and storable(text) for text in texts], encode(finding).decode()


def _subjects(finding: Finding) -> list[tuple[str, str]]:
    jobs = [*finding.jobs, finding.job] if finding.job else finding.jobs
    return [("job", job) for job in jobs] + [("node", node) for node in finding.nodes]


def read_findings(
    db: Database,
    cluster: str,
    subjects: dict[str, Collection[str]],
    finding_id: str | None,
    user: str | None,
    since: int | None,
    until: int | None,
    open_only: bool,
    limit: int | None,
) -> list[Finding]:
    conditions = ["cluster = ?"]
    parameters: list[Any] = [cluster]
    for kind, names in subjects.items():
        wanted, listed = db.one_of([storable(name) for name in names])
        about = f"SELECT id, opened FROM finding_subjects WHERE cluster = ? AND kind = ? AND name {wanted}"
        conditions.append(f"(id, opened) IN ({about})")
        parameters += [cluster, kind, listed]
    optional = {
        "id = ?": finding_id and storable(finding_id),
        "user_name = ?": user and storable(user),
        "(resolved IS NULL OR resolved >= ?)": since,
        "opened <= ?": until,
    }
    for condition, value in optional.items():
        if value is not None:
            conditions.append(condition)
            parameters.append(value)
    if open_only:
        conditions.append("resolved IS NULL")
    sql = f"SELECT message, resolved FROM findings WHERE {' AND '.join(conditions)} ORDER BY opened DESC, id"
    rows = db.query(sql if limit is None else f"{sql} LIMIT {max(0, int(limit))}", parameters)
    return [replace(_decode(message), resolved=resolved) for message, resolved in rows]
