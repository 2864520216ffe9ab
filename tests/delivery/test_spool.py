"""The spool on a real disk, without Kafka."""

import errno
import json
import os
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.faults.disks import fill_disk, small_disk
from nodetide_agent.node.delivery.disk import SpoolInUse
from nodetide_agent.node.delivery.entry import SpoolEntry, seconds_since_boot, this_boot, unpack_records
from nodetide_agent.node.delivery.progress import SpoolProgress
from nodetide_agent.node.delivery.spool import Spool
from nodetide_agent.simulator.fleet import Fleet
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import Delivery, Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.delivery.helpers import sample_json
from tests.services.processes import run_checked


def entry(number, size=1000):
    return SpoolEntry(b"n1", b"<%d>".ljust(size, b".") % number, 1.0, bytes(16))


def number_of(entry):
    return int(entry.payload[1 : entry.payload.index(b">")])


def open_spool(folder, disk=2**20, memory=10_000):
    return Spool(str(folder), "hpc", disk, memory)


def fill(spool, numbers):
    for number in numbers:
        spool.add(entry(number))
        spool.save()
    return spool


def drain(spool):
    numbers = []
    while oldest := spool.oldest():
        numbers.append(number_of(oldest))
        assert spool.remove(oldest)
    spool.save()
    assert spool.pending == 0
    return numbers


def segments(folder):
    return sorted(folder.glob("*/*.spool"))


def test_a_restart_resumes_with_exactly_what_was_not_acknowledged(tmp_path):
    spool = open_spool(tmp_path)
    entries = [entry(number) for number in range(600)]
    for each in entries:
        spool.add(each)
    for each in entries[:100] + entries[300:590]:
        spool.remove(each)
    spool.close()

    spool = fill(open_spool(tmp_path), [600])

    assert drain(spool) == [*range(100, 300), *range(590, 601)]
    assert spool.dropped == 0
    assert len(segments(tmp_path)) == 1


def test_a_record_written_just_before_a_crash_is_found(tmp_path):
    spool = fill(open_spool(tmp_path / "live"), [0])
    spool.add(entry(1))
    shutil.copytree(tmp_path / "live", tmp_path / "crashed")

    assert drain(open_spool(tmp_path / "crashed")) == [0, 1]


def test_past_the_cap_the_oldest_go_and_the_count_survives_restarts(tmp_path):
    fill(open_spool(tmp_path, disk=50_000), range(200)).close()
    assert sum(path.stat().st_size for path in segments(tmp_path)) <= 50_000

    spool = open_spool(tmp_path, disk=50_000)
    kept = drain(spool)
    spool.close()

    assert len(kept) >= 40 and kept == list(range(200 - len(kept), 200))
    assert open_spool(tmp_path).dropped == 200 - len(kept)


@pytest.mark.parametrize("arrives", [True, False])
def test_a_sample_pushed_out_while_in_flight_is_a_drop_only_if_it_fails(tmp_path, arrives):
    spool = fill(open_spool(tmp_path, disk=20_000), range(5))
    flying = spool.oldest()
    spool.in_flight.add(flying)
    fill(spool, range(5, 60))
    spool.in_flight.clear()
    if arrives:
        spool.remove(flying)

    kept = drain(spool)

    assert 0 not in kept
    assert arrives + len(kept) + spool.dropped == 60


def test_the_default_cap_holds_a_day_of_samples_with_eight_jobs(tmp_path):
    fleet = Fleet(SimulateSettings(nodes=20, seed=1, queues=("shared",)), cluster="x", start_ms=10**12, interval=10)
    samples = [message for _, message in fleet.messages(20) if isinstance(message, Sample)]
    size = max(len(encode(sample)) for sample in samples if len(sample.jobs) == 8)
    defaults = Settings().agent
    spool = open_spool(tmp_path, disk=int(defaults.spool_mib * 2**20))

    for number in range(int(86_400 / defaults.interval)):
        spool.add(entry(number, size))

    assert (spool.pending, spool.dropped) == (8640, 0)


@pytest.mark.parametrize("seed", range(40))
def test_damage_costs_only_the_damaged_records_and_is_counted(tmp_path, seed):
    rng = random.Random(seed)
    fill(open_spool(tmp_path, disk=80_000), range(40)).close()
    damaged = set()
    for path in rng.sample(segments(tmp_path), 3):
        before = path.read_bytes()
        # The records of one segment have one size, give or take a digit, so their bounds come from the payloads.
        ends = {n: before.index(entry(n).payload) + len(entry(n).payload) for n in range(40) if b"<%d>" % n in before}
        records = {n: before[start:end] for (n, end), start in zip(ends.items(), [0, *ends.values()], strict=False)}
        at, length = rng.randrange(len(before)), rng.choice([1, 7, 4096])
        after = rng.choice(
            [
                before[:at],
                before[:at] + bytes(length) + before[at + length :],
                before[:at] + rng.randbytes(length) + before[at + length :],
                before[:at] + rng.randbytes(length) + before[at:],
                before[:at] + before[at + length :],
                b"",
            ]
        )
        path.write_bytes(after) if after else path.unlink()
        damaged |= {n for n, record in records.items() if record not in after}

    spool = fill(open_spool(tmp_path), [40])

    assert drain(spool) == [number for number in range(41) if number not in damaged]
    assert spool.dropped == len(damaged)


