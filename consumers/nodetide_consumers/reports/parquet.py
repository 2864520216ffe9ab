"""Writes the store's raw rows as Parquet."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from nodetide_consumers.store import Store
from nodetide_consumers.store.database import storable
from nodetide_schemas.errors import NodetideError

TABLES = ("job_samples", "node_samples", "gpu_samples")
_TIMES = ("ts", "taken", "since")
_BOOKKEEPING = ("batch",)


def import_pyarrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise NodetideError("Parquet needs pyarrow: install nodetide with its `parquet` extra") from None
    return pyarrow


def export_samples(store: Store, table: str, path: str, since: int, until: int, filters: Mapping[str, str]) -> int:
    """Write the rows taken in a period whose columns equal `filters`, in bounded memory. Return how many."""
    arrow = import_pyarrow()
    types = {"text": arrow.string(), "double precision": arrow.float64(), "boolean": arrow.bool_()}
    columns = {name: kind for name, kind in store.columns(table).items() if name not in _BOOKKEEPING}
    for name in filters.keys() - columns.keys():
        raise NodetideError(f"{table} has no column {name} to choose rows by")
    schema = arrow.schema(
        (name, arrow.timestamp("ms", "UTC") if name in _TIMES else types.get(kind, arrow.int64()))
        for name, kind in columns.items()
    )
    conditions = "".join(f" AND {name} = ?" for name in filters)
    sql = f"SELECT {', '.join(columns)} FROM {table} WHERE cluster = ? AND taken >= ? AND taken < ?{conditions}"
    count = 0
    draft = f"{path}.partial"  # a failure must not leave half a file, nor destroy an earlier one
    try:
        with open(draft, "wb") as file, arrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            for rows in store.stream(sql, (store.cluster, since, until, *map(storable, filters.values()))):
                writer.write_table(arrow.table(list(zip(*rows, strict=True)), schema=schema))
                count += len(rows)
        os.replace(draft, path)
    except OSError as error:
        raise NodetideError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
    return count
