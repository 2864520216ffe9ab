"""The archive's four tables: their columns, and how they are encoded. They have every column of their SQL namesakes."""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nodetide_consumers.archive.rows import GPU_COLUMNS, JOB_COLUMNS, NODE_COLUMNS
from nodetide_consumers.store import run_rows
from nodetide_consumers.store.database import TIME_COLUMNS, Row

Arrow = Any
"""A `pyarrow.Table`."""

TIME = pa.timestamp("ms", "UTC")
_TEXTS = {
    "cluster", "node", "epoch", "job", "kind", "user_name", "name", "inside", "gpu_uses", "agent_version", "sources",
    "strays", "extra", "uuid", "parent", "model", "throttled", "health", "pci", "source", "scheduler", "inherited",
    "display_id", "queue", *run_rows.TEXTS, *run_rows.JSON,
}  # fmt: skip
_FLAGS = {"prior_boot", "gpus_unread", "delivery_in_memory"}
_FRACTIONS = {
    "age", "uptime", "util", "gpu_util", "cpus_used", "gpus_used", "load1", "load5", "load15", "cpu_busy", "cpu_user",
    "cpu_system", "cpu_iowait", "cpu_steal", "priority", "cpu_time_limit",
}  # fmt: skip
_UNITS_WITH_FRACTIONS = ("_s", "_w", "_j", "_c", "_rate", "_active", "_activity")
# These seldom repeat a value, or move up and down by whole pages, so zstd does best with them as they are.
_PLAIN = re.compile(r"cpu_s|uptime|energy_j|inside|\w+_rate|mem|mem_(shared|cache|kernel_peak|available|free)")
# The cluster is in a file's path, and a batch means something only to SQL.
_LEFT_OUT = ("cluster", "batch")


def _type_of(column: str) -> Any:
    if column in TIME_COLUMNS:
        return TIME
    if column in _TEXTS or column.startswith("uname_"):
        return pa.string()
    if column in _FLAGS:
        return pa.bool_()
    if column in _FRACTIONS or column.endswith(_UNITS_WITH_FRACTIONS) or column.startswith(("pressure_", "time_")):
        return pa.float64()
    return pa.int64()


def _schema(columns: Sequence[str], **exceptions: Any) -> Any:
    return pa.schema((name, exceptions.get(name) or _type_of(name)) for name in columns if name not in _LEFT_OUT)


class ArchiveTable(NamedTuple):
    name: str
    columns: Sequence[str]
    """Those of a row as it is built, which are more than a file has."""
    schema: Any
    keys: tuple[str, ...]
    order: tuple[str, ...]
    """Sorting puts one series' values side by side, where they compress, and lets a reader skip the other series."""
    group_rows: int

    def of_rows(self, rows: Sequence[Row]) -> Arrow:
        kinds = dict(zip(self.schema.names, self.schema.types, strict=True))
        whole = pa.array(rows, pa.struct((name, kinds.get(name) or _type_of(name)) for name in self.columns))
        return pa.table([whole.field(name) for name in kinds], schema=self.schema)

    def encode(self, rows: Arrow) -> bytes:
        # Spark reads differences with its default settings, but not Parquet's encoding for floats, BYTE_STREAM_SPLIT.
        encoded = [field for field in self.schema if not _PLAIN.fullmatch(field.name)]
        whole_numbers = [field.name for field in encoded if field.type in (TIME, pa.int64())]
        file = io.BytesIO()
        pq.write_table(
            rows.sort_by([(name, "ascending") for name in self.order]),
            file,
            row_group_size=self.group_rows,
            compression="zstd",
            compression_level=3,
            use_dictionary=[field.name for field in encoded if field.name not in whole_numbers],
            column_encoding=dict.fromkeys(whole_numbers, "DELTA_BINARY_PACKED"),
            write_statistics=sorted({*self.keys, *self.order, *TIME_COLUMNS, "user_name"} & {*self.schema.names}),
            write_page_checksum=True,
            store_schema=False,
        )
        return file.getvalue()

    def decode(self, content: bytes) -> Arrow:
        """A column that a file lacks is unknown."""
        return pq.read_table(pa.BufferReader(content), schema=self.schema)


def plain_rows(rows: Arrow) -> list[Row]:
    """Return rows as SQL gives them, with times in Unix milliseconds."""
    columns = (column.cast(pa.int64()) if column.type == TIME else column for column in rows.columns)
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


_SAMPLE = ("node", "epoch", "seq")
NODES = ArchiveTable("node_samples", NODE_COLUMNS, _schema(NODE_COLUMNS), _SAMPLE, ("node", "taken"), 16_384)
JOBS = ArchiveTable(
    "job_samples",
    JOB_COLUMNS,
    _schema(JOB_COLUMNS, cpus=pa.float64()),
    (*_SAMPLE, "job", "since"),
    ("job", "node", "taken"),
    32_768,
)
GPUS = ArchiveTable(
    "gpu_samples", GPU_COLUMNS, _schema(GPU_COLUMNS), (*_SAMPLE, "uuid"), ("node", "uuid", "taken"), 32_768
)
RUNS = ArchiveTable("runs", run_rows.COLUMNS, _schema(run_rows.COLUMNS), run_rows.KEYS[1:], ("job",), 32_768)

# They are written in this order, so a reader who finds a node's row finds the rest of its sample too.
SAMPLE_TABLES = {table.name: table for table in (JOBS, GPUS, NODES)}
