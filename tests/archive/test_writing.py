"""What an archive holds, and that it holds it once."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import pandas
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import inspect
from msgspec.structs import replace

from nodetide_consumers.archive.tables import RUNS, SAMPLE_TABLES
from nodetide_consumers.archive.target import ArchiveTarget
from nodetide_consumers.store import StoreUnavailable, open_store
from nodetide_consumers.store.positions import StorePosition, StoreWentBack
from nodetide_consumers.store.target import Received
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Gpu, Sample, StrayUse
from nodetide_schemas.scheduler import JobStep
from nodetide_schemas.settings import Settings
from tests.archive.helpers import Place
from tests.history.make import DAY, HOUR, T0, finished, part, sample

COUNTS = "SELECT (SELECT COUNT(*) FROM node_samples), (SELECT COUNT(*) FROM job_samples)"
TOPIC = "nodetide.c.samples"


def samples(seqs, nodes=("n1", "n2"), **fields):
    return [sample(seq, node, jobs=[part("7"), part("8", user="bob")], **fields) for seq in seqs for node in nodes]


def filled(kind, numbers):
    """A value of a message's type in which every field is present, and no two are equal."""
    match kind:
        case inspect.StructType():
            return {field.encode_name: filled(field.type, numbers) for field in kind.fields}
        case inspect.UnionType():
            return filled(kind.types[0], numbers)
        case inspect.Metadata():
            return filled(kind.type, numbers)
        case inspect.ListType():
            return [filled(kind.item_type, numbers)]
        case inspect.TupleType():
            return [filled(each, numbers) for each in kind.item_types]
        case inspect.DictType():
            return {filled(kind.key_type, numbers): filled(kind.value_type, numbers)}
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.BoolType():
            return True
        case inspect.IntType():
            return 2**40 + next(numbers) if (kind.le or 2**63) > 2**41 else 1
        case inspect.FloatType():
            return 1 / (next(numbers) + 0.3)
    return f"t{next(numbers)}"


def leaves(value):
    if isinstance(value, dict):
        return [leaf for each in value.values() for leaf in leaves(each)]
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list) else [value]


def test_every_value_of_a_sample_is_kept_unchanged(place):
    message = filled(inspect.type_info(Sample), iter(range(1, 10_000))) | {"cluster": "c"}
    place.write([msgspec.convert(message, Sample)])
    stored = set()
    for table in SAMPLE_TABLES:
        for name, kind, *_ in place.query(f"DESCRIBE {table}"):
            ((value,),) = place.query(f"SELECT {f'epoch_ms({name})' if 'TIMESTAMP' in kind else name} FROM {table}")
            stored.update(leaves(json.loads(value)) if str(value)[0] in "[{" else [value])
    # As in SQL, `mem` includes what is in swap.
    message["jobs"][0]["mem"] += message["jobs"][0]["mem_swap"]
    assert [leaf for leaf in leaves(message) if leaf not in stored] == []


def test_it_has_the_columns_of_sql_with_their_types(tmp_path):
    names = {"text": "string", "bigint": "int64", "double precision": "double"}
    with open_store(f"sqlite:///{tmp_path}/history.db", "c") as store:
        for table in (*SAMPLE_TABLES.values(), RUNS):
            ours = {field.name: str(field.type).replace("timestamp[ms, tz=UTC]", "int64") for field in table.schema}
            for name, kind in store.columns(table.name).items():
                if name not in ("cluster", "batch") and not name.startswith("measured_"):
                    assert (name, ours[name]) == (name, names[kind])


def test_pandas_reads_times_and_joins_samples_to_runs(folder):
    folder.write([*samples(range(3)), finished("7", account="physics", queues=["gpu"]), finished("9", start=None)])
    jobs, runs = (pandas.read_parquet(folder.path / table) for table in ("job_samples", "runs"))
    assert jobs.taken.min() == pandas.Timestamp(T0, unit="ms", tz="UTC")
    assert jobs.merge(runs, on="job").groupby(["account", "queue"]).size().to_dict() == {("physics", "gpu"): 6}
    assert runs.set_index("job").started.isna().to_dict() == {"7": False, "9": True}


