"""The BI table in MariaDB, new and existing."""

from contextlib import closing
from datetime import datetime
from urllib.parse import urlsplit

import pymysql
import pytest

from nodetide_consumers.standins.bi_table.rows import DEFINITION
from nodetide_consumers.standins.bi_table.target import BiTableTarget
from nodetide_consumers.store import StoreUnavailable
from nodetide_consumers.store.target import Received
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.sink import SinkSettings
from tests.history.make import GIB, HOUR, MINUTE, finished

NOON_UTC = 1_798_200_000_000  # on 25 December 2026
NAME = "x'); DROP TABLE job_table; -- %s \U0001f600"


def mysql(url, statement):
    parts = urlsplit(url)
    login = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    with pymysql.connect(**login, database=parts.path[1:], autocommit=True) as db, db.cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall())


def run(id="7", start=NOON_UTC, **fields):
    return Received(finished(id, **{"submit": NOON_UTC - MINUTE, "start": start, "end": NOON_UTC + HOUR} | fields), 0)


def target(url, zone="Asia/Shanghai"):
    return closing(BiTableTarget(Settings(cluster="c", store=url, sink=SinkSettings(bi_time_zone=zone))))


def sink(url, *records):
    with target(url) as table:
        store_id = table.open()
        table.write(records)
    return store_id


def test_columns_and_units(mariadb_url):
    asked = {"cpus_req": 3, "mem_req": GIB, "nodes_req": 1, "time_limit": 7200.0}
    given = {"cpus": 4, "mem": 2 * GIB, "nodes": 2, "gpus": 6, "node_list": "n[1-2]"}
    sink(mariadb_url, run(name=NAME, account="lab", queues=["gpu"], qos="high", **asked, **given))
    ((*row, _),) = mysql(mariadb_url, "SELECT * FROM job_table")
    times = [datetime(2026, 12, 25, 19, 59), datetime(2026, 12, 25, 20), datetime(2026, 12, 25, 21)]
    texts = ["lab", "ana", "gpu", "n[1-2]", NAME, "c", "high"]
    assert row == [1, 7, *texts, *times, 6, 3, 1024, 1, 4, 2048, 2, 120, 3600, 60]


def test_each_run_that_started_is_there_once(mariadb_url):
    requeued = run(submit=NOON_UTC + MINUTE, start=NOON_UTC + 2 * MINUTE)
    first_id = sink(mariadb_url, run(), run(), requeued, run("8", start=None), run("n1:44"), run("9.server"))
    assert sink(mariadb_url, requeued, run(gpus=2)) == first_id
    rows = mysql(mariadb_url, "SELECT id_job, gpu, timelimit FROM job_table ORDER BY 1, time_start")
    assert rows == [(7, 2, 4294967295), (7, 0, 4294967295), (9, 0, 4294967295)]

    mysql(mariadb_url, "DROP TABLE job_table")
    assert sink(mariadb_url) != first_id


def test_an_existing_table_keeps_its_rows_and_its_narrow_character_set(mariadb_url):
    mysql(mariadb_url, f"CREATE TABLE job_table ({DEFINITION}) DEFAULT CHARSET=utf8mb3")
    times = "'2026-12-25 19:59', '2026-12-25 20:00', '2026-12-25 21:00'"
    for number in (6, 7):
        values = f"NULL, {number}, '', 'old', '', '', '', 'c', '', {times}, 0, 0, 0, 0, 0, 0, 0, 0, 3600, 60, NOW()"
        mysql(mariadb_url, f"INSERT INTO job_table VALUES ({values})")
    sink(mariadb_url, run(gpus=1), run("8", name="\U0001f600" + "语" * 300))
    assert mysql(mariadb_url, "SELECT bi_job_index, id_job, gpu, job_name FROM job_table") == [
        (1, 6, 0, ""),
        (2, 7, 1, ""),
        (3, 8, 0, "\ufffd" + "语" * 84),
    ]


def test_mistakes_name_their_cause(mariadb_url):
    with pytest.raises(NodetideError, match="'Mars/Base' is not a time zone"):
        target(mariadb_url, "Mars/Base")
    with pytest.raises(StoreUnavailable, match="Access denied") as caught:
        sink(mariadb_url.replace("tester-password", "wrong-secret"))
    assert "wrong-secret" not in str(caught.value)
    mysql(mariadb_url, "CREATE TABLE job_table (bi_job_index INT)")
    with pytest.raises(NodetideError, match="has no `id_job`"):
        sink(mariadb_url)


@pytest.mark.full
def test_it_carries_on_after_a_crash_of_the_server(mariadb_url, mariadb_server):
    with target(mariadb_url) as table:
        table.open()
        table.write([run()])
        mariadb_server.kill()
        with pytest.raises(StoreUnavailable):
            table.write([run("8")])
        mariadb_server.start()
        table.write([run(), run("8")])
    assert mysql(mariadb_url, "SELECT id_job FROM job_table ORDER BY 1") == [(7,), (8,)]


def test_a_record_sent_again_without_its_gpus_keeps_them(mariadb_url):
    sink(mariadb_url, run(gpus=4), run(gpus=0))
    sink(mariadb_url, run(gpus=0, qos="new"))
    assert mysql(mariadb_url, "SELECT gpu, qos FROM job_table") == [(4, "new")]
