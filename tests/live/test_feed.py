import time

import msgspec
import pytest

from nodetide_consumers.streams.clock import BrokerClock
from nodetide_consumers.streams.feed import Feed
from nodetide_consumers.streams.merge import TimeMerge
from nodetide_runtime.transport import Message, transport_for
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import encode
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Job, SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import FINDINGS, REJECTED, SAMPLES, SCHEDULER, group_id
from tests.live.examples import finding, sample, snapshot
from tests.live.publishing import Publisher
from tests.services.processes import wait_until


def read_until(feed, condition):
    events = []
    wait_until(lambda: events.extend(feed.poll()) or condition(events))
    return events


def backlog(feed):
    return read_until(feed, lambda _: feed.caught_up)


def big_snapshot():
    return snapshot(jobs=[Job(id=str(number), state="pending") for number in range(4500)])


def test_a_new_reader_starts_at_the_last_whole_snapshot(settings, publisher):
    for number in range(3):
        publisher.snapshot(big_snapshot(), number)
    publisher.send(SCHEDULER, "p1", b"junk")
    publisher.snapshot(big_snapshot(), 3, leave_out={2})

    with Feed(settings, "test", lookback=0) as feed:
        parts = [(part.snapshot, part.part) for part, _ in backlog(feed)]

    assert parts == [(2, 0), (2, 1), (2, 2), (3, 0), (3, 1)]


def test_a_long_snapshot_comes_a_few_parts_at_a_time_and_is_whole_before_the_feed_has_caught_up(settings, publisher):
    publisher.snapshot(snapshot(jobs=[Job(id=str(number), state="pending") for number in range(40_000)]), 0)

    with Feed(settings, "test", lookback=600) as feed:
        polls = []
        wait_until(lambda: polls.append(feed.poll()) or feed.caught_up)

    parts = [[message.part for message, _ in poll if isinstance(message, SnapshotPart)] for poll in polls]
    assert [part for poll in parts for part in poll] == list(range(20))
    assert max(map(len, parts)) == 2


def test_a_replay_comes_in_append_order_from_the_time_asked_for(settings, publisher):
    publisher.snapshot(snapshot(), 0)
    publisher.snapshot(snapshot(), 1)
    publisher.sample(sample("too-old"))
    publisher.finding(finding("job_idle", "1"))
    time.sleep(0.3)
    since = time.time()
    time.sleep(0.3)
    for seq in range(40):
        publisher.sample(sample(f"n{seq}", seq))
        time.sleep(0.002)
    publisher.snapshot(snapshot(), 2)

    with Feed(settings, "test", lookback=time.time() - since, ordered=True) as feed:
        events = backlog(feed)
        feed.rewind(time.time() - since)
        again = backlog(feed)

    def timed(events):
        return [event for event in events if isinstance(event[0], Sample | SnapshotPart)]

    order = [message.seq if isinstance(message, Sample) else f"s{message.snapshot}" for message, _ in timed(events)]
    assert order == ["s1", *range(40), "s2"]
    assert len(events) == len(order) + 1
    assert timed(again) == timed(events)


def test_junk_is_rejected_with_its_reason_and_stops_nothing(settings, publisher):
    publisher.send(SAMPLES, "n1", b'{"v":1,"node":')
    publisher.send(FINDINGS, "gone", None)
    publisher.sample(sample("n1"))

    with Feed(settings, "test", lookback=600) as feed:
        events = read_until(feed, lambda _: feed.caught_up and len(feed.ownership.partitions) == 12)

    assert [message.node for message, _ in events] == ["n1"]
    assert feed.unreadable == 1
    ((key, value),) = publisher.read(REJECTED)
    rejected = msgspec.json.decode(value, type=Rejected)
    assert (key, rejected.value, rejected.reader) == ("n1", b'{"v":1,"node":', "test")
    assert "truncated" in rejected.reason


