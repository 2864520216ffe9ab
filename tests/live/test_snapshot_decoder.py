import pytest
from msgspec.structs import asdict, replace

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.streams.snapshot_decoder import SnapshotDecoder
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.scheduler import Job, Snapshot, SnapshotPart, SourceStatus
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import SNAPSHOT, T0, snapshot


def message(polled, poller="p"):
    (only,) = split_snapshot(polled, "hpc", poller, polled.ts)
    return encode(only)


def test_every_snapshot_of_a_busy_fleet_is_what_a_plain_decoder_gives():
    fleet = Fleet(SimulateSettings(nodes=20, job_length=120), cluster="hpc", start_ms=T0, interval=30, poll_interval=30)
    decoder, kept, earlier = SnapshotDecoder("hpc"), [], []
    for value in (message(each) for _, each in fleet.messages(600) if isinstance(each, Snapshot)):
        content = decoder.decode(value).content
        assert asdict(content) == asdict(MessageDecoder(SnapshotPart).decode(value).content) | {"others": []}
        kept += [any(job is old for old in earlier) for job in content.jobs if job.state == "running"]
        earlier = content.jobs
    assert 0.5 < sum(kept) / len(kept) < 1


@pytest.mark.parametrize("time_used", [0.0, 12.5, 1e17, None])
def test_only_the_time_used_may_differ_in_a_job_that_is_not_decoded_again(time_used):
    decoder = SnapshotDecoder("hpc")
    for number in (1, 2):
        for job in (
            Job(id="1", state="running", name=f'"time_used":{number},', time_used=time_used and time_used * number),
            Job(id="2", state="running", time_used=time_used, cpus=number),
        ):
            assert decoder.decode(message(snapshot(jobs=[job]))).content.jobs == [job]


def test_jobs_that_have_left_are_let_go_however_many_pollers_there_are():
    decoder = SnapshotDecoder("hpc")
    value = message(snapshot(jobs=[Job(id="1", state="running")]))
    first = decoder.decode(value).content.jobs[0]
    assert decoder.decode(message(snapshot(jobs=[first]), "second")).content.jobs[0] is first
    for number in range(12):
        decoder.decode(message(snapshot(), f"restart {number}"))
    assert decoder.decode(value).content.jobs[0] is not first


def test_a_bad_job_is_named_by_its_place():
    value = message(SNAPSHOT).replace(b'"id":"202"', b'"id":202')
    with pytest.raises(UnreadableMessage, match=r"\$\.content\.jobs\[1\]\.id"):
        SnapshotDecoder("hpc").decode(value)


def test_other_users_jobs_are_kept_only_as_what_they_hold_also_while_the_poller_cannot_read_them():
    decoder, state = SnapshotDecoder("hpc", is_own="ana".__eq__), ClusterState()
    failed = replace(SNAPSHOT, ts=T0 + 30_000, jobs=[], sources={"jobs": SourceStatus(error="down")})
    for polled in (SNAPSHOT, failed):
        schedule = state.add_part(decoder.decode(message(polled)), polled.ts)
        assert (set(schedule.jobs), schedule.other_ids) == ({"101", "103"}, {"202", "204", "205"})
        assert schedule.allocations["g1"]["202"].gpu_minors == [1, 3]
