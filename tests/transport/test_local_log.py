"""What only the local log does: its file, its cap and its own retention."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from nodetide_consumers.client.topic_reader import read_topic
from nodetide_runtime.transport import TransportError, transport_for
from nodetide_runtime.transport.local import log_file
from nodetide_schemas.record import now_ms
from nodetide_schemas.topics import JOBS, SAMPLES, STATE

MIB, HOUR = 2**20, 3_600_000


@pytest.fixture
def transport(local_settings):
    return transport_for(replace(local_settings, local_log=replace(local_settings.local_log, mib=8)), "test")


def send(transport, topic, messages):
    with closing(transport.producer()) as producer:
        producer.deliver(topic, messages)


def held(transport, topic):
    return [(message.key, message.value) for message in read_topic(transport, topic, since=0)]


def test_no_other_user_can_open_any_of_its_files(transport, tmp_path):
    send(transport, SAMPLES, [("k", b"1")])
    with closing(transport.group_reader("g", [SAMPLES])) as member:
        assert member.read(1, 1)
        modes = {path.name: path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")}
    assert {"log.db", "log.db-wal", "log.db-shm", "log.db-groups"} <= modes.keys()
    assert set(modes.values()) == {0}


def test_a_flood_stays_within_the_cap_at_the_cost_of_its_own_oldest_and_the_loss_is_counted(transport, tmp_path):
    send(transport, JOBS, [("job", b"finished")])
    member, missing = transport.group_reader("g", [SAMPLES]), []
    member.on_missing = lambda _, count: missing.append(count)
    member.read(0, 1)
    for first in range(0, 10_000, 100):
        send(transport, SAMPLES, [("k", b"%3000d" % number) for number in range(first, first + 100)])

    kept = [int(value) for _, value in held(transport, SAMPLES)]
    assert kept == list(range(kept[0], 10_000)) and len(kept) * 3000 > 4 * MIB
    assert (tmp_path / "log.db").stat().st_size < 9 * MIB
    assert held(transport, JOBS) == [(b"job", b"finished")]
    assert (member.read(1, 1)[0].offset, missing) == (kept[0], [kept[0]])
    member.close()


def test_a_full_log_compacts_and_never_drops_a_keys_latest_value(transport):
    send(transport, STATE, [("quiet", b"kept")])
    for number in range(100):
        send(transport, STATE, [(f"key{key}", b"%3000d" % number) for key in range(100)])

    messages = held(transport, STATE)
    assert dict(messages) == {b"quiet": b"kept"} | {b"key%d" % key: b"%3000d" % 99 for key in range(100)}
    assert len(messages) * 3000 < 8 * MIB


def test_old_messages_expire_and_are_compacted_as_their_topic_says(transport, monkeypatch):
    def later(hours):
        monkeypatch.setattr(log_file, "now_ms", lambda: now_ms() + hours * HOUR)
        send(transport, JOBS, [("tick", b"%d" % hours)])

    send(transport, SAMPLES, [("n1", b"sample")])
    send(transport, STATE, [("a", b"old"), ("b", b"old"), ("a", b"new"), ("b", None)])
    later(0)
    assert len(held(transport, STATE)) == 4
    later(2)
    assert held(transport, STATE) == [(b"a", b"new"), (b"b", None)]
    assert held(transport, SAMPLES) == [(b"n1", b"sample")]
    later(73)
    assert (held(transport, STATE), held(transport, SAMPLES)) == ([(b"a", b"new")], [])
    assert len(held(transport, JOBS)) == 3


WRITER = """
import itertools, sys
from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport import transport_for
from nodetide_schemas.topics import JOBS
transport = transport_for(load_settings(None, {}, {"local_log.file": sys.argv[1], "cluster": sys.argv[2]}), "test")
producer, member = transport.producer(), transport.group_reader("g", [JOBS])
member.read(0, 1)
for number in itertools.count():
    producer.deliver(JOBS, [("k", b"%d" % number)])
    print(number, flush=True)
"""


def test_a_killed_process_loses_nothing_that_was_acknowledged_and_frees_its_group(transport, local_settings):
    command = [sys.executable, "-c", WRITER, local_settings.local_log.file, local_settings.cluster]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        acknowledged = [int(writer.stdout.readline()) for _ in range(30)]
        assert list(read_topic(transport, JOBS, since=0, group="g")) == []
        writer.send_signal(signal.SIGKILL)
        acknowledged += map(int, writer.stdout)

    found = [int(message.value) for message in read_topic(transport, JOBS, since=0, group="g")]
    assert found in (acknowledged, [*acknowledged, len(acknowledged)])


def test_a_newer_or_damaged_file_is_named_and_left_alone(transport, local_settings):
    path = Path(local_settings.local_log.file)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(TransportError, match="version 2, and this release reads 1"):
        transport.create_topics()
    path.write_text("not a log" * 100)
    with pytest.raises(TransportError, match=r"log\.db: file is not a database; delete it"):
        transport.create_topics()
    assert path.read_text() == "not a log" * 100
