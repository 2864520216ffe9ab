import pytest
from msgspec.structs import replace

from nodetide_consumers.live.view import UserView
from nodetide_consumers.model.viewer import Viewer
from nodetide_schemas.sample import Gpu, JobGpu, StrayUse
from nodetide_schemas.scheduler import Allocation, Job, Node
from tests.live.examples import GIB, SAMPLES, SNAPSHOT, T0, folded, part, sample, snapshot


def view_of(samples=SAMPLES, polled=SNAPSHOT):
    return folded(samples, polled).view(T0)


def test_a_job_is_summed_over_its_nodes_and_the_schedulers_cpu_count_wins():
    view = view_of()
    job = view.job_states["101"]

    assert (job.name, job.account, job.queues, job.time_limit) == ("lattice", "physics", ["short"], 3600)
    assert (job.nodes_reporting, job.cpus_alloc, job.cpus_used, job.cpu_efficiency, job.cpu_s) == (2, 12, 9, 0.75, 5400)
    assert (job.mem_used, job.mem_cache, job.mem_efficiency) == (6 * GIB, 2 * GIB, 0.25)
    assert [(each.node, each.cpus_alloc) for each in view.parts_of(view.jobs["101"])] == [("n1", 8), ("n2", 4)]


def test_swapped_memory_counts_in_what_a_job_needs_but_not_in_what_it_has_resident():
    swapping = replace(SAMPLES[1], jobs=[replace(SAMPLES[1].jobs[0], mem_swap=6 * GIB)])
    view = view_of([SAMPLES[0], swapping])

    for totals in (view.job_states["101"], view.groups["user"]["ana"]):
        assert (totals.mem_used, totals.mem_swap, totals.mem_efficiency) == (6 * GIB, 6 * GIB, 0.5)
    assert view_of([swapping], None).job_states["101"].mem_swap == 6 * GIB


def test_a_job_that_cannot_be_named_yet_counts_for_its_owner_and_a_stray_does_not():
    unnamed = StrayUse(uid=1500, user="ana", procs=3, cpus_used=2.0, mem=GIB, unnamed_jobs=1)
    view = view_of([SAMPLES[0], replace(SAMPLES[1], strays=[unnamed])])
    ana = view.groups["user"]["ana"]

    assert (ana.jobs_running, ana.cpus_used, ana.mem_used, ana.cpu_efficiency) == (1, 11, 7 * GIB, 0.75)
    assert view.groups["user"]["bernhard"].cpus_used is None
    assert UserView(view, Viewer("bernhard")).groups["cluster"][""].cpus_used is None


def test_a_partial_total_says_so_and_gives_no_efficiency():
    view = view_of(SAMPLES[1:])
    job, user = view.job_states["101"], view.groups["user"]["ana"]

    assert (job.nodes, job.nodes_reporting, job.cpus_used, job.cpu_efficiency) == (2, 1, 3, None)
    assert (user.jobs_partial, user.cpu_efficiency) == (1, None)
    assert view.groups["cluster"][""].cpu_efficiency == 2 / 16
    assert [each.measured is None for each in view.parts_of(view.jobs["101"])] == [True, False]


def test_groups_count_array_tasks_and_jobs_in_several_queues_once_each():
    groups = view_of().groups
    whole = groups["cluster"][""]

    assert (whole.jobs_running, whole.jobs_pending, whole.cpus_pending, whole.gpus_pending) == (2, 6, 22, 3)
    assert whole.pending_reasons == {"Priority": 5, "Dependency": 1}
    assert (whole.pending_waits.counts, whole.pending_waits.total_s) == ([0, 5, 0, 0, 1, 0, 0, 0, 0, 0], 8200)
    assert whole.cpu_efficiency == pytest.approx(11 / 28, abs=1e-4)
    queues = {name: (queue.jobs_pending, queue.cpus_alloc, queue.nodes) for name, queue in groups["queue"].items()}
    assert queues == {"short": (5, 12, 2), "long": (5, 0, 2), "gpu": (1, 16, 1)}
    assert groups["account"]["physics"].fair_share == 0.25


def test_samples_alone_give_users_and_leave_the_unknown_absent():
    samples = [
        sample("a", jobs=[part("1", cpus=4, cpus_used=1.0), part("2", None, uid=1500, mem=GIB)]),
        sample("b", jobs=[part("1", None, cpus=4, cpus_used=3.0)]),
    ]
    users = view_of(samples, None).groups["user"]

    assert (users["ana"].jobs_running, users["ana"].cpus_used, users["ana"].cpu_efficiency) == (1, 4, 0.5)
    assert (users["ana"].mem_used, users["ana"].jobs_pending) == (None, None)
    assert (users["1500"].mem_used, users["1500"].cpus_used) == (GIB, None)


