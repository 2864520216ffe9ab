"""Each fault shows in the messages where and when its ground truth says, and not before."""

from collections import defaultdict
from statistics import median

import pytest

from nodetide_agent.simulator.fleet import Fleet
from nodetide_agent.simulator.injector import FAULT_KINDS
from nodetide_consumers.detect.rules import RULE_NAMES
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings.simulate import SimulateSettings

INTERVAL = 120


class Recording:
    """A small, otherwise healthy fleet, from before one fault until after it."""

    def __init__(self, kind, seed):
        nodes = {"job_node_lagging": 12, "job_node_odd": 24}.get(kind, 4)
        is_wide = nodes > 4 or kind in ("job_cpus_unused", "job_threads_pinned") or (seed % 2 and kind != "job_serial")
        queue = "gpu" if "gpu" in kind else "mpi" if is_wide else "shared"
        settings = SimulateSettings(nodes=nodes, seed=seed, fault_rate=0, queues=(queue,))
        fleet = Fleet(settings, interval=INTERVAL, poll_interval=240)
        self.messages = list(fleet.messages(600))
        self.fault = fault = fleet.inject(kind)
        self.messages += fleet.messages((fault.end - fleet.start_ms) / 1000 + 600)
        assert fleet.faults == [fault]
        self.runs = [
            run.job
            for _, run in self.messages
            if isinstance(run, FinishedRun) and fault.job and fault.job in (run.job.id, run.job.array_id)
        ]
        own = [(time, it) for time, it in self.messages if isinstance(it, Sample) and it.node in fault.nodes]
        self.before = [(time, sample) for time, sample in own if time <= fault.onset]
        self.during = [(time, sample) for time, sample in own if fault.onset < time < fault.end]
        self.after = [(time, sample) for time, sample in own if time > fault.end]

    def entries(self, samples):
        ids = {run.id for run in self.runs}
        return [job for _, sample in samples for job in sample.jobs if job.id in ids]


def busy(job):
    return job.cpus_used / job.cpus


def filled(job):
    return job.mem / job.mem_limit


@pytest.fixture(params=[0, 1, 2, pytest.param(3, marks=pytest.mark.full), pytest.param(4, marks=pytest.mark.full)])
def seed(request):
    return request.param


def test_there_is_a_fault_for_every_rule():
    assert set(FAULT_KINDS) == set(RULE_NAMES) - {"node_novelty", "node_name_clash"}


def test_a_long_run_injects_every_kind_and_never_two_on_a_node():
    fleet = Fleet(SimulateSettings(nodes=130, fault_rate=3), interval=3600, poll_interval=3600)
    list(fleet.messages(24 * 3600))
    assert {fault.kind for fault in fleet.faults} == set(FAULT_KINDS)
    assert 300 < len(fleet.faults) < 500
    assert any(fault.kind == "node_silent" and len(fault.nodes) > 10 for fault in fleet.faults), "a dead rack"
    assert any(fault.details.get("tasks", 1) > 2 for fault in fleet.faults), "a faulty array"
    free_from = defaultdict(int)
    for fault in fleet.faults:
        assert set(fault.also) <= set(RULE_NAMES)
        for node in fault.nodes:
            assert free_from[node] < fault.onset
            free_from[node] = fault.end


def test_an_unknown_kind_is_refused():
    with pytest.raises(NodetideError, match="no fault 'idle': choose from job_idle"):
        Fleet(SimulateSettings(faults=("idle",)))


def test_a_fault_with_nowhere_to_go_is_not_recorded():
    fleet = Fleet(SimulateSettings(nodes=2, queues=("shared",), fault_rate=0))
    assert fleet.inject("job_gpu_idle") is None
    list(fleet.messages(60))
    assert fleet.faults == []


JOB_SIGNS = {
    "job_idle": lambda job: busy(job) < 0.03,
    "job_stalled": lambda job: busy(job) < 0.04 and not job.io.read_rate,
    "job_node_lagging": lambda job: busy(job) < 0.5,
    "job_node_odd": lambda job: busy(job) < 0.78 and job.pressure.io > 0.15,
    "job_cpus_unused": lambda job: busy(job) < 0.3,
    "job_threads_pinned": lambda job: bool(job.inside) and job.inside.threads.busy_cpus in (1, 2),
    "job_threads_blocked": lambda job: bool(job.inside and job.inside.threads.stuck),
    "job_serial": lambda job: job.cpus >= 8 and job.cpus_used <= 1.2,
    "job_oversubscribed": lambda job: job.procs >= 1.5 * job.cpus and job.pressure.cpu > 0.4,
    "job_memory_near_limit": lambda job: filled(job) > 0.9,
    "job_memory_over_requested": lambda job: filled(job) < 0.3,
    "job_gpu_idle": lambda job: len(job.gpus) < job.cpus / 16 or job.gpus[0].util < 0.15,
}


