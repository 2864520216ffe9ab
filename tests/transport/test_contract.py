"""What roles may expect of a transport. Every test runs on Kafka and on the local log."""

import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from nodetide_consumers.client.topic_reader import read_topic
from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport import Cause, Outbox, TransportError, transport_for
from nodetide_schemas.record import now_ms
from nodetide_schemas.topics import ALL_TOPICS, FINDINGS, JOBS, REJECTED, SAMPLES, SCHEDULER, STATE
from tests.services.processes import wait_until


@pytest.fixture(params=["kafka", "local log"])
def settings(request, cluster, tmp_path):
    if request.param == "kafka":
        where = {"kafka.brokers": request.getfixturevalue("kafka").address}
    else:
        where = {"local_log.file": str(tmp_path / "log.db")}
    return load_settings(None, {}, {"cluster": cluster, **where})


@pytest.fixture
def transport(settings):
    transport = transport_for(settings, "test")
    assert [status.created for status in transport.create_topics()] == [True] * len(ALL_TOPICS)
    return transport


@pytest.fixture
def producer(transport):
    with closing(transport.producer()) as producer:
        yield producer


def numbered(*numbers, key="k"):
    return [(key, b"%d" % number) for number in numbers]


def values(messages):
    return [int(message.value) for message in messages]


def take(reader, count):
    found = []
    wait_until(lambda: found.extend(reader.read(0.1, count - len(found))) or len(found) >= count, what="messages")
    return found


def done(member, message):
    member.mark_done({(message.topic, message.partition): message.offset + 1})


def test_creating_topics_again_changes_nothing(transport, producer):
    producer.deliver(JOBS, numbered(1))
    assert [(status.created, list(status.problems)) for status in transport.create_topics()] == [(False, [])] * 8
    assert values(read_topic(transport, JOBS, since=0)) == [1]
    transport.check()


def test_a_message_arrives_whole_in_its_keys_partition_with_the_time_of_its_receipt(transport, producer):
    receipts, before = [], now_ms()
    producer.send(STATE, "node/é", b"\0\xff" * 400_000, receipts.append, {"note": b"\xfe"})
    producer.send(STATE, "node/é", None, receipts.append)
    assert producer.flush(60)

    whole, tombstone = read_topic(transport, STATE, since=0)

    assert (whole.key, whole.value, whole.headers) == ("node/é".encode(), b"\0\xff" * 400_000, {"note": b"\xfe"})
    assert (tombstone.value, tombstone.headers, tombstone.offset) == (None, None, whole.offset + 1)
    assert before <= whole.appended <= now_ms() and receipts == [whole.appended, tombstone.appended]
    with transport.reader("g") as reader:
        assert whole.partition == transport.partition_of("node/é", len(reader.partitions(STATE)))


def test_each_keys_messages_keep_their_order_among_several_producers(transport):
    def send(key):
        with closing(transport.producer()) as producer:
            for first in range(0, 1000, 100):
                producer.deliver(SAMPLES, numbered(*range(first, first + 100), key=key))

    threads = [threading.Thread(target=send, args=(key,)) for key in "abc"]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()

    messages = list(read_topic(transport, SAMPLES, since=0))
    for key in (b"a", b"b", b"c"):
        assert values(message for message in messages if message.key == key) == list(range(1000))


def test_reading_starts_at_a_time_at_an_offset_or_at_the_end(transport, producer):
    producer.deliver(SCHEDULER, numbered(0, 1))
    time.sleep(0.01)
    between = now_ms()
    producer.deliver(SCHEDULER, numbered(2, 3, 4))

    with transport.reader("g") as reader:
        (partition,) = reader.partitions(SCHEDULER)
        spans = [reader.span_since(partition, moment) for moment in (0, between, now_ms() + 60_000, None)]
        assert [(span.start, span.stop) for span in spans] == [(0, 5), (2, 5), (5, 5), (5, 5)]
        assert values(reader.read_spans({partition: range(3, 4)})) == [3]
        assert values(reader.read_spans({partition: range(1, 3)})) == [1, 2]


def test_a_reader_follows_pauses_and_knows_how_far_behind_it_is(transport, producer):
    with transport.reader("g") as reader:
        (partition,) = reader.partitions(SCHEDULER)
        reader.start({partition: reader.span(partition)})
        producer.deliver(SCHEDULER, numbered(*range(10)))
        first = take(reader, 4)
        position = reader.positions[partition]
        assert (position.next_offset, position.behind, position.appended) == (4, 6, first[-1].appended)

        reader.set_paused(partition, True)
        assert reader.read(0.3) == []
        reader.set_paused(partition, False)
        assert values(first + take(reader, 6)) == list(range(10))
        assert position.behind == 0


def test_a_group_resumes_after_what_it_committed_and_other_groups_are_apart(transport, producer, cluster):
    producer.deliver(SCHEDULER, numbered(*range(5)))
    with closing(transport.group_reader(cluster, [SCHEDULER])) as member:
        done(member, take(member, 3)[1])

    with transport.reader(cluster) as watcher:
        assert watcher.group_lag([SCHEDULER]) == (2, 3)
    assert values(read_topic(transport, SCHEDULER, since=0, group=cluster)) == [2, 3, 4]
    assert values(read_topic(transport, SCHEDULER, since=0, group=f"{cluster}/ another")) == [0, 1, 2, 3, 4]


