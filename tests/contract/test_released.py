"""What 0.1.0 stored opens whole. The files in v1/ were written by that release, and are never to be edited.

Both stores hold 20 minutes of a simulated cluster, some of it not yet rolled up. answers.json is what 0.1.0 read from
them. Its spool and its messages are in tests/delivery/v1.
"""

import gzip
import json
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from nodetide_agent.poller.checkpoint import Checkpoint
from nodetide_consumers.store import open_database, open_store
from nodetide_schemas.codec import encode
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.poll import PollSettings
from tests.history.make import part, sample, write
from tests.services.processes import find_program, run_checked

V1 = Path(__file__).with_name("v1")
ANSWERS = json.loads((V1 / "answers.json").read_text())
CLUSTER, START = "sim-hpc", 1_798_092_000_000
TABLES = {line.partition(".")[0] for line in (V1.parent / "surface/tables.txt").read_text().splitlines()}


@pytest.fixture
def old_url(store_url):
    if store_url.startswith("sqlite"):
        Path(store_url.removeprefix("sqlite:///")).write_bytes(gzip.decompress((V1 / "history.db.gz").read_bytes()))
    else:
        dump = gzip.decompress((V1 / "history.postgresql.gz").read_bytes()).decode()
        run_checked([find_program("psql", "postgresql"), "-v", "ON_ERROR_STOP=1", store_url], input=dump)
    return store_url


def all_rows(url, columns):
    with closing(open_database(url)) as db, db.snapshot():
        return {table: Counter(db.query(f"SELECT {', '.join(names)} FROM {table}")) for table, names in columns.items()}


def test_an_upgrade_keeps_every_value_of_every_row(old_url):
    with closing(open_database(old_url)) as db, db.snapshot():
        columns = {table: names for table in TABLES - {"nodetide_store"} if (names := db.columns(table))}
    before = all_rows(old_url, columns)
    assert len(before) == 15 and all(before.values())

    open_store(old_url, CLUSTER).close()

    assert all_rows(old_url, columns) == before


def has_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and has_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(has_all_of, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_it_gives_the_answers_that_it_gave_and_takes_more_samples(old_url, nodetide):
    with open_store(old_url, CLUSTER) as store:
        assert has_all_of(json.loads(encode(store.findings())), ANSWERS["findings"])
        for _ in ("as it was", "rolled up"):
            runs = {job: json.loads(encode(store.job_runs(job))) for job in ANSWERS["runs"]}
            assert has_all_of(runs, ANSWERS["runs"])
            store.roll_up()
        assert write(store, [sample(0, start=START, cluster=CLUSTER, jobs=[part(since=START, mem=5)])]).stored == 1
        assert store.job_runs("7")[0].usage.mem_peak == 5

    arguments = ("--json", "--by", "cluster", "--store", old_url, "--cluster", CLUSTER)
    (total,), (then,) = json.loads(nodetide.run("report", *arguments, check=True).stdout), ANSWERS["report"]
    for figure in ("jobs", "core_hours", "gpu_hours", "wait_mean_s"):
        assert total[figure] == pytest.approx(then[figure])


def test_readers_take_it_as_it_is_and_follow_an_upgrade(old_url, nodetide):
    def answers(store):
        job = next(job for job, runs in ANSWERS["runs"].items() if "usage" in runs[-1])
        plots = [store.job_history(job, points=points).values for points in (2, 300)]
        assert all("cpus_used" in values for values in plots)
        return json.loads(encode([{job: store.job_runs(job) for job in ANSWERS["runs"]}, plots]))

    arguments = ("--json", "--by", "cluster", "--store", old_url, "--cluster", CLUSTER)
    (total,) = json.loads(nodetide.run("report", *arguments, check=True).stdout)
    assert total["core_hours"] == pytest.approx(ANSWERS["report"][0]["core_hours"])
    with open_store(old_url, CLUSTER, read_only=True) as reader:
        before = answers(reader)
        assert has_all_of(before[0], ANSWERS["runs"])
        assert reader.query("SELECT version FROM nodetide_store") == [(1,)]
        open_store(old_url, CLUSTER).close()
        assert has_all_of(answers(reader), before)


def test_a_pollers_checkpoint_is_resumed_from(tmp_path):
    path = shutil.copy(V1 / "checkpoint.json", tmp_path)
    assert Checkpoint(Settings(cluster="hpc", poll=PollSettings(checkpoint=path)), "slurm").load() == START