@pytest.mark.parametrize("kind", JOB_SIGNS)
def test_a_job_fault_shows_from_its_onset(kind, seed):
    recording = Recording(kind, seed)
    during, before = recording.entries(recording.during), recording.entries(recording.before)
    assert len(during) > 40
    # Start-up and pauses hide some signs, and mimic others.
    assert median(map(JOB_SIGNS[kind], during)) == 1
    assert len(before) < 5 or median(map(JOB_SIGNS[kind], before)) == 0
    assert all(abs(run.end - recording.fault.end) <= 1000 for run in recording.runs)


def test_the_other_nodes_of_a_lagging_job_work(seed):
    recording = Recording("job_node_lagging", seed)
    others = [
        (time, it) for time, it in recording.messages if isinstance(it, Sample) and it.node not in recording.fault.nodes
    ]
    assert len(recording.fault.nodes) == 1
    assert median(map(busy, recording.entries(others))) > 0.7


def test_a_leak_reaches_the_limit_and_is_killed(seed):
    recording = Recording("job_memory_growing", seed)
    shares = list(map(filled, recording.entries(recording.during)))
    assert shares[0] < 0.7 and shares[0] < shares[len(shares) // 2] < shares[-1] and shares[-1] > 0.88
    assert [run.state for run in recording.runs] == ["out_of_memory"]


def test_an_oom_kill_is_counted_by_the_node_and_by_accounting(seed):
    recording = Recording("job_oom_killed", seed)
    assert (recording.before[-1][1].oom_kills, recording.after[0][1].oom_kills) == (0, 1)
    assert all(job.oom_kills == 1 for job in recording.entries(recording.during))
    assert [run.state for run in recording.runs] == ["out_of_memory"]


def test_a_hung_gpu_is_fully_utilised_at_low_flat_power(seed):
    recording = Recording("job_gpu_hung", seed)
    uuid = recording.entries(recording.during)[0].gpus[0].uuid
    readings = [gpu for _, sample in recording.during for gpu in sample.gpus if gpu.uuid == uuid]
    watts = [gpu.power_w for gpu in readings]
    assert {gpu.util for gpu in readings} == {1.0}
    assert max(watts) < 0.4 * readings[0].power_limit_w and max(watts) - min(watts) < 3


NODE_SIGNS = {
    "node_memory_exhausted": lambda time, sample: sample.mem_available < 0.05 * sample.mem_total,
    "node_stray_processes": lambda time, sample: any(stray.cpus_used > 0.5 for stray in sample.strays),
    "node_clock_wrong": lambda time, sample: abs(sample.ts - time) > 100_000,
    "node_gpu_missing": lambda time, sample: len(sample.gpus) == 3,
    "node_gpu_throttled": lambda time, sample: any({"thermal", "hardware"} & {*gpu.throttled} for gpu in sample.gpus),
    "node_gpu_degraded": lambda time, sample: any(gpu.health.xids for gpu in sample.gpus),
    "node_gpu_app_error": lambda time, sample: any(gpu.health.xids for gpu in sample.gpus),
    "node_gpu_errors": lambda time, sample: any(gpu.errors for gpu in sample.gpus),
}


@pytest.mark.parametrize("kind", NODE_SIGNS)
def test_a_node_fault_shows_from_its_onset_to_its_end(kind, seed):
    recording, shows = Recording(kind, seed), NODE_SIGNS[kind]
    assert {shows(*it) for it in recording.before} == {False}
    assert {shows(*it) for it in recording.during} == {True}
    assert {shows(*it) for it in recording.after} == {kind == "node_gpu_errors"}


def test_a_silent_node_is_up_as_far_as_the_scheduler_knows(seed):
    recording = Recording("node_silent", seed)
    assert recording.before and not recording.during
    assert recording.after[0][1].epoch != recording.before[-1][1].epoch
    snapshots = [it for _, it in recording.messages if isinstance(it, Snapshot) and it.ts > recording.fault.onset]
    nodes = [node for snapshot in snapshots for node in snapshot.nodes if node.name in recording.fault.nodes]
    assert {(node.available, *node.flags) for node in nodes} == {(True,)}


def test_a_leftover_job_outlives_its_run(seed):
    recording = Recording("node_leftover_job", seed)
    (run,) = recording.runs
    assert abs(run.end - recording.fault.onset) <= 1000
    assert len(recording.entries(recording.during)) == len(recording.during) > 10
    assert not recording.entries(recording.after)