def test_a_new_group_keeps_its_start_although_it_has_dealt_with_nothing(transport, producer, cluster):
    producer.deliver(SCHEDULER, numbered(0))
    assert list(read_topic(transport, SCHEDULER, since=None, group=cluster)) == []
    producer.deliver(SCHEDULER, numbered(1))
    assert values(read_topic(transport, SCHEDULER, since=None, group=cluster)) == [1]


def test_a_member_can_pause_and_read_a_message_again(transport, producer, cluster):
    with closing(transport.group_reader(cluster, [SCHEDULER])) as member:
        member.set_paused(True)
        wait_until(lambda: member.read(0.1, 10) or member.assigned, what="the assignment")
        producer.deliver(SCHEDULER, numbered(0, 1))
        assert member.read(0.5, 10) == []
        member.set_paused(False)
        member.read_again(*take(member, 1))
        assert values(take(member, 2)) == [0, 1]


def test_a_partition_has_one_reader_in_a_group_and_the_other_takes_over_where_it_stopped(transport, producer, cluster):
    members = [transport.group_reader(cluster, [SCHEDULER]) for _ in range(2)]

    def settled():
        # Each must be read in every round: one that is not holds up the other's joining.
        joined = [member.read(0.05, 1) == [] and member.generation for member in members * 2]
        return all(joined) and [member for member in members if member.assigned]

    (active,) = wait_until(settled, what="both to join")
    (spare,) = set(members) - {active}
    producer.deliver(SCHEDULER, numbered(0, 1, 2))
    done(active, take(active, 2)[0])
    assert spare.read(0.3, 10) == []

    active.close()

    assert values(take(spare, 2)) == [1, 2]
    spare.close()


def test_a_member_with_its_own_offsets_starts_there_and_corrects_its_groups(transport, producer, cluster):
    producer.deliver(SCHEDULER, numbered(*range(5)))
    with closing(transport.group_reader(cluster, [SCHEDULER])) as member:
        done(member, take(member, 5)[-1])
    with closing(transport.group_reader(cluster, [SCHEDULER])) as member:
        member.own_start = lambda _: range(2, 3)
        assert values(take(member, 3)) == [2, 3, 4]
        assert member.known_end(*member.assigned) == 5
    with transport.reader(cluster) as watcher:
        assert watcher.group_lag([SCHEDULER]) == (2, 3)
        assert watcher.committed_by_others(watcher.partitions(SCHEDULER)) == {}


def test_each_topic_that_exists_has_an_id_of_its_own(transport):
    with transport.reader("g") as reader:
        ids = reader.topic_ids([SAMPLES, JOBS, JOBS._replace(suffix="absent")])
        assert list(ids) == [topic.name(transport.cluster) for topic in (SAMPLES, JOBS)]
        assert len(set(ids.values())) == 2 and reader.topic_ids([SAMPLES, JOBS]) == ids


def test_a_missing_topic_is_named_to_readers_and_producers(transport, settings):
    other = transport_for(replace(settings, cluster=f"{settings.cluster}-other"), "test")
    with other.reader("g") as reader, pytest.raises(TransportError, match="run `nodetide topics`") as caught:
        reader.partitions(SAMPLES)
    assert caught.value.cause is Cause.NO_TOPIC
    with closing(other.producer(give_up_after=1)) as producer, pytest.raises(TransportError):
        producer.deliver(SAMPLES, numbered(1))


def test_a_message_that_is_too_large_fails_and_the_producer_goes_on(transport, producer):
    with pytest.raises(TransportError) as caught:
        producer.deliver(JOBS, [("k", b"x" * 2_100_000)])
    assert caught.value.cause is Cause.TOO_LARGE
    producer.deliver(JOBS, numbered(1))
    assert values(read_topic(transport, JOBS, since=0)) == [1]


@pytest.mark.parametrize(("topic", "arriving"), [(REJECTED, [1, 2]), (FINDINGS, [2])], ids=["plain", "compacted"])
def test_an_outbox_repeats_what_failed_but_never_an_outdated_value(transport, settings, topic, arriving):
    late = transport_for(replace(settings, cluster=f"{settings.cluster}-late"), "test")
    with closing(late.producer(give_up_after=1)) as producer:
        outbox = Outbox(producer, topic)
        outbox.send("k", b"1")
        outbox.send("k", b"2")
        wait_until(lambda: producer.flush(1), what="both to fail")
        assert not outbox.flush(0)

        late.create_topics()
        wait_until(lambda: outbox.flush(1), what="the outbox to empty")

    assert sorted(values(read_topic(late, topic, since=0))) == arriving


def test_the_agents_producer_delivers_through_any_one_address(transport):
    errors = []
    with closing(transport.agent_producer(transport.addresses[:1], errors.append)) as producer:
        producer.deliver(SAMPLES, numbered(7))
    assert (values(read_topic(transport, SAMPLES, since=0)), errors) == ([7], [])