def test_repeats_and_late_samples_are_there_once(place):
    assert place.write(samples([0, 1, 2, 2, 6]))[:2] == (8, 2)
    assert place.write(samples(range(8)))[:2] == (8, 8)
    files = place.files()
    assert place.write(samples(range(8)))[:2] == (0, 16)
    assert (place.query(COUNTS), place.files()) == ([(16, 32)], files)


def test_a_repeat_from_a_wrong_clock_is_known_across_midnight(folder):
    midnight, target, stray = T0 // DAY * DAY, folder.target(), sample(0, ts=1000, jobs=[part()])
    for appended in (midnight - 5, midnight + 5):
        target.write([Received(stray, appended)])
        target.flush()
    assert folder.query("SELECT epoch_ms(ts), epoch_ms(taken) FROM job_samples") == [(1000, midnight - 5)]


def test_writers_that_race_store_each_sample_once(place):
    def write(first):
        target = place.target()
        return sum(
            place.write([*samples(range(at, at + 5)), finished(str(at))], target).stored for at in range(first, 12, 2)
        )

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, [0, 0, 1, 1])) == 32
    assert place.query(f"{COUNTS}, (SELECT COUNT(*) FROM runs)") == [(32, 64, 12)]


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.lists(st.integers(0, 12), min_size=1, max_size=6), st.integers(0, 5)), max_size=5))
def test_a_crash_at_any_write_loses_and_repeats_nothing(tmp_path_factory, rounds):
    path = tmp_path_factory.mktemp("crashes")
    place, sent = Place(f"parquet://{path}", path), {0}
    for seqs, files_before_the_crash in rounds:
        target, lives = place.target(), iter(range(files_before_the_crash))
        create = target._archive.folder.create
        target._archive.folder.create = lambda *file, lives=lives, create=create: next(lives) + 1 and create(*file)
        with suppress(StopIteration):
            place.write(samples(seqs, gpus=[Gpu(uuid="g")]), target)
        sent.update(seqs)
    place.write(samples(sent, gpus=[Gpu(uuid="g")]))
    assert place.query(f"{COUNTS}, (SELECT COUNT(*) FROM gpu_samples)") == [
        (2 * len(sent), 4 * len(sent), 2 * len(sent))
    ]


def test_a_later_record_of_a_run_corrects_its_row(place):
    place.write([finished("7", cpus=4, name="first"), finished("8")])
    before = [file.read_bytes() for file in place.files()]
    place.write([finished("7", cpus=4, name="first", ts=T0 + DAY + 1)])
    assert [file.read_bytes() for file in place.files()] == before
    place.write([finished("7", "failed", cpu_s=9.5, ts=T0 + 2 * DAY)])
    place.write([finished("7", "timeout", ts=T0 + HOUR)])
    rows = place.query("SELECT job, state, cpus, name, cpu_s FROM runs ORDER BY job")
    assert rows == [("7", "failed", 4, "first", 9.5), ("8", "completed", None, None, None)]


def test_positions_move_only_with_files_and_a_restore_is_noticed(folder, tmp_path):
    def write(seqs):
        reached = {(TOPIC, 0): StorePosition("a/b+", seqs.stop, seqs.stop, T0)}
        target.write([Received(each, each.ts) for each in samples(seqs)], reached)

    target = folder.target()
    target.follow({TOPIC: "a/b+"}, {})
    write(range(3))
    assert (target.positions, folder.files()) == ({}, [])
    target.flush()
    shutil.copytree(folder.path, tmp_path / "backup")
    write(range(3, 5))
    target.flush()
    assert target.positions[TOPIC, 0].next_offset == 5
    shutil.rmtree(folder.path)
    (tmp_path / "backup").rename(folder.path)
    write(range(5, 6))
    with pytest.raises(StoreWentBack, match="from offset 5"):
        target.flush()
    target.open()
    target.follow({TOPIC: "a/b+"}, {})
    assert target.positions[TOPIC, 0].next_offset == 3
    assert (target.follow({TOPIC: "new"}, {})[TOPIC, 0].next_offset, target.positions) == (3, {})


