"""Keeps one summary of all the looks inside each life of a job, and reads those of a run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing

from msgspec import json

from nodetide_consumers.model.inside_summary import summarise
from nodetide_consumers.model.lives import Life
from nodetide_consumers.store.aggregates import PENDING
from nodetide_consumers.store.database import Database, Row
from nodetide_schemas.codec import encode
from nodetide_schemas.inside import Inside, InsideSummary

_LifeKey = tuple[str, str, int]
"""A job, a node and `since`."""

_COLUMNS = ("cluster", "job", "node", "since", "summary")
_REPLACING = "ON CONFLICT (cluster, job, node, since) DO UPDATE SET summary = excluded.summary"
_LOOKS = "SELECT job, node, since, taken, inside FROM job_samples WHERE inside IS NOT NULL"
_LOOKS_AT_ONCE = 5000
decode_look = json.Decoder(Inside).decode
_decode_summary = json.Decoder(InsideSummary).decode


def roll_up_looks(db: Database, cluster: str, batches: str) -> None:
    with closing(db.stream(f"{_LOOKS} AND {batches} ORDER BY job {db.bytewise}", (), _LOOKS_AT_ONCE)) as pages:
        for page in pages:
            looks = _by_life(page)
            stored = _stored(db, cluster, {job for job, _, _ in looks})
            rows = [(cluster, *life, encode(summarise(looks[life], stored.get(life, ()))).decode()) for life in looks]
            db.insert("job_insides", _COLUMNS, rows, _REPLACING)


def read_insides(db: Database, cluster: str, lives: Sequence[Life]) -> dict[str, InsideSummary]:
    """Return, by node, the summary of these lives of one job. It includes the looks that are not yet rolled up."""
    if not lives or "inside" in db.lacking_columns.get("job_samples", ()):
        return {}
    job = lives[0].job
    stored = _stored(db, cluster, [job])
    (oldest,) = db.query("SELECT MIN(first_taken) FROM pending_batches WHERE cluster = ?", (cluster,))[0]
    sql = f"{_LOOKS} AND cluster = ? AND job = ? AND taken >= ? AND {PENDING}"
    pending = _by_life(db.query(sql, (cluster, job, oldest)) if oldest is not None else ())
    by_node: dict[str, InsideSummary] = {}
    for life in lives:
        key = life.job, life.node, life.since
        if key in stored or key in pending:
            earlier = [*stored.get(key, ()), *([by_node[life.node]] if life.node in by_node else [])]
            by_node[life.node] = summarise(pending.get(key, ()), earlier)
    return by_node


def _by_life(rows: Iterable[Row]) -> dict[_LifeKey, list[tuple[int, Inside]]]:
    looks = defaultdict(list)
    for job, node, since, taken, inside in rows:
        looks[job, node, since].append((taken, decode_look(inside)))
    return dict(looks)


def _stored(db: Database, cluster: str, jobs: Collection[str]) -> dict[_LifeKey, list[InsideSummary]]:
    wanted, ids = db.one_of(jobs)
    sql = f"SELECT job, node, since, summary FROM job_insides WHERE cluster = ? AND job {wanted}"
    return {(job, node, since): [_decode_summary(text)] for job, node, since, text in db.query(sql, (cluster, ids))}
