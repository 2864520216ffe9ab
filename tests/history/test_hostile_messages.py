"""No message that decodes may stop a sink."""

import os
import threading

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import inspect

from nodetide_consumers.standins.bi_table.target import BiTableTarget
from nodetide_consumers.standins.monster.target import MonsterTarget
from nodetide_consumers.store import open_store
from nodetide_consumers.store.target import Received
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from tests.history.make import DAY, MINUTE, T0, part, sample, write

TEXTS = ["7", "8", "a\0b", "a\ufffdb", "'\"\\%s?{},", "\U0001f600" * 100, "NULL"]
FUZZ = settings(max_examples=20, suppress_health_check=list(HealthCheck))


def extreme(kind, random):
    """Return JSON of a message type, made of the values at the edges of what it allows."""
    match kind:
        case inspect.StructType():
            chosen = [field for field in kind.fields if field.required or random.random() < 0.85]
            return {field.name: extreme(field.type, random) for field in chosen}
        case inspect.UnionType():
            return extreme(kind.types[0], random)
        case inspect.ListType():
            return [extreme(kind.item_type, random) for _ in range(random.randrange(4))]
        case inspect.TupleType():
            return [extreme(item, random) for item in kind.item_types]
        case inspect.DictType():
            return {random.choice(TEXTS): extreme(kind.value_type, random)}
        case inspect.IntType():
            return random.choice([-(2**80) if kind.ge is None else kind.ge, 1, kind.le or 2**80])
        case inspect.FloatType():
            return random.choice([5e-324, 1e-200, 1.0, kind.le or -1.7e308])
        case inspect.StrType():
            return "c" if kind.pattern else random.choice(TEXTS)
        case inspect.LiteralType():
            return kind.values[0]
    return random.random() < 0.5


def messages(kind):
    info = inspect.type_info(kind)
    return st.randoms(use_true_random=True).map(lambda r: [msgspec.convert(extreme(info, r), kind) for _ in range(3)])


@FUZZ
@given(messages(Sample), messages(Snapshot), messages(FinishedRun), messages(Finding))
def test_the_stores_take_any_message(store, samples, snapshots, runs, findings):
    fresh = [msgspec.structs.replace(s, epoch=s.epoch + os.urandom(4).hex(), prior_boot=False) for s in samples]
    assert store.write_samples((s, T0) for s in fresh + samples).stored >= 3
    for snapshot in snapshots:
        snapshot.sources = {}
        store.write_snapshot(snapshot, (store.jobs_seen() or T0) + MINUTE)
    store.write_runs(runs)
    store.write_findings(findings)
    for _ in ("pending", "rolled up"):
        for name in TEXTS[:3]:
            store.job_runs(name), store.job_history(name), store.findings(jobs=[name])
            store.node_history(name, T0 - DAY, T0 + DAY), store.user_history(name, T0 - DAY, T0 + DAY)
        store.roll_up()
    assert store.pending_rows() == 0


@pytest.mark.parametrize(("target_type", "database"), [(MonsterTarget, "postgres_url"), (BiTableTarget, "mariadb_url")])
def test_the_other_targets_take_any_message(request, target_type, database):
    target = target_type(Settings(cluster="c", store=request.getfixturevalue(database)))
    store_id, minutes = target.open(), iter(range(10**6))

    @FUZZ
    @given(messages(Snapshot), messages(FinishedRun))
    def check(snapshots, runs):
        for snapshot in snapshots:
            snapshot.sources = {}
        target.write([Received(content, T0 + next(minutes) * MINUTE) for content in snapshots + runs])

    check()
    assert target.open() == store_id
    target.close()


def test_a_job_listed_twice_is_stored_once_for_each_life(store):
    write(store, [sample(0, jobs=[part(mem=1), part(mem=1), part(since=T0 + 1, mem=2), part("a\0"), part("a\ufffd")])])
    assert sorted(store.query("SELECT job, mem FROM job_samples")) == [("7", 1), ("7", 2), ("a\ufffd", None)]


def test_two_writers_of_the_same_samples_store_and_roll_up_each_once(store, store_url):
    def work():
        with open_store(store_url, "c") as mine:
            for seq in range(30):
                stored.append(write(mine, [sample(seq, f"n{n}", jobs=[part(cpus_used=1.0)]) for n in range(5)]).stored)
                mine.roll_up()

    stored = []
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    store.roll_up()
    assert (len(stored), sum(stored)) == (60, 150)
    assert store.query("SELECT SUM(samples), SUM(cpus_used_sum) FROM job_lives") == [(150, 150)]
