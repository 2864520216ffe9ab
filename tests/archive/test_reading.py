"""Plots, exports and replays are the same after SQL's samples have expired, if the archive has them."""

import pyarrow.parquet as pq
import pytest

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.archive.opening import open_history
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.archive.helpers import query_archive
from tests.history.make import DAY, HOUR, MINUTE, T0, finished, part, sample, write

START = T0 // DAY * DAY - 20 * MINUTE  # so that it spans two days
CLUSTER = "sim-archive"


@pytest.fixture
def history(store_url, folder):
    with open_history(store_url, Settings(cluster=CLUSTER, archive=folder.url), read_only=False) as store:
        yield store


def fill(store):
    fleet = SimulateSettings(nodes=6, seed=3, fault_rate=30, job_length=1800)
    samples = []
    for taken, message in Fleet(fleet, cluster=CLUSTER, start_ms=START, interval=10, poll_interval=120).messages(3000):
        if isinstance(message, Snapshot):
            store.write_snapshot(message, taken)
        elif isinstance(message, FinishedRun):
            store.write_runs([message])
        elif isinstance(message, Sample):
            samples.append(message)
    write(store, samples)
    list(iter(store.roll_up, False))
    return samples


def expire(store, before, rollups_before=0):
    while store.expire(before, rollups_before).more:
        pass


def plots(store, samples):
    jobs = sorted({job.id for each in samples for job in each.jobs or ()})[:12]
    found = [store.job_history(job) for job in jobs]
    found += [store.node_history(node, START, START + HOUR) for node in sorted({each.node for each in samples})]
    return [(each.step, each.times, each.values) for each in found]


@pytest.mark.parametrize("expired", [START + 20 * MINUTE + 3000, START + 2 * DAY])
def test_plots_keep_their_full_detail(history, folder, expired):
    samples = fill(history)
    folder.write(samples)
    before = plots(history, samples)
    expire(history, expired)
    for (step, times, values), was in zip(plots(history, samples), before, strict=True):
        assert (step, times, values.keys()) == (*was[:2], was[2].keys())
        assert step < 300 and all(values[name] == pytest.approx(was[2][name]) for name in values)


def test_a_plot_uses_roll_ups_where_the_archive_is_missing_or_has_a_hole(history, folder):
    samples = [sample(seq, cluster=CLUSTER, start=START, jobs=[part(since=START, cpus_used=2.0)]) for seq in range(180)]
    write(history, samples)
    list(iter(history.roll_up, False))
    expire(history, START + 2 * DAY)
    assert history.job_history("7").step == 300
    folder.write(samples[:30] + samples[90:])
    assert history.job_history("7").step == 300
    folder.write(samples)
    expire(history, START + 20 * DAY, rollups_before=START + 20 * DAY)
    assert history.job_history("7").values["cpus_used"] == [2.0] * 180
    assert history.job_history("7", points=7).values["cpus_used"] == [2.0] * 6


@pytest.mark.full
def test_samples_move_in_and_are_then_exported_and_replayed_from_there(history, store_url, folder, nodetide):
    def results():
        for table in ("job_samples", "node_samples", "gpu_samples"):
            nodetide.run("export", "out.parquet", "--table", table, env=env, check=True)
            yield sorted(map(repr, pq.read_table(nodetide.directory / "out.parquet").to_pylist()))
        yield nodetide.run("export", "out.parquet", "--job", job, "--node", node, env=env, check=True).stdout
        yield nodetide.run("replay", "--since", "30d", env=env, check=True).stdout.splitlines()

    samples = fill(history)
    node, job = next((each.node, each.jobs[0].id) for each in samples if each.jobs)
    env = {"NODETIDE_STORE": store_url, "NODETIDE_CLUSTER": CLUSTER}
    before = list(results())
    assert (
        f"{len(samples):,} new rows of node_samples" in nodetide.run("export", folder.url, env=env, check=True).stdout
    )
    assert "nothing new" in nodetide.run("export", folder.url, env=env, check=True).stdout
    assert folder.write(samples).stored == 0
    runs = "SELECT job, state FROM runs WHERE source = 'accounting' ORDER BY 1"
    assert query_archive(folder.path, runs) == history.query(runs) != []
    expire(history, START + 30 * MINUTE)
    env["NODETIDE_ARCHIVE"] = folder.url
    assert list(results()) == before and all(before[:2]) and before[-1]


def test_whom_the_store_has_forgotten_stays_out_of_a_new_archive(history, store_url, folder, nodetide):
    history.write_runs([finished(cluster=CLUSTER)])
    alias, _ = history.forget("ana")
    nodetide.run("export", folder.url, "--store", store_url, "--cluster", CLUSTER, check=True)
    folder.write([sample(0, cluster=CLUSTER, jobs=[part()])])
    assert folder.query("SELECT user_name FROM runs UNION SELECT user_name FROM job_samples") == [(alias,)]
