"""Opening a store: versions, read-only use, and clear errors."""

import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from nodetide_consumers.sinks.run import run_sink
from nodetide_consumers.store import Store, StoreUnavailable, migrate, open_database, open_store
from nodetide_consumers.store.sqlite import SqliteDatabase
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.history.make import GIB, T0, part, sample, write

HERE = Path(__file__).parent


def test_the_documented_tables_are_the_real_ones(store):
    text = (HERE.parents[1] / "docs/history.md").read_text()
    documented = {}
    for table, body in re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", text, re.M | re.S):
        names = re.findall(r"`([\w{},]+)`", " ".join(re.findall(r"^\| ([^|]*)", body, re.M)))
        documented[table] = {column for name in names for column in expand(name)}
    scripts = "".join(path.read_text() for path in (Path(migrate.__file__).parent / "migrations").glob("*.sql"))
    tables = re.findall(r"CREATE TABLE (\w+)", scripts)
    assert documented == {table: set(store.columns(table)) - {"cluster"} for table in tables}
    for example in re.findall(r"```sql\n(.*?)```", text, re.S):
        assert store.query(example) == []


def expand(name):
    """`a_{b,c}` stands for `a_b` and `a_c`."""
    if not (match := re.search(r"\{(.*?)\}", name)):
        return [name]
    return [full for word in match[1].split(",") for full in expand(name.replace(match[0], word, 1))]


def test_a_version_1_file_still_opens(tmp_path):
    """version_1.sql is frozen: every later release must read it, and go on writing to it."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((HERE / "version_1.sql").read_text())
    start = 1_798_092_000_000
    with open_store(f"sqlite:///{tmp_path}/old.db", "c") as store:
        assert write(store, [sample(n, start=start, jobs=[part(since=start, mem=GIB)]) for n in (2, 3)])[:2] == (1, 1)
        store.roll_up()
        (run,) = store.job_runs("7")
        assert (run.job.state, run.usage.samples, run.usage.cpu_s, run.usage.mem_peak) == ("completed", 4, 40, 3 * GIB)
        assert store.node_history("n1", start, start + 20_000).values["cpu_busy"] == [0.5] * 3
        assert [finding.rule for finding in store.open_findings()] == ["job_idle"]


def test_an_older_store_is_upgraded_by_a_writer_alone(store, store_url, monkeypatch):
    write(store, [sample(0)])
    monkeypatch.setattr(migrate, "MIGRATIONS", (*migrate.MIGRATIONS, "next.sql"))
    monkeypatch.setattr(migrate, "read_script", lambda name: "ALTER TABLE runs ADD COLUMN added TEXT;\nNOT SQL;\n")
    with pytest.raises(StoreUnavailable):
        open_store(store_url, "c")
    assert "added" not in store.columns("runs")
    with open_store(store_url, "c", read_only=True) as reader:
        assert reader.query(f"SELECT added FROM {reader.table('runs')}") == []
    assert "added" not in store.columns("runs")

    monkeypatch.setattr(migrate, "read_script", lambda name: "ALTER TABLE runs ADD COLUMN added TEXT;\n")
    with open_store(store_url, "c") as upgraded:
        assert (upgraded.id, upgraded.query("SELECT seq FROM node_samples")) == (store.id, [(0,)])
        assert "added" in upgraded.columns("runs")


@pytest.mark.parametrize("read_only", [False, True])
def test_a_newer_store_is_refused(store, store_url, read_only):
    with closing(open_database(store_url)) as db, db.transaction():
        db.execute("UPDATE nodetide_store SET version = 99")
    with pytest.raises(NodetideError, match=r"version 99.*upgrade nodetide"):
        open_store(store_url, "c", read_only=read_only)


def test_another_process_reads_while_a_write_is_open(store, store_url):
    write(store, [sample(0, cpus=4)])
    code = (
        "import sys; from nodetide_consumers.store import open_store;"
        f"print(open_store(sys.argv[1], 'c', read_only=True).node_history('n1', {T0}, {T0}).values)"
    )
    with closing(open_database(store_url)) as db, db.transaction():
        db.execute("UPDATE node_samples SET cpus = 8")
        reader = subprocess.run([sys.executable, "-c", code, store_url], capture_output=True, text=True, check=True)
    assert reader.stdout == "{'cpus': [4]}\n"


def test_a_read_only_store_makes_and_changes_nothing(store_url):
    with pytest.raises(StoreUnavailable, match="no history"):
        open_store(store_url, "c", read_only=True)
    with open_store(store_url, "c") as store:
        write(store, [sample(n) for n in range(5)])
    with open_store(store_url, "c", read_only=True) as reader:
        assert [len(rows) for rows in reader.stream("SELECT seq FROM node_samples WHERE seq < ?", (9,), 2)] == [2, 2, 1]
        with pytest.raises(StoreUnavailable, match=r"read.?only"):
            write(reader, [sample(9)])


def test_a_reader_needs_only_select(postgres_url, postgres_server):
    with open_store(postgres_url, "c") as store:
        write(store, [sample(0, jobs=[part(mem=5)])])
    with closing(open_database(postgres_url)) as db, db.transaction():
        db.execute("CREATE ROLE looker LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO looker")
    with open_store(postgres_url.replace("postgres@", "looker@"), "c", read_only=True) as reader:
        assert reader.job_history("7").values["mem"] == [5]


def test_a_database_with_someone_elses_tables_is_left_alone(store_url):
    with closing(open_database(store_url)) as db:
        with db.transaction():
            db.execute("CREATE TABLE runs (theirs INTEGER)")
        with pytest.raises(NodetideError, match="of its own") as caught:
            open_store(store_url, "c")
        assert not isinstance(caught.value, StoreUnavailable)
        with db.snapshot():
            assert db.columns("node_samples") == {}


def test_a_full_disk_loses_nothing(tmp_path):
    db = SqliteDatabase(f"sqlite:///{tmp_path}/h.db", read_only=False)
    with Store(db, "c", read_only=False) as store:
        db.query("PRAGMA max_page_count = 1")
        samples = [sample(n) for n in range(500)]
        with pytest.raises(StoreUnavailable, match="full"):
            write(store, samples)
        assert write(store, samples).stored == 500


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("history.db", "sqlite:///FILE"),
        ("sqlite://history.db", "names no file"),
        ("sqlite:///{dir}", "is a folder"),
        ("sqlite:///{dir}/notes.txt", "not a SQLite database"),
        ("sqlite:///{dir}/notes.txt/h.db", "cannot make .*notes.txt"),
        ("postgresql://ana:hunter22@127.0.0.1/x?nosuch=1", "not a PostgreSQL URL"),
        ("oracle://ana:hunter22@127.0.0.1/x", "postgresql://"),
        ("mysql://ana:hunter22@127.0.0.1", "names no database"),
    ],
)
def test_a_bad_url_names_its_cause(tmp_path, url, cause):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(NodetideError, match=cause) as caught:
        run_sink(Settings(store=url.format(dir=tmp_path), kafka=KafkaSettings(brokers="unused")), threading.Event())
    assert "hunter22" not in str(caught.value)
