"""Which GPUs are a job's, under each of the ways in which Slurm numbers them."""

import random

import pytest

from nodetide_schemas.sample import Gpu, JobGpu
from nodetide_schemas.scheduler import Allocation, Job, Node
from tests.live.examples import T0, folded, part, sample, snapshot

# In the order of the PCI bus. By their device files they are c, d, a and b.
MINORS = {"a": 2, "b": 3, "c": 0, "d": 1}


def view_of(held, working, gpus=None, configured=4):
    """`held` has each job's IDX, and `working` its utilisation of each GPU on which it has a process."""
    busy = {uuid: util for uses in working.values() for uuid, util in uses.items()}
    gpus = gpus or [Gpu(uuid=uuid, minor=minor, util=busy.get(uuid, 0)) for uuid, minor in MINORS.items()]
    jobs = [
        Job(id=job, state="running", gpus=len(idx), allocations=[Allocation(node="g", gpus=len(idx), gpu_minors=idx)])
        for job, idx in held.items()
    ]
    parts = [part(job, gpus=[JobGpu(uuid=u, util=util) for u, util in working.get(job, {}).items()]) for job in held]
    polled = snapshot(nodes=[Node(name="g", available=True, gpus=configured)], jobs=jobs)
    return folded([sample("g", gpus=gpus, jobs=parts)], polled).view(T0)


def named(view, job):
    return [gpu.uuid for gpu in view.parts_of(view.jobs[job])[0].gpus]


@pytest.mark.parametrize(("own", "neighbours"), [("a", "b"), ("c", "d")], ids=["bus order", "file order"])
def test_a_busy_job_has_only_its_own_gpu_and_shows_the_order_for_its_neighbour(own, neighbours):
    view = view_of({"1": [0], "2": [1]}, {"1": {own: 0.95}})

    assert (named(view, "1"), view.job_states["1"].gpu_efficiency) == ([own], 0.95)
    assert (named(view, "2"), view.job_states["2"].gpu_efficiency) == ([neighbours], 0)


def test_a_gpu_is_not_named_while_the_order_is_unsure_but_its_use_may_still_be_known():
    view = view_of({"1": [0]}, {})

    assert (named(view, "1"), view.job_states["1"].gpus_used) == ([], 0)


@pytest.mark.parametrize(("busy", "used"), [("c", None), ("b", 0)])
def test_unclaimed_work_makes_use_unknown_only_on_a_gpu_that_may_be_the_jobs(busy, used):
    gpus = [Gpu(uuid=uuid, minor=minor, util=0.7 * (uuid == busy)) for uuid, minor in MINORS.items()]

    assert view_of({"1": [0]}, {}, gpus).job_states["1"].gpus_used == used


def test_gpus_on_which_both_orders_agree_are_named():
    assert named(view_of({"1": [0, 2]}, {}), "1") == ["a", "c"]


def test_no_gpu_is_named_by_number_where_neither_order_fits():
    view = view_of({"1": [0], "2": [1]}, {"1": {"d": 0.9}})

    assert (named(view, "1"), named(view, "2")) == (["d"], [])


def test_a_job_that_opens_every_gpu_has_only_as_many_as_it_holds():
    view = view_of({"1": [2]}, {"1": {"a": 0, "b": 0, "c": 0.9, "d": 0}})

    assert (named(view, "1"), view.job_states["1"].gpu_efficiency) == (["c"], 0.9)


def test_under_mig_a_number_is_never_taken_for_a_whole_gpu():
    slices = [Gpu(uuid=f"MIG-{number}", parent="a") for number in range(3)]
    gpus = [Gpu(uuid="a", minor=0), *slices, Gpu(uuid="b", minor=1, util=0)]
    view = view_of({"1": [1], "2": [0]}, {"1": {"MIG-1": None}}, gpus)

    assert (named(view, "1"), named(view, "2")) == (["MIG-1"], [])
    assert view.job_states["1"].gpus_used is view.job_states["2"].gpus_used is None


def test_a_node_counts_its_use_in_partitions_where_the_scheduler_does():
    gpus = [Gpu(uuid="a", util=0.5), *(Gpu(uuid=f"a/{number}", parent="a") for number in range(8))]
    node = view_of({}, {}, gpus, configured=8).node_states["g"]

    assert (node.gpus, node.gpus_used, node.gpu_busy) == (8, 4, 0.5)


def test_on_random_nodes_no_job_is_given_anothers_gpu():
    chance, untouched_named = random.Random(14), 0
    for _ in range(500):
        gpus = [Gpu(uuid=f"GPU-{place}", minor=minor, util=0) for place, minor in enumerate(chance.sample(range(8), 8))]
        slurms = [gpu.uuid for gpu in chance.choice([gpus, sorted(gpus, key=lambda gpu: gpu.minor)])]
        owners = chance.choices("1234", k=8)
        held = {job: [index for index, owner in enumerate(owners) if owner == job] for job in sorted(set(owners))}
        present = gpus[chance.random() < 0.2 :]
        touched = {gpu.uuid for gpu in present if chance.random() < 0.2}
        working = {job: {slurms[i]: 0.9 for i in idx if slurms[i] in touched} for job, idx in held.items()}
        view = view_of(held, working, present, configured=8)
        for job, idx in held.items():
            assert set(working[job]) <= set(named(view, job)) <= {slurms[index] for index in idx}
            untouched_named += len(named(view, job)) - len(working[job])
    assert untouched_named > 1000
