"""A healthy fleet's messages are valid, repeatable and consistent with one another."""

from collections import defaultdict
from itertools import pairwise
from statistics import mean

import pytest
from msgspec.structs import asdict

from nodetide_agent.simulator.fleet import Fleet
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot, run_key
from nodetide_schemas.settings.simulate import SimulateSettings

INTERVAL = 60


@pytest.fixture(scope="module")
def messages():
    fleet = Fleet(SimulateSettings(nodes=50, seed=3, fault_rate=0), interval=INTERVAL, poll_interval=120)
    return list(fleet.messages(4 * 3600))


def only(kind, messages):
    return [message for _, message in messages if isinstance(message, kind)]


def stream(seconds, **settings):
    return list(Fleet(SimulateSettings(**settings)).messages(seconds))


@pytest.fixture(scope="module")
def lives(messages):
    """Each job's entries on each node."""
    lives = defaultdict(list)
    for sample in only(Sample, messages):
        for job in sample.jobs:
            lives[job.id, sample.node].append(job)
    return lives


def test_a_seed_gives_the_same_messages_however_they_are_asked_for():
    settings = {"nodes": 12, "job_length": 60, "fault_rate": 50}
    fleet = Fleet(SimulateSettings(seed=1, **settings))
    in_pieces = [*fleet.messages(95), *fleet.messages(400)]
    assert encode(in_pieces) == encode(stream(400, seed=1, **settings)) != encode(stream(400, seed=2, **settings))


@pytest.mark.parametrize("nodes", [1, 2, 3, 20])
def test_messages_pass_the_schemas_in_order_of_time_even_under_many_faults(nodes):
    fleet = Fleet(SimulateSettings(nodes=nodes, fault_rate=100), interval=120, poll_interval=600)
    messages = list(fleet.messages(6 * 3600))
    decoders = {kind: MessageDecoder(kind) for kind in (Sample, Snapshot, FinishedRun)}
    assert fleet.faults
    assert [time for time, _ in messages] == sorted(time for time, _ in messages)
    for _, message in messages:
        assert decoders[type(message)].decode(encode(message)) == message


def test_the_cluster_is_marked_as_simulated():
    names = [Fleet(SimulateSettings(nodes=1), cluster=name).cluster for name in ("hpc", "sim-hpc")]
    assert names == ["sim-hpc", "sim-hpc"]


def test_two_runs_of_one_seed_share_no_sample_identity():
    runs = [Fleet(SimulateSettings(nodes=3), start_ms=start).messages(10) for start in (10**12, 10**12 + 1)]
    first, second = ({sample.epoch for sample in only(Sample, run)} for run in runs)
    assert first and first.isdisjoint(second)


def test_samples_are_full(messages):
    sample = next(sample for sample in only(Sample, messages) if sample.gpus and sample.jobs)
    assert [name for name, value in asdict(sample).items() if value is None] == ["extra"]
    # A batch job is named by the scheduler, and `mem_charged` stands in for parts that cannot be read.
    # An A100 does not report its activity, and few samples have a look inside.
    absent = {name for name, value in asdict(sample.jobs[0]).items() if value is None} - {"inside"}
    assert absent == {"name", "mem_charged", "gpus_sm_active", "gpus_tensor_active", "gpus_mem_active"}


def test_shared_nodes_run_about_eight_jobs():
    assert 7 <= mean(len(sample.jobs) for sample in only(Sample, stream(10, nodes=300, queues=("shared",)))) <= 9


def test_counters_agree_with_rates_and_nodes_with_their_jobs(messages):
    by_node = defaultdict(list)
    for sample in only(Sample, messages):
        by_node[sample.node, sample.epoch].append(sample)
    for samples in by_node.values():
        assert [sample.seq for sample in samples] == list(range(len(samples)))
        for before, after in pairwise(samples):
            assert after.cpu_s - before.cpu_s == pytest.approx(after.cpu_busy * after.cpus * INTERVAL, abs=0.5)
            assert after.energy_j - before.energy_j == pytest.approx(after.power_w * INTERVAL, abs=4)
            assert after.lustre.read - before.lustre.read == pytest.approx(after.lustre.read_rate * INTERVAL, abs=61)
            earlier = {job.id: job.cpu_s for job in before.jobs}
            spent = sum(job.cpu_s - earlier.get(job.id, 0) for job in after.jobs)
            assert spent == pytest.approx(after.cpu_s - before.cpu_s, abs=0.1 * INTERVAL)
            assert sum(job.mem for job in after.jobs) + after.mem_available < after.mem_total


