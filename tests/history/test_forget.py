"""Forgetting a person: nothing names them, totals stay, and a replay does not bring them back."""

import subprocess
from pathlib import Path

from msgspec.structs import replace

from nodetide_consumers.reports.usage import ReportRequest, usage_total
from nodetide_consumers.sinks.registry import choose_target
from nodetide_consumers.store import open_store
from nodetide_consumers.store.target import Received
from nodetide_schemas.inside import Inside, ProgramUse
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import JobStep, Node
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.report import ReportSettings
from nodetide_schemas.settings.sink import SinkSettings
from tests.history.make import HOUR, T0, finding, finished, job, part, sample, snapshot, write

SECRETS = ("zelda", "hushhush", "987654")
HERS = {"user": "zelda", "uid": 987654, "name": "hushhush", "account": "zelda", "work_dir": "/home/zelda", "cpus": 4}


def fill(store, epoch):
    look = Inside(seconds=10, programs=[ProgramUse(name="hushhush", cpus_used=1)])
    hers = part("7", user="zelda", uid=987654, name="hushhush", cpus_used=1, inside=look)
    unnamed = part("7", user=None, uid=987654, name="hushhush", cpus_used=1)
    write(store, [sample(0, epoch=epoch, jobs=[hers, part("9", cpus_used=2)]), sample(0, "n2", epoch, jobs=[unnamed])])
    store.write_snapshot(snapshot([job("6", **HERS)]), T0 + len(epoch))
    runs = [
        finished("7", steps=[JobStep(name="0", title="hushhush")], **HERS),
        finished("9", cancelled_by="zelda", cpus=1),
    ]
    for number in range(2):  # the second import keeps the rows that it replaces
        changed = [replace(run, job=replace(run.job, end=T0 + HOUR + number), ts=T0 + HOUR + number) for run in runs]
        store.write_imported(store.begin_import("old.txt"), changed)
    stray = finding(
        "stray", rule="node_stray_processes", summary="Node n1 has processes of ana and zelda.", nodes=["n1"]
    )
    store.write_findings(
        [finding(user="zelda", job="7", summary="hushhush is idle."), stray, finding("other", user="ana", job="9")]
    )


def dump(url):
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        return b"".join(each.read_bytes() for each in path.parent.glob(f"{path.name}*")).decode("latin-1")
    return subprocess.run(["pg_dump", "--data-only", url], capture_output=True, text=True, check=True).stdout


def traces(url):
    return [secret for secret in SECRETS if secret in dump(url)]


def test_a_person_is_gone_from_the_store_and_stays_gone(nodetide, store_url):
    def totals(store):
        store.roll_up()
        used = store.query("SELECT SUM(cpu_s) FROM user_rollups")
        return usage_total(store, ReportRequest(), ReportSettings(), ["c"]), used

    with open_store(store_url, "c") as store:
        fill(store, "e")
        before = totals(store)
        assert traces(store_url) == list(SECRETS)

        said = nodetide.run("forget", "--user", "zelda", "--store", store_url, "--cluster", "c", check=True).stdout

        assert "2 in runs" in said and traces(store_url) == [] and totals(store) == before
        assert [each.id for each in store.findings()] == ["other"]
        store.undo_import(2)
        fill(store, "replayed")
        store.roll_up()
        assert traces(store_url) == []
        assert [name[:10] for (name,) in store.query("SELECT DISTINCT user_name FROM runs ORDER BY 1")] == [
            "ana",
            "forgotten-",
        ]
        store.write_runs(
            [finished("70", submit=now_ms() + 1000, start=now_ms() + 1000, end=now_ms() + 2000, user="zelda")]
        )
        assert store.job_runs("70")[0].user == "zelda"


def test_a_mistyped_store_is_not_made(nodetide, tmp_path):
    failed = nodetide.run("forget", "--user", "zelda", "--store", f"sqlite:///{tmp_path}/typo.db")
    assert failed.returncode == 1 and "there is no history at" in failed.stderr and not (tmp_path / "typo.db").exists()


def stand_in(url, monster):
    target = choose_target(Settings(cluster="c", store=url, sink=SinkSettings(monster=monster)))
    target.open()
    return target


RECORDS = [
    Received(finished("7", **HERS), T0),
    Received(finished("9"), T0),
    Received(snapshot([job("6", **HERS)], [Node(name="n1", available=True)]), T0),
]


def test_monsters_tables_forget_too(nodetide, postgres_url):
    target = stand_in(postgres_url, monster=True)
    target.write(RECORDS)
    assert traces(postgres_url) == list(SECRETS)
    said = nodetide.run("forget", "--user", "zelda", "--monster", postgres_url, "--cluster", "c", check=True).stdout
    target.write([Received(record, time + HOUR) for record, time in RECORDS])
    target.close()
    assert "2 in slurm.jobs" in said and traces(postgres_url) == []


def test_the_bi_table_forgets_too(nodetide, mariadb_url):
    target = stand_in(mariadb_url, monster=False)
    target.write(RECORDS)
    nodetide.run("forget", "--user", "zelda", "--store", mariadb_url, "--cluster", "c", check=True)
    target.write(RECORDS)
    with target._db.exclusive_transaction() as cursor:
        columns = "LEFT(`user`, 10), LEFT(account, 10), job_name, cpus_alloc"
        cursor.execute(f"SELECT {columns} FROM {SinkSettings().bi_table} ORDER BY id_job")
        assert cursor.fetchall() == (("forgotten-", "forgotten-", "", 4), ("ana", "", "", 0))
    target.close()
