"""Writes a stored table as one Parquet file."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nodetide_consumers.archive.opening import open_archive
from nodetide_consumers.model.job_runs import of_latest_job
from nodetide_consumers.store import Store
from nodetide_consumers.store.aggregates import ROLLUP_MS
from nodetide_consumers.store.database import RAW_TABLES, ROLLUP_TABLES, TIME_COLUMNS, Row, storable
from nodetide_schemas.errors import NodetideError

TABLES = ("job_samples", "node_samples", "gpu_samples", "runs", *ROLLUP_TABLES)
_ROWS_A_GROUP = 50_000
_BOOKKEEPING = ("batch", "inherited")
# In the key of `runs`, 0 stands for a time that is unknown.
_SELECTED = {name: f"NULLIF({name}, 0)" for name in ("submitted", "started")}


class _Choice(NamedTuple):
    since: int
    until: int
    equal: Mapping[str, str]
    """The value that each of some columns must have."""


def import_pyarrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise NodetideError("Parquet needs pyarrow: install nodetide with its `parquet` extra") from None
    return pyarrow


def export_table(
    store: Store, archive: str | None, table: str, path: str, choice: tuple[int, int, dict[str, str]]
) -> int:
    """Write the rows of a period, and of a `job` and `node` if given, in bounded memory. Return how many."""
    arrow = import_pyarrow()
    types = {"text": arrow.string(), "double precision": arrow.float64(), "boolean": arrow.bool_()}
    columns = {name: kind for name, kind in store.columns(table).items() if name not in _BOOKKEEPING}
    for name in choice[2].keys() - columns.keys() - ({"node"} if table == "runs" else set()):
        raise NodetideError(f"{table} has no column {name} to choose rows by")
    schema = arrow.schema(
        (name, arrow.timestamp("ms", "UTC") if name in TIME_COLUMNS else types.get(kind, arrow.int64()))
        for name, kind in columns.items()
    )
    choices = _by_job(store, table, _Choice(*choice))
    kept_since = store.raw_since() if archive and table in RAW_TABLES else 0

    def groups() -> Iterator[Any]:
        if archive and (expired := [each for each in choices if each.since < kept_since]):
            yield from _archived(archive, store.cluster, table, schema, expired, kept_since)
        kept = (each._replace(since=max(each.since, kept_since)) for each in choices)
        found = (row for each in kept for row in _stored(store, table, list(columns), each))
        while rows := list(itertools.islice(found, _ROWS_A_GROUP)):
            yield arrow.table(list(zip(*rows, strict=True)), schema=schema)

    return _write(path, schema, groups())


def _by_job(store: Store, table: str, choice: _Choice) -> list[_Choice]:
    """Return a choice for the job, or for each task, that an id means. Ids are reused, so each has its own times."""
    if "job" not in choice.equal:
        return [choice]
    if not (runs := of_latest_job(store.job_runs(choice.equal["job"]))):
        raise NodetideError(f"the store knows no job {choice.equal['job']!r} in cluster {store.cluster}")
    spans: dict[str, list[int]] = {}
    for run in runs:
        if table == "runs" and run.job:
            spans.setdefault(run.id, []).append(run.job.end or run.job.start or run.job.submit or 0)
        elif table != "runs" and run.usage:
            first = run.usage.first_taken if table in RAW_TABLES else run.usage.first_taken // ROLLUP_MS * ROLLUP_MS
            spans.setdefault(run.id, []).extend((first, run.usage.last_taken))
    return [
        _Choice(max(choice.since, min(times)), min(choice.until, max(times) + 1), {**choice.equal, "job": job})
        for job, times in spans.items()
    ]


def _stored(store: Store, table: str, columns: list[str], choice: _Choice) -> Iterator[Row]:
    time = "COALESCE(ended, NULLIF(started, 0), submitted)" if table == "runs" else "taken"
    tests = {"cluster = ?": store.cluster, f"{time} >= ?": choice.since, f"{time} < ?": choice.until}
    with store.reading() as db:
        for name, value in choice.equal.items():
            test, parameter = db.ran_on(storable(value)) if name not in columns else (f"{name} = ?", storable(value))
            tests[test] = parameter
        selected = ", ".join(_SELECTED.get(name, name) for name in columns)
        sql = f"SELECT {selected} FROM {table} WHERE {' AND '.join(tests)}"
        for rows in db.stream(sql, tuple(tests.values()), _ROWS_A_GROUP):
            yield from rows


def _archived(url: str, cluster: str, table: str, schema: Any, choices: list[_Choice], before: int) -> Iterator[Any]:
    archive = open_archive(url, cluster)
    archive.require()
    from nodetide_consumers.archive.reading import batches

    for since, until, equal in choices:
        wanted = {name: [storable(value)] for name, value in equal.items()}
        for batch in batches(archive, table, schema.names, since, min(until, before), wanted):
            yield batch.cast(schema)


def _write(path: str, schema: Any, groups: Iterator[Any]) -> int:
    count = 0
    draft = f"{path}.partial"  # a failure must not leave half a file, nor destroy an earlier one
    try:
        with (
            open(draft, "wb") as file,
            import_pyarrow().parquet.ParquetWriter(file, schema, compression="zstd") as writer,
        ):
            for group in groups:
                writer.write(group)
                count += group.num_rows
        os.replace(draft, path)
    except OSError as error:
        raise NodetideError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
    return count
