"""Fills one flat table of finished jobs in MySQL or MariaDB, as export-jobs does."""

import logging
import secrets
from collections import Counter
from collections.abc import Sequence

from pymysql.cursors import Cursor

from nodetide_consumers.standins.bi_table.mysql import MysqlConnection
from nodetide_consumers.standins.bi_table.rows import DEFINITION, BiRow, TextColumn, bi_row
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.forgetting import Forgotten
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_runtime.secrets import read_secret
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import FinishedRun
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import JOBS, Topic

log = logging.getLogger(__name__)

_COLUMNS = ", ".join(f"`{name}`" for name in BiRow._fields)
_SINKS = "nodetide_sinks (bi_table VARCHAR(64) PRIMARY KEY, id VARCHAR(32) NOT NULL, version INT NOT NULL)"
_FORGOTTEN = """nodetide_forgotten (
    cluster VARCHAR(200), digest CHAR(64), alias VARCHAR(32), until BIGINT, PRIMARY KEY (cluster, digest)
) DEFAULT CHARSET=ascii"""


class BiTableTarget:
    topics: Sequence[Topic] = (JOBS,)

    def __init__(self, settings: Settings) -> None:
        self._cluster, self._table = settings.cluster, settings.sink.bi_table
        self._zone = find_zone(settings.sink.bi_time_zone, "sink.bi_time_zone")
        self._db = MysqlConnection(
            settings.store or "", read_secret("sink.password", None, settings.sink.password_file)
        )
        self._texts: dict[str, TextColumn] = {}
        self._warned_of_ids = False

    def open(self) -> str:
        with self._db.exclusive_transaction() as cursor:
            if not _columns(cursor, "nodetide_sinks"):
                cursor.execute(f"CREATE TABLE {_SINKS}")
            if not _columns(cursor, self._table):
                # A new table gets a new group, so that it is filled from the start of the topic.
                cursor.execute("DELETE FROM nodetide_sinks WHERE bi_table = %s", (self._table,))
                cursor.execute(f"CREATE TABLE `{self._table}` ({DEFINITION}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4")
            self._texts = _columns(cursor, self._table)
            if lacking := [name for name in ("bi_job_index", *BiRow._fields) if name not in self._texts]:
                raise NodetideError(f"{self._table} in {self._db.where} is not a BI table: it has no `{lacking[0]}`")
            cursor.execute("INSERT IGNORE INTO nodetide_sinks VALUES (%s, %s, 1)", (self._table, secrets.token_hex(6)))
            cursor.execute("SELECT id FROM nodetide_sinks WHERE bi_table = %s", (self._table,))
            return str(cursor.fetchall()[0][0])

    def write(self, records: Sequence[Received]) -> Written:
        """The table has no key for a run, and may hold duplicates already, so each run is looked for first."""
        if not records:
            return Written()
        with self._db.exclusive_transaction() as cursor:
            if not (rows := self._rows(records, self._forgotten(cursor))):
                return Written()
            cursor.execute(
                f"SELECT bi_job_index, {_COLUMNS} FROM `{self._table}` WHERE time_start IN %s AND cluster = %s",
                ([*{row.time_start for row in rows.values()}], self._texts["cluster"].fit(self._cluster)),
            )
            stored = [(row[0], row[1:]) for row in cursor.fetchall() if row[1:4] in rows]
            for _, row in stored:
                rows[row[:3]] = _keeping_gpus(rows[row[:3]], BiRow(*row))
            changes = ", ".join(f"`{name}` = %s" for name in BiRow._fields)
            corrected = [(*rows[row[:3]], index) for index, row in stored if row != rows[row[:3]]]
            cursor.executemany(f"UPDATE `{self._table}` SET {changes} WHERE bi_job_index = %s", corrected)
            known = {row[:3] for _, row in stored}
            new = [row for key, row in rows.items() if key not in known]
            values = ", ".join(["%s"] * len(BiRow._fields))
            cursor.executemany(f"INSERT INTO `{self._table}` ({_COLUMNS}) VALUES ({values})", new)
        return Written()

    def _forgotten(self, cursor: Cursor) -> Forgotten:
        """The table is made only when someone is first forgotten, since a sink's account may not create any."""
        if not _columns(cursor, "nodetide_forgotten"):
            return Forgotten(self._cluster, ())
        cursor.execute("SELECT digest, alias, until FROM nodetide_forgotten WHERE cluster = %s", (self._cluster,))
        return Forgotten(self._cluster, cursor.fetchall())

    def forget(self, user: str) -> Counter[str]:
        with self._db.exclusive_transaction() as cursor:
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {_FORGOTTEN}")
            alias, rows = self._forgotten(cursor).add([user])
            cursor.executemany("REPLACE INTO nodetide_forgotten VALUES (%s, %s, %s, %s)", rows)
            changed = cursor.execute(
                f"UPDATE `{self._table}` SET account = IF(account = `user`, %s, account), `user` = %s, job_name = ''"
                " WHERE `user` = BINARY %s AND cluster = %s",
                (alias, alias, self._texts["user"].fit(user), self._texts["cluster"].fit(self._cluster)),
            )
        return +Counter({self._table: changed})

    def _rows(self, records: Sequence[Received], forgotten: Forgotten) -> dict[Row, BiRow]:
        rows: dict[Row, BiRow] = {}
        for run, _ in records:
            if not isinstance(run, FinishedRun) or not run.job.start:
                continue
            if row := bi_row(forgotten.job(run.job), self._cluster, self._zone, self._texts):
                rows[row[:3]] = _keeping_gpus(row, rows.get(row[:3], row))
            elif not self._warned_of_ids:
                self._warned_of_ids = True
                log.warning("the BI table's id_job is a number, so jobs with ids such as %r are left out", run.job.id)
        return rows

    def maintain(self, *, after_outage: bool = False) -> None:
        pass

    def close(self) -> None:
        self._db.close()


def _keeping_gpus(row: BiRow, earlier: BiRow) -> BiRow:
    """Slurm's accounting has no GPUs unless the site tracks them, so a record sent again may have lost them."""
    return row._replace(gpu=earlier.gpu) if earlier.gpu and not row.gpu else row


def _columns(cursor: Cursor, table: str) -> dict[str, TextColumn]:
    cursor.execute(
        "SELECT column_name, character_maximum_length, character_octet_length, character_set_name"
        " FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = %s",
        (table,),
    )
    return {name.lower(): TextColumn(*limits) for name, *limits in cursor.fetchall()}
