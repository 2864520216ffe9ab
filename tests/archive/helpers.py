"""Writes archives as a sink does, and reads them with DuckDB, which shares no code with nodetide."""

import shutil

import duckdb

from nodetide_consumers.archive.target import ArchiveTarget
from nodetide_consumers.store.target import Received
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.sink import SinkSettings

TABLES = ("node_samples", "job_samples", "gpu_samples", "runs")


def query_archive(path, sql):
    """Each table that has files is a view."""
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        db.execute("SET TimeZone = 'UTC'")
        for table in TABLES:
            if table in sql and any(path.glob(f"{table}/*/*/*.parquet")):
                db.execute(f"CREATE VIEW {table} AS FROM '{path}/{table}/*/*/*.parquet'")
        return db.execute(sql).fetchall()


class Place:
    def __init__(self, url, path, s3=None):
        self.url, self.path, self._s3 = url, path, s3

    def files(self, pattern="*/*/*/*.parquet"):
        if self._s3:
            shutil.rmtree(self.path, ignore_errors=True)
            prefix = self.url.rpartition("/")[2] + "/"
            for each in self._s3.client.list_objects_v2(Bucket="archive", Prefix=prefix).get("Contents", ()):
                if each["Key"].endswith(".parquet"):
                    (copy := self.path / each["Key"].removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(self._s3.client.get_object(Bucket="archive", Key=each["Key"])["Body"].read())
        return sorted(self.path.glob(pattern))

    def query(self, sql):
        self.files()
        return query_archive(self.path, sql)

    def target(self, cluster="c", **sink):
        target = ArchiveTarget(Settings(cluster=cluster, store=self.url, sink=SinkSettings(**sink)))
        target.open()
        return target

    def write(self, messages, target=None):
        """Store messages as if each had reached the broker at once."""
        target = target or self.target(messages[0].cluster)
        target.write([Received(message, message.ts) for message in messages])
        return target.flush()