def test_the_scheduler_and_the_nodes_agree_on_what_runs_where(messages):
    runs = {job.id: job for snapshot in only(Snapshot, messages) for job in snapshot.jobs if job.start}
    last_poll = only(Snapshot, messages)[-1].ts
    by_node = defaultdict(list)
    for job in runs.values():
        for allocation in job.allocations:
            by_node[allocation.node].append((job, allocation))
    for time, sample in messages:
        if isinstance(sample, Sample) and time < last_poll:
            seen = {job.id: (job.user, job.cpus, job.mem_limit, len(job.gpus or ())) for job in sample.jobs}
            for job, held in by_node[sample.node]:
                end = job.end or last_poll
                if job.start + 1000 < time < end:
                    assert seen.pop(job.id) == (job.user, held.cpus, held.mem, held.gpus)
                elif job.start <= time <= end + 1000:  # the scheduler keeps whole seconds
                    seen.pop(job.id, None)
            assert not seen


def test_snapshots_add_up(messages):
    for snapshot in only(Snapshot, messages):
        held = defaultdict(list)
        for job in snapshot.jobs:
            if job.state == "running":
                assert job.submit <= job.start <= snapshot.ts and job.time_used <= job.time_limit
                assert sum(allocation.cpus for allocation in job.allocations) == job.cpus
                for allocation in job.allocations:
                    held[allocation.node].append(allocation)
        assert len({job.id for job in snapshot.jobs}) == len(snapshot.jobs)
        for node in snapshot.nodes:
            minors = [minor for allocation in held[node.name] for minor in allocation.gpu_minors or ()]
            assert sum(allocation.cpus for allocation in held[node.name]) == node.cpus_alloc <= node.cpus
            assert len(minors) == len(set(minors)) == node.gpus_alloc <= node.gpus


def test_every_job_that_ends_is_accounted_for_once(messages, lives):
    finished = [run.job for run in only(FinishedRun, messages)]
    ended = {run_key(job) for snapshot in only(Snapshot, messages) for job in snapshot.jobs if job.end}
    assert sorted(map(run_key, finished)) == sorted(ended)
    assert len(finished) > 100
    for job in finished:
        if job.start < messages[0][0] and job.end < messages[0][0] + INTERVAL * 1000:
            continue  # it ran before any sample was taken
        sampled = sum(entry.cpu_s for held in job.allocations for entry in lives.get((job.id, held.node), [])[-1:])
        assert sampled - 0.1 <= job.cpu_s <= min(sampled + job.cpus * INTERVAL, job.cpus * (job.time_used + 1)) + 0.1


def test_the_workload_has_every_kind_of_job(messages):
    jobs = [job for snapshot in only(Snapshot, messages) for job in snapshot.jobs]
    assert any(job.state == "running" and job.nodes > 2 for job in jobs)
    assert any(job.state == "running" and job.display_id == f"{job.array_id}_1" for job in jobs)
    assert any(job.state == "pending" and job.count > 1 for job in jobs)
    assert all(job.reason and not job.allocations for job in jobs if job.state == "pending")


def test_a_node_sends_nothing_only_when_the_scheduler_knows_why(messages):
    heard = defaultdict(list)
    for time, message in messages:
        if isinstance(message, Sample):
            heard[message.node].append(time)
    excuses = set()
    for snapshot in only(Snapshot, messages)[:-1]:
        for node in snapshot.nodes:
            if not any(abs(time - snapshot.ts) <= INTERVAL * 1000 for time in heard[node.name]):
                excuses.add(tuple(node.flags))
    assert excuses == {("drain",), ("powered_down",)}


def test_healthy_jobs_include_the_hard_cases(lives):
    def shape(life):
        return "".join(
            "_" if (share := job.cpus_used / job.cpus) < 0.06 else "-" if share < 0.4 else "#" for job in life
        )

    def climbs_and_levels_off(life):
        return (
            len(life) > 70
            and life[1].mem * 1.2 < life[5].mem < life[10].mem / 1.2
            and life[69].mem < life[60].mem * 1.01
        )

    shapes = [shape(life) for life in lives.values()]
    assert any(shape.startswith("___#") for shape in shapes), "start-up"
    assert any("#___#" in shape for shape in shapes), "checkpoint"
    assert any("--------#" in shape for shape in shapes), "I/O phase"
    assert any(map(climbs_and_levels_off, lives.values()))
    entries = [job for life in lives.values() for job in life]
    assert any(job.mem + job.mem_cache > 0.999 * job.mem_limit for job in entries), "page cache at the limit"
    assert all(job.mem + job.mem_cache <= job.mem_limit and job.mem < 0.9 * job.mem_limit for job in entries)
