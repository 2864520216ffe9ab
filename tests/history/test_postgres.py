"""What only PostgreSQL has: passwords, and a limit on the size of a parameter."""

from contextlib import closing

import psycopg
import pytest

from nodetide_consumers.sinks.store_target import StoreTarget
from nodetide_consumers.standins.monster.target import MonsterTarget
from nodetide_consumers.store import StoreUnavailable, open_database
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.sink import SinkSettings
from tests.services.processes import wait_until


@pytest.fixture
def guarded_url(postgres_server, postgres_url):
    """The URL of a database whose owner must give the password `right one`."""
    name = postgres_url.rpartition("/")[2]
    rules = postgres_server.directory / "data/pg_hba.conf"
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE USER {name} PASSWORD 'right one'; ALTER DATABASE {name} OWNER TO {name}")
        connection.execute("SELECT pg_reload_conf()")
    url = postgres_url.replace("postgres@", f"{name}@")

    def is_refused():
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            return True

    wait_until(is_refused, what="the new rule to hold")
    return url


@pytest.mark.parametrize("kind", [StoreTarget, MonsterTarget])
def test_the_password_comes_from_its_file(guarded_url, tmp_path, kind):
    file = tmp_path / "password"
    settings = Settings(cluster="c", store=guarded_url, sink=SinkSettings(password_file=str(file)))

    file.write_text("mistaken\n")
    with closing(kind(settings)) as target, pytest.raises(StoreUnavailable, match="password authentication") as error:
        target.open()
    assert "mistaken" not in str(error.value)

    file.write_text("right one\n")
    with closing(kind(settings)) as target:
        assert target.open()


@pytest.mark.parametrize(("count", "length"), [(45_001, 1), (270, 1 << 20)], ids=["many", "over 256 MiB"])
def test_rows_that_one_statement_cannot_carry_are_all_written(postgres_url, count, length):
    before, after = "a" * length, "b" * length
    with closing(open_database(postgres_url)) as db, db.transaction():
        db.execute("CREATE TABLE texts (n BIGINT PRIMARY KEY, value TEXT COMPRESSION lz4)")
        assert db.insert("texts", ("n", "value"), [(n, before) for n in range(count)]) == count
        db.update("texts", ("n",), ("value",), [(n, after) for n in range(count)])
        assert db.query("SELECT COUNT(*), MAX(n) FROM texts WHERE value = ?", (after,)) == [(count, count - 1)]
