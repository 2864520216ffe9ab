"""Writes the store's raw rows as Parquet."""

import contextlib
import itertools
import os
from collections.abc import Mapping
from typing import Any

from nodetide_consumers.model.job_runs import of_latest_job
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import storable
from nodetide_schemas.errors import NodetideError

TABLES = ("job_samples", "node_samples", "gpu_samples")
_TIMES = ("ts", "taken", "since")
_ROWS_A_GROUP = 50_000
_BOOKKEEPING = ("batch",)


def import_pyarrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise NodetideError("Parquet needs pyarrow: install nodetide with its `parquet` extra") from None
    return pyarrow


def _sampled_spans(store: Store, typed: str) -> dict[str, tuple[int, int]]:
    """Return, for the job or each task that an id means, when its first and last samples were taken."""
    if not (runs := of_latest_job(store.job_runs(typed))):
        raise NodetideError(f"the store knows no job {typed!r} in cluster {store.cluster}")
    spans: dict[str, tuple[int, int]] = {}
    for run in runs:
        if run.usage:
            first, last = spans.get(run.id, (run.usage.first_taken, run.usage.last_taken))
            spans[run.id] = min(first, run.usage.first_taken), max(last, run.usage.last_taken)
    return spans


def export_samples(store: Store, table: str, path: str, since: int, until: int, filters: Mapping[str, str]) -> int:
    """Write the rows taken in a period, of the `job` and `node` in `filters`, in bounded memory. Return how many."""
    arrow = import_pyarrow()
    types = {"text": arrow.string(), "double precision": arrow.float64(), "boolean": arrow.bool_()}
    columns = {name: kind for name, kind in store.columns(table).items() if name not in _BOOKKEEPING}
    for name in filters.keys() - columns.keys():
        raise NodetideError(f"{table} has no column {name} to choose rows by")
    schema = arrow.schema(
        (name, arrow.timestamp("ms", "UTC") if name in _TIMES else types.get(kind, arrow.int64()))
        for name, kind in columns.items()
    )
    sql = f"SELECT {', '.join(columns)} FROM {table} WHERE cluster = ? AND taken >= ? AND taken < ?"
    node = [storable(filters["node"])] if "node" in filters else []
    sql += " AND node = ?" * len(node)
    choices: list[tuple[Any, ...]] = [(since, until, *node)]
    if "job" in filters:
        sql += " AND job = ?"
        spans = _sampled_spans(store, filters["job"])
        choices = [(max(since, first), min(until, last + 1), *node, job_id) for job_id, (first, last) in spans.items()]
    count = 0
    draft = f"{path}.partial"  # a failure must not leave half a file, nor destroy an earlier one
    try:
        with open(draft, "wb") as file, arrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            found = (row for choice in choices for some in store.stream(sql, (store.cluster, *choice)) for row in some)
            while rows := list(itertools.islice(found, _ROWS_A_GROUP)):
                writer.write_table(arrow.table(list(zip(*rows, strict=True)), schema=schema))
                count += len(rows)
        os.replace(draft, path)
    except OSError as error:
        raise NodetideError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
    return count
