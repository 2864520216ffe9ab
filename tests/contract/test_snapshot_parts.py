import tracemalloc

from nodetide_schemas.limits import MAX_SNAPSHOT_PARTS
from nodetide_schemas.scheduler import SnapshotPart
from nodetide_schemas.snapshot_parts import SnapshotAssembler
from tests.history.make import job, snapshot


def part_of(parts, number, poller="p"):
    content = snapshot([job(f"{number}.{each}") for each in range(5)])
    return SnapshotPart(v=1, cluster="c", poller=poller, snapshot=1, part=number, parts=parts, content=content)


def bytes_held(parts):
    assembler = SnapshotAssembler()
    tracemalloc.start()
    try:
        assert all(assembler.add(part) is None for part in parts)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_unfinished_snapshots_take_bounded_memory_whatever_they_claim(caplog):
    most = MAX_SNAPSHOT_PARTS
    largest = bytes_held(part_of(most, number) for number in range(most - 1))
    assert bytes_held(part_of(100_000, number) for number in range(3 * most)) < largest / 10
    assert caplog.text.count("its snapshot has 100,000 parts") == 1
    assert bytes_held(part_of(most, number, poller) for poller in "abcd" for number in range(most - 1)) < 1.2 * largest


def test_the_largest_snapshot_is_joined():
    assembler = SnapshotAssembler()
    *_, whole = (assembler.add(part_of(MAX_SNAPSHOT_PARTS, number)) for number in range(MAX_SNAPSHOT_PARTS))
    assert len(whole.jobs) == 5 * MAX_SNAPSHOT_PARTS
