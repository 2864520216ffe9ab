"""One cluster's part of an archive: where its files are, and reading them."""

import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from datetime import date, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from confluent_kafka import murmur2

from nodetide_consumers.archive.folders import OWN, File, Folder, LocalFolder
from nodetide_consumers.archive.tables import TIME, ArchiveTable, Arrow
from nodetide_consumers.store import StoreUnavailable
from nodetide_consumers.store.database import DAY_MS, TIME_COLUMNS
from nodetide_runtime.secrets import redact
from nodetide_schemas.errors import NodetideError

VERSION = 1
SHARDS = 12
"""A day's files are divided by node as the samples topic is by default, so that sinks seldom want the same name."""

_IDENTITY = f"{OWN}/archive.json"
_FILE_NAME = re.compile(r"(\d\d)-(\d{6,})\.parquet")
_DAY_NAME = re.compile(r"day=(\d{4}-\d\d-\d\d)")
_EPOCH = date(1970, 1, 1)
_LAST_DAY = (date.max - _EPOCH).days


class _Identity(msgspec.Struct):
    version: int
    id: str


class Footer(NamedTuple):
    rows: int
    spans: dict[str, tuple[int, int]]
    """The first and last value of each column of times."""

    def overlaps(self, column: str, first: int, last: int) -> bool:
        span = self.spans.get(column)
        return span is None or (span[0] <= last and first <= span[1])


@lru_cache(maxsize=200_000)
def shard_of(node: str) -> int:
    return int(murmur2(node.encode(), SHARDS))


def date_of(day: int) -> date:
    """Days are counted in UTC from 1970."""
    return _EPOCH + timedelta(min(max(day, 0), _LAST_DAY))


def next_name(folder: str, shard: int, files: Collection[File]) -> str:
    """Every writer that has seen the same files picks the same name, so one that has missed a file fails."""
    numbers = (int(file.base_name[3:].removesuffix(".parquet")) for file in files if file.name.startswith(folder))
    return f"{folder}/{shard:02d}-{max(numbers, default=0) + 1:06d}.parquet"


def between(column: str, first: int, last: int) -> Any:
    return (pc.field(column) >= pa.scalar(first, TIME)) & (pc.field(column) <= pa.scalar(last, TIME))


def _folder_at(url: str) -> Folder:
    scheme, _, place = url.partition("://")
    if scheme.lower() == "parquet" and place.startswith("/") and place.strip("/"):
        return LocalFolder(url, f"/{place.strip('/')}")
    if scheme.lower() == "parquet+s3" and re.fullmatch(r"[\w.-]+(/[^?]*)?", place):
        try:
            from nodetide_consumers.archive.bucket import Bucket
        except ImportError:
            raise NodetideError("an archive in S3 needs boto3: pip install 'nodetide[s3]'") from None
        return Bucket(url, place.rstrip("/"))
    raise NodetideError(f"{redact(url)} is not an archive's URL: write parquet:///DIR or parquet+s3://BUCKET/PREFIX")


class Archive:
    """Any method may raise StoreUnavailable."""

    def __init__(self, url: str, cluster: str) -> None:
        self.cluster, self.folder = cluster, _folder_at(url)
        self.footer = lru_cache(maxsize=20_000)(self._read_footer)

    def identity(self) -> str | None:
        """Return what tells this archive from every other, or None if there is none yet. Refuse a newer one."""
        if (content := self.folder.read(_IDENTITY)) is None:
            return None
        try:
            identity = msgspec.json.decode(content, type=_Identity)
        except msgspec.DecodeError as error:
            raise NodetideError(f"{self.folder.url}/{_IDENTITY} is damaged: {error}") from None
        if identity.version > VERSION:
            versions = f"version {identity.version}, and this release knows {VERSION}"
            raise NodetideError(f"the archive {self.folder.url} has {versions}: upgrade nodetide")
        return identity.id

    def create(self) -> str:
        """Make the archive unless it exists, and return its identity."""
        self.identity()  # so that a newer one is left untouched
        self.folder.prepare()
        while (identity := self.identity()) is None:
            self.folder.create(_IDENTITY, msgspec.json.encode(_Identity(VERSION, secrets.token_hex(6))))
        return identity

    def require(self) -> None:
        if self.identity() is None:
            raise StoreUnavailable(f"there is no archive at {self.folder.url} yet: run `nodetide sink` on it first")

    @cached_property
    def notes(self) -> str:
        """The folder of what sinks note about this cluster."""
        return f"{OWN}/{self.cluster}.notes"

    def table_folder(self, table: ArchiveTable) -> str:
        return f"{table.name}/cluster={self.cluster}"

    def day_folder(self, table: ArchiveTable, day: int) -> str:
        return f"{self.table_folder(table)}/day={date_of(day)}"

    def days(self, table: ArchiveTable, since: int = 0, until: int = _LAST_DAY * DAY_MS) -> list[int]:
        """Return the days that have a folder, and a part in a period."""
        names = (_DAY_NAME.fullmatch(entry.base_name) for entry in self.folder.entries(self.table_folder(table)))
        days = ((date.fromisoformat(name[1]) - _EPOCH).days for name in names if name)
        return [day for day in days if since < (day + 1) * DAY_MS and day * DAY_MS < until]

    def files(self, folder: str, shards: Collection[int] = range(SHARDS)) -> list[File]:
        named = ((file, _FILE_NAME.fullmatch(file.base_name)) for file in self.folder.entries(folder))
        return [file for file, name in named if name and int(name[1]) in shards]

    def all_files(self, table: ArchiveTable) -> Iterator[File]:
        for folder in self.folder.entries(self.table_folder(table)):
            if "=" in folder.base_name:
                yield from self.files(folder.name)

    def read(self, table: ArchiveTable, files: Sequence[File], columns: Sequence[str], condition: Any) -> Arrow:
        with self.folder.reaching():
            return self._dataset(table, files).to_table(columns=list(columns), filter=condition)

    def scan(self, table: ArchiveTable, file: File, columns: Sequence[str], condition: Any) -> Iterator[Any]:
        """Yield a file's rows in batches."""
        with self.folder.reaching():
            dataset = self._dataset(table, [file])
            yield from dataset.to_batches(columns=list(columns), filter=condition, batch_readahead=1)

    def _dataset(self, table: ArchiveTable, files: Sequence[File]) -> Any:
        paths = [self.folder.path(file.name) for file in files]
        return ds.FileSystemDataset.from_paths(paths, table.schema, ds.ParquetFileFormat(), self.folder.filesystem)

    def _read_footer(self, file: File) -> Footer:
        with self.folder.reaching():
            try:
                metadata = pq.read_metadata(self.folder.path(file.name), filesystem=self.folder.filesystem)
            except pa.ArrowInvalid as error:
                raise OSError(f"{file.name} is damaged, so restore it or move it away: {error}") from None
        spans = {}
        for index, name in enumerate(metadata.schema.names):
            if name in TIME_COLUMNS:
                groups = [metadata.row_group(n).column(index).statistics for n in range(metadata.num_row_groups)]
                if groups and all(each and each.has_min_max for each in groups):
                    spans[name] = min(each.min_raw for each in groups), max(each.max_raw for each in groups)
        return Footer(metadata.num_rows, spans)