@pytest.mark.parametrize(("brokers_clock", "kept"), [(0, 1), (-30 * DAY, 2), (3000 * DAY, 1)])
def test_retention_removes_old_days_by_the_earlier_clock(place, brokers_clock, kept):
    target = place.target(archive_days=10)
    target.follow({TOPIC: "id"}, {})
    target.write([], {(TOPIC, 0): StorePosition("id", 1, 1, now_ms() + brokers_clock)})
    place.write([*samples([0], start=T0 - 20 * DAY), *samples([1]), finished(submit=T0 - 99 * DAY)], target)
    assert target.maintain() is None
    assert place.query(f"{COUNTS}, (SELECT COUNT(*) FROM runs)") == [(2 * kept, 4 * kept, 1)]


def test_forgetting_reaches_every_file_and_outlasts_a_replay(place, nodetide):
    hers = part("7", user="anastasia", uid=51234, name="secret-drug", cpus_used=2.0)
    strays = [StrayUse(uid=51234, user="anastasia", procs=1), StrayUse(uid=7, user="bob", procs=1)]
    messages = [
        sample(0, jobs=[hers, part("8", user="bob", uid=7, cpus_used=1.0)], strays=strays),
        sample(1, jobs=[replace(hers, user=None)]),
        finished("7", user="anastasia", account="anastasia", name="secret-drug", steps=[JobStep(name="secret-drug")]),
        finished("8", user="bob", name="bobs", cancelled_by="anastasia"),
    ]
    place.write(messages)
    command = "forget", "--user", "anastasia", "--cluster", "c", "--store", place.url
    nodetide.env |= place._s3.env if place._s3 else {}
    assert "2 in job_samples, 1 in node_samples, 2 in runs" in nodetide.run(*command, check=True).stdout
    place.write([*messages, sample(2, jobs=[hers], strays=strays), replace(messages[2], ts=T0 + 2 * DAY)])
    everything = str([pq.ParquetFile(file).read().to_pylist() for file in place.files()])
    assert not [word for word in ("anastasia", "secret-drug", "51234") if word in everything]
    totals = place.query("SELECT user_name, SUM(cpus_used) FROM job_samples GROUP BY 1 ORDER BY 1")
    assert [(name[:10], total) for name, total in totals] == [("bob", 1.0), ("forgotten-", 6.0)]
    assert place.query("SELECT name FROM runs WHERE user_name = 'bob'") == [("bobs",)]
    place.write([sample(3, jobs=[replace(hers, since=now_ms() + HOUR)])])
    assert place.query("SELECT seq FROM job_samples WHERE user_name = 'anastasia'") == [(3,)]


def test_a_new_archive_is_private_and_one_that_a_site_shares_stays_shared(folder, tmp_path):
    folder.write(samples([0]))
    assert {stat.S_IMODE(each.stat().st_mode) for each in (folder.path, *folder.path.rglob("*"))} == {0o700, 0o600}
    shared = Place(f"parquet://{tmp_path}/shared", tmp_path / "shared")
    shared.path.mkdir()
    shared.path.chmod(0o2750)
    shared.write(samples([0]))
    assert {stat.S_IMODE(each.stat().st_mode) for each in shared.path.rglob("*")} == {0o2750, 0o640}


def test_a_newer_archive_and_a_damaged_file_are_named(folder):
    folder.write(samples([0], nodes=["n1"]))
    folder.files("node_samples/*/*/*")[0].write_bytes(b"half")
    with pytest.raises(StoreUnavailable, match=r"node_samples/.*000001.parquet is damaged"):
        folder.write(samples([1], nodes=["n1"]))
    (folder.path / "_nodetide/archive.json").write_text('{"version": 2, "id": "x"}')
    with pytest.raises(NodetideError, match="has version 2, and this release knows 1"):
        folder.target()


@pytest.mark.parametrize(
    "url", ["parquet://relative", "parquet:///", "parquet+s3://", "parquet+s3://key:secret@bucket"]
)
def test_a_wrong_url_is_explained(url):
    with pytest.raises(NodetideError, match="write parquet:///DIR") as refusal:
        ArchiveTarget(Settings(store=url))
    assert "secret" not in str(refusal.value)