def test_a_poller_alone_gives_allocations():
    view = view_of([])

    assert (view.capacity.nodes, view.capacity.nodes_up, view.capacity.cpus_alloc) == (4, 0, 28)
    assert (view.groups["user"]["ana"].cpus_alloc, view.groups["user"]["ana"].cpus_used) == (12, None)


@pytest.mark.parametrize(
    ("host", "scheduled", "names"),
    [
        ("cn1.example.org", [("cn1", None)], ["cn1"]),
        ("cn1", [("cn1.example.org", None)], ["cn1.example.org"]),
        ("CN1", [("cn1", None)], ["cn1"]),
        ("host7", [("cn1", "host7.example.org")], ["cn1"]),
        ("cn1.east", [("cn1.west", None)], ["cn1.east", "cn1.west"]),
        ("cn1", [("cn1.east", None), ("cn1.west", None)], ["cn1", "cn1.east", "cn1.west"]),
        ("10.0.0.1", [("10.0.0.2", None)], ["10.0.0.1", "10.0.0.2"]),
    ],
)
def test_host_names_match_whether_short_or_qualified(host, scheduled, names):
    nodes = [Node(name=name, hostname=hostname, available=True) for name, hostname in scheduled]

    assert sorted(view_of([sample(host)], snapshot(nodes=nodes)).nodes) == names


def test_a_renamed_agent_does_not_count_its_jobs_twice():
    view = view_of([*SAMPLES, replace(SAMPLES[0], node="n1")])

    assert (len(view.nodes), view.job_states["101"].cpus_used) == (4, 9)


def test_a_held_but_untouched_gpu_is_attributed_from_the_allocation():
    view = view_of()
    (held,) = view.parts_of(view.jobs["202"])
    job = view.job_states["202"]

    assert [(gpu.uuid, gpu.touched, gpu.util) for gpu in held.gpus] == [("GPU-1", True, 0.9), ("GPU-3", False, 0)]
    assert (job.gpus_alloc, job.gpus_used, job.gpu_efficiency, job.gpu_mem) == (2, 0.9, 0.45, 5 * GIB)


def gpu_job(gpus, uses=None, minors=None, others=()):
    job = Job(id="1", state="running", gpus=1, allocations=[Allocation(node="g", gpus=1, gpu_minors=minors)])
    polled = snapshot(nodes=[Node(name="g", available=True, gpus=2)], jobs=[job])
    view = view_of([sample("g", gpus=gpus, jobs=[part("1", gpus=uses), *others])], polled)
    return view.job_states["1"], view.parts_of(view.jobs["1"])[0].gpus


def test_a_schedulers_gpu_index_finds_an_amd_device():
    _, held = gpu_job([Gpu(uuid="a", minor=128, util=0), Gpu(uuid="b", minor=129, util=0)], minors=[1])

    assert [gpu.uuid for gpu in held] == ["b"]


def test_a_missing_gpu_is_not_mistaken_for_its_neighbour():
    job, held = gpu_job([Gpu(uuid="b", minor=1, util=0.5)], minors=[0])

    assert (held, job.gpus_used) == ([], None)


def test_unknown_mig_utilisation_is_not_idle():
    gpus = [Gpu(uuid="a", minor=0), Gpu(uuid="MIG-1", parent="a"), Gpu(uuid="b", minor=1, util=0)]
    job, held = gpu_job(gpus, [JobGpu(uuid="MIG-1", mem=GIB)], minors=[0])

    assert ([gpu.uuid for gpu in held], job.gpus_used, job.gpu_efficiency) == (["MIG-1"], None, None)


def test_a_shared_gpus_work_is_not_credited_to_a_job_that_did_none():
    other = part("2", gpus=[JobGpu(uuid="a", util=0.8)])
    job, _ = gpu_job([Gpu(uuid="a", minor=0, util=0.8)], minors=[0], others=[other])

    assert job.gpus_used == 0


@pytest.mark.parametrize(("spare_util", "used"), [(0.0, 0), (0.7, None)])
def test_an_unnamed_gpu_is_idle_only_if_all_untouched_ones_are(spare_util, used):
    job, _ = gpu_job([Gpu(uuid="a", minor=0, util=0), Gpu(uuid="b", minor=1, util=spare_util)])

    assert job.gpus_used == used