def test_a_feed_waits_for_topics_that_do_not_exist_yet(kafka, cluster):
    settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address))
    with Feed(settings, "test", lookback=600) as feed:
        assert feed.poll() == []
        assert not feed.caught_up
        create_topics(settings)
        Publisher(settings).sample(sample("n1"))

        assert len(read_until(feed, lambda events: events and feed.caught_up)) == 1


@pytest.mark.parametrize("ordered", [False, True])
def test_the_local_log_is_read_and_shown_the_progress(local_settings, ordered):
    transport, cluster = transport_for(local_settings, "test"), local_settings.cluster
    producer = transport.producer()
    producer.deliver(SCHEDULER, [("p1", encode(part)) for part in split_snapshot(snapshot(), cluster, "p1", 0)])
    producer.deliver(SAMPLES, [(None, encode(sample(f"n{number}", cluster=cluster))) for number in range(10)])

    with (
        Feed(local_settings, "test", lookback=600, ordered=ordered) as feed,
        transport.reader(group_id(cluster, "test")) as observer,
    ):
        assert len(backlog(feed)) == 11
        read_until(feed, lambda _: observer.group_lag([SAMPLES]) == (10, 0))
        assert feed.ownership.owns_fleet
        assert feed.ownership.owns("anything")


class Ticks:
    seconds = 0.0

    def __call__(self):
        return self.seconds


@pytest.mark.parametrize("error_ms", [-7_200_000, 7_200_000])
def test_the_clock_follows_the_broker_when_this_machine_is_hours_wrong(error_ms):
    ticks = Ticks()
    clock = BrokerClock(ticks, start=10**12 + error_ms)
    for ticks.seconds in (0, 10, 20):
        clock.observe(10**12 + ticks.seconds * 1000)
    ticks.seconds = 50

    assert clock.now() == 10**12 + 50_000


def test_old_messages_do_not_turn_the_clock_back():
    ticks = Ticks()
    clock = BrokerClock(ticks, start=10**12)
    for ticks.seconds in (0, 1, 10, 20):
        clock.observe(10**12 - 3_600_000)

    assert clock.now() == 10**12 + 20_000


def test_one_stamp_from_the_future_does_not_move_the_clock_but_a_lasting_step_does():
    ticks = Ticks()
    clock = BrokerClock(ticks, start=10**12)
    for ticks.seconds, error_ms in ((0, 0), (10, 10**9), (20, 0), (30, 10**9)):
        clock.observe(10**12 + ticks.seconds * 1000 + error_ms)
        assert clock.now() == 10**12 + ticks.seconds * 1000
    ticks.seconds = 40
    clock.observe(10**12 + 40_000 + 10**9)

    assert clock.now() == 10**12 + 40_000 + 10**9


def test_pausing_a_partition_that_runs_ahead_loses_and_repeats_nothing(settings, publisher, monkeypatch):
    monkeypatch.setattr("nodetide_consumers.streams.merge._HOLD_BYTES", 0)
    monkeypatch.setattr("nodetide_consumers.streams.merge._LEAST_BYTES_EACH", 2000)
    monkeypatch.setattr("nodetide_consumers.streams.merge._RELEASE_ABOUT", 300)
    for seq in range(3000):
        value = msgspec.json.encode(sample(f"n{seq % 3}", seq, cluster=settings.cluster))
        publisher.producer.produce(SAMPLES.name(settings.cluster), value, f"n{seq % 3}")
        if seq % 100 == 99:
            publisher.producer.flush(60)

    with Feed(settings, "test", lookback=600, ordered=True) as feed:
        events = backlog(feed)

    assert sorted(message.seq for message, _ in events) == list(range(3000))
    assert [appended for _, appended in events] == sorted(appended for _, appended in events)


def test_a_stamp_from_before_the_clock_stepped_back_blocks_nothing():
    now, merge = 10**12, TimeMerge(reader=None)
    stamps = [now - 9000, now + 3_600_000, now - 5000, now]
    for stamp in stamps:
        merge.add(Message("t", 0, 0, stamp, None, b""), now)

    assert [message.appended for message in merge.release(now - 1000)] == stamps[:3]
