"""History when a stamp is from the future, the poller is away, or the broker freezes."""

import pytest

from nodetide_consumers.sinks.batches import BatchBuilder
from nodetide_consumers.store import snapshots
from nodetide_runtime.transport import Message
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Node, SourceStatus
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.history.make import DAY, HOUR, MINUTE, SECOND, T0, job, sample, snapshot, write

BUSY = [Node(name="n1", available=True, cpus=4000, cpus_alloc=4000)]
IDLE = [Node(name="n1", available=True, cpus=4000, cpus_alloc=0)]


def core_hours(nodetide, store_url):
    report = nodetide.run("report", "--store", store_url, "--cluster", "c", "--since", "3d", "--format", "csv")
    head, row = (line.split(",") for line in report.stdout.splitlines()[:2])
    return float(row[head.index("core_hours")])


def as_read(content, appended):
    builder = BatchBuilder("c")
    (part,) = split_snapshot(content, "c", "poller", appended)
    builder.add(Message("nodetide.c.scheduler", 0, 0, appended, None, encode(part), None))
    return builder.take().records[0]


def test_a_snapshot_stamped_in_the_future_blocks_no_later_one(store, store_url, nodetide):
    start = now_ms() - 10 * MINUTE
    running = [job(start=start, submit=start, cpus=4)]
    for jobs, ts, error in ((running, start, 0), (running, start + MINUTE, 30 * DAY), ([], start + 90 * SECOND, 0)):
        store.write_snapshot(*as_read(snapshot(jobs, ts=ts), ts + error))
    assert store.query("SELECT ended - started FROM runs") == [(MINUTE,)]
    assert core_hours(nodetide, store_url) == pytest.approx(4 / 60, abs=0.005)


def test_a_reader_whose_own_clock_is_slow_keeps_the_brokers_stamp():
    stamp = now_ms() + HOUR
    assert as_read(snapshot(ts=stamp), stamp).time == stamp


def test_a_store_that_holds_a_snapshot_from_the_future_heals(store, store_url, nodetide):
    start = now_ms() - 2 * MINUTE
    running = [job(start=start, submit=start, cpus=4)]
    store.write_snapshot(snapshot(running, BUSY), start)
    store.write_snapshot(snapshot(running, BUSY), start + 30 * DAY)
    assert core_hours(nodetide, store_url) < 0.3
    store.write_snapshot(snapshot([], IDLE), start + MINUTE)
    assert store.query("SELECT ended - started FROM runs") == [(MINUTE,)]
    states = store.query("SELECT since - ?, cpus_alloc, until IS NULL FROM node_states ORDER BY since", (start,))
    assert states == [(0, 4000, False), (MINUTE, 0, True)]
    assert store.query("SELECT MAX(until) FROM poller_gaps") == [(start + MINUTE,)]


def hourly(history):
    assert history.step == 3600
    return history.values["cpus_alloc"]


@pytest.mark.parametrize("cause", ["the poller stopped", "its sources failed"])
def test_allocations_are_unknown_while_the_poller_is_away(store, cause):
    store.write_snapshot(snapshot([job(cpus=4000)], BUSY), T0)
    if cause == "its sources failed":
        failed = {name: SourceStatus(error="down", read_at=T0) for name in snapshots.SOURCES.values()}
        for minutes in range(4, 360, 4):
            store.write_snapshot(snapshot([job(cpus=4000)], BUSY, sources=failed), T0 + minutes * MINUTE)
        assert hourly(store.node_history("n1", T0, T0 + 6 * HOUR, 8)) == [4000] + [None] * 6
    store.write_snapshot(snapshot([job("8", cpus=2, start=T0 + 5 * HOUR)], IDLE), T0 + 6 * HOUR)
    assert hourly(store.node_history("n1", T0, T0 + 6 * HOUR, 8)) == [4000, *[None] * 5, 0]
    assert hourly(store.user_history("ana", T0, T0 + 6 * HOUR, 8)) == [4000, *[None] * 5, 2]


def test_a_few_missed_polls_leave_no_gap(store):
    for minutes in (0, 4):
        store.write_snapshot(snapshot([job(cpus=4000)], BUSY), T0 + minutes * MINUTE)
    assert store.query("SELECT since, until FROM node_states") == [(T0, None)]


def errors(store):
    return [error // SECOND for (error,) in store.query("SELECT taken - ts FROM node_samples ORDER BY seq")]


def test_samples_sent_into_a_brokers_freeze_keep_their_own_time(store):
    write(store, [sample(0), sample(1)])
    thaw = sample(1).ts + 72 * SECOND
    store.write_samples([(sample(8), thaw), (sample(2), thaw), (sample(3), thaw)])
    store.write_samples([(sample(4), thaw + HOUR)])
    assert errors(store) == [0] * 6


def test_a_clock_that_steps_back_or_drifts_is_still_corrected(store):
    true_times = [sample(seq).ts for seq in range(60)]
    store.write_samples([(sample(seq, ts=at - (seq > 1) * 50 * SECOND), at) for seq, at in enumerate(true_times[:4])])
    assert errors(store) == [0, 0, 50, 50]
    store.write_samples([(sample(seq, "n2", ts=at - seq * SECOND), at) for seq, at in enumerate(true_times)])
    assert errors(store)[-1] == 59


def test_one_wild_number_counts_as_no_gap_and_hides_none(store):
    written = write(store, [sample(0), sample(2**40, ts=T0 + SECOND), sample(1)])
    assert (written.stored, written.gaps) == (3, [])
    assert [gap.samples for gap in write(store, [sample(4)]).gaps] == [2]