@pytest.mark.parametrize("content", [b"", b"\xff" * 4096, None])
def test_a_lost_progress_file_loses_no_sample_and_no_count(tmp_path, content):
    spool = open_spool(tmp_path)
    spool.count_drops(7)
    fill(spool, range(5)).close()
    (progress,) = tmp_path.glob("*/progress")
    progress.unlink() if content is None else progress.write_bytes(content)

    spool = fill(open_spool(tmp_path), [5])

    assert (drain(spool), spool.dropped) == ([0, 1, 2, 3, 4, 5], 7)


def test_a_spool_that_is_deleted_under_the_agent_heals(tmp_path):
    spool = fill(open_spool(tmp_path / "spool", disk=20_000), range(3))
    shutil.rmtree(tmp_path / "spool")

    fill(spool, range(3, 12))

    assert (drain(spool), spool.dropped) == (list(range(3, 12)), 3)
    with pytest.raises(SpoolInUse):
        open_spool(tmp_path / "spool")


def test_on_a_full_disk_it_carries_on_in_bounded_memory_and_returns(tmp_path, caplog):
    with small_disk(tmp_path / "disk", "1m") as disk:
        spool = open_spool(disk / "spool", memory=10_500)
        fill_disk(disk)
        fill(spool, range(30))
        assert (spool.in_memory, spool.pending, spool.dropped) == (True, 10, 20)
        assert "No space left on device" in caplog.text

        (disk / "filler").unlink()
        fill(spool, [30])
        assert not spool.in_memory
        spool.close()

        spool = open_spool(disk / "spool")
        assert (drain(spool), spool.dropped) == (list(range(20, 31)), 20)
        spool.close()


def test_samples_that_a_full_disk_kept_in_memory_are_counted_after_a_crash(tmp_path):
    with small_disk(tmp_path / "disk", "1m") as disk:
        spool = open_spool(disk / "spool")
        fill_disk(disk)
        fill(spool, range(4))
        shutil.copytree(disk / "spool", tmp_path / "crashed")
        spool.close()

    assert open_spool(tmp_path / "crashed").dropped == 4


def test_on_a_read_only_disk_it_carries_on_and_finds_the_old_backlog_later(tmp_path, caplog):
    with small_disk(tmp_path / "disk", "1m") as disk:
        fill(open_spool(disk), range(3)).close()
        run_checked(["mount", "-o", "remount,ro", disk])
        spool = fill(open_spool(disk), range(3, 6))
        assert spool.in_memory and os.strerror(errno.EROFS) in caplog.text

        run_checked(["mount", "-o", "remount,rw", disk])
        fill(spool, [6])

        assert (drain(spool), spool.dropped, spool.in_memory) == (list(range(7)), 0, False)
        spool.close()


def test_another_cluster_never_gets_these_samples(tmp_path):
    fill(open_spool(tmp_path), range(3)).close()
    other = Spool(str(tmp_path), "other", 2**20, 0)
    assert drain(other) == []
    other.close()

    assert drain(open_spool(tmp_path)) == [0, 1, 2]


def test_the_first_format_stays_readable(tmp_path):
    shutil.copytree(os.path.join(os.path.dirname(__file__), "v1", "spool"), tmp_path / "spool")

    spool = open_spool(tmp_path / "spool")

    assert (spool.dropped, spool.pending) == (5, 2)
    message = json.loads(spool.oldest().message(Delivery()))
    assert (message["node"], message["seq"], message["prior_boot"]) == ("cn17", 1, True)


def test_each_send_carries_the_age_by_the_boot_clock():
    decode = MessageDecoder(Sample).decode
    waited = SpoolEntry(b"n1", sample_json("hpc", ts=5), seconds_since_boot() - 3600, this_boot())
    rebooted = SpoolEntry(b"n1", sample_json("hpc"), seconds_since_boot(), bytes(16))

    sent = decode(waited.message(Delivery(backlog=3, dropped=2)))

    assert 3600 <= sent.age < 3660 and sent.ts == 5 and not sent.prior_boot
    assert sent.delivery == Delivery(backlog=3, dropped=2)
    assert decode(rebooted.message(Delivery())).prior_boot


@given(st.lists(st.binary(max_size=60) | st.sampled_from([b"\xffNT1", b"\xffNP1", bytes(8), b"\xff" * 8])))
def test_the_readers_invent_nothing_from_arbitrary_bytes(pieces):
    data = b"".join(pieces)

    assert list(unpack_records(data)) == []
    assert SpoolProgress.unpack(data) is None


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3)), max_size=200))
def test_progress_agrees_with_a_plain_set(removals):
    progress, model = SpoolProgress(), set(range(400))
    for index in range(400):
        progress.add(index)
    for low, length in removals:
        gone = model & set(range(low, low + length))
        model -= gone
        assert progress.remove(low, low + length) == len(gone)

    assert (list(progress), progress.pending) == (sorted(model), len(model))
    assert model <= set(SpoolProgress.unpack(progress.pack()))
