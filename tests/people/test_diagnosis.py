"""From samples with looks, through live state and the store, to the review of a job."""

import pytest
from msgspec.structs import replace

from nodetide_consumers.advice.inside_review import runs_to_look_inside
from nodetide_consumers.advice.review import review_job
from nodetide_consumers.advice.site import Site
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.serve.tasks import merge_tasks
from nodetide_consumers.store import open_store
from nodetide_schemas.codec import encode
from nodetide_schemas.inside import Inside, ProgramUse, StepUse, Threads
from nodetide_schemas.scheduler import Allocation, JobStep
from nodetide_schemas.state import JobDetail
from tests.history.make import GIB, MINUTE, T0, finished, job, part, sample, snapshot, write


def look(cpus_used, step="0", program="gmx", cpus=16, **more):
    threads = {name: more.pop(name) for name in Threads.__struct_fields__ if name in more}
    return Inside(
        seconds=60,
        cpus=cpus,
        cpus_used=cpus_used,
        steps=[StepUse(name=step, age=60, cpu_s=60 * cpus_used, cpus_used=cpus_used, mem=GIB)],
        programs=[ProgramUse(name=program, cpus_used=cpus_used, mem=GIB)],
        threads=Threads(**{"count": 17, "waiting": 0.0, "running": threads.get("busy", 0)} | threads),
        **more,
    )


HEALTHY = look(15.8, busy=16, busy_cpus=16)
PINNED = look(1, busy=16, busy_cpus=1, waiting=15)
SERIAL = look(1, step="1", program="merge", busy=1, busy_cpus=16)
ASLEEP = look(0)


def samples_of(node, looks):
    cpu_s, made = 0, []
    for minute, each in enumerate(looks, 1):
        cpu_s += 60 * each.cpus_used
        measured = part(cpus=16, cpu_s=cpu_s, cpus_used=each.cpus_used, mem=GIB, inside=each)
        made.append(sample(minute, node, ts=T0 + minute * MINUTE, interval=60.0, jobs=[measured]))
    return made


def review_of(store, *by_node, running=False, rolled_up=0, **described):
    """Each of `by_node` is a node's looks, a minute apart. The first `rolled_up` of them are in the roll-ups."""
    nodes = {f"n{number}": samples_of(f"n{number}", looks) for number, looks in enumerate(by_node, 1)}
    now = T0 + max(map(len, by_node)) * MINUTE
    held = {"cpus": 16 * len(nodes), "allocations": [Allocation(node=name, cpus=16) for name in nodes], **described}
    state = ClusterState()
    if running:
        state.add_snapshot(snapshot([job(**held)], ts=now), now)
        for each in (each for samples in nodes.values() for each in samples):
            state.add_sample(each, each.ts, encode(each))
    if store:
        write(store, [each for samples in nodes.values() for each in samples[:rolled_up]])
        store.roll_up()
        write(store, [each for samples in nodes.values() for each in samples[rolled_up:]])
        store.write_snapshot(snapshot([job(**held)], ts=now), now) if running else store.write_runs(
            [finished(end=now, **held)]
        )
    view, runs = state.view(now), store.job_runs("7") if store else []
    live = list(filter(None, [view.find_job("7")]))
    detail = JobDetail(job=merge_tasks(live, runs, now).states[0], runs=runs)
    detail.scheduled, detail.parts = (live[0].scheduled, view.parts_of(live[0])) if live else (runs[0].job, [])
    return review_job(detail, Site(), now, insides=store.job_insides(runs_to_look_inside(detail)) if store else None)


@pytest.fixture
def store(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/history.db", "c") as opened:
        yield opened


def causes(review):
    return [diagnosis.cause for diagnosis in review.diagnosis]


@pytest.mark.parametrize(
    ("each", "cause", "words"),
    [
        (PINNED, "pinned", "16 threads of `gmx` share one of the job's 16 CPUs, and wait 94% of the time."),
        (
            look(16, busy=64, busy_cpus=16, waiting=48),
            "oversubscribed",
            "64 threads of `gmx` compete for the job's 16 CPUs",
        ),
        (
            look(40, cpus=64, busy=40, busy_cpus=64),
            "oversubscribed",
            "40 threads of `gmx` compete for the job's 16 CPUs.",
        ),
        (
            look(15, busy=15, blocked=1, stuck=1, wait_channel="nfs_wait"),
            "blocked",
            "kernel, in `nfs_wait`, without any",
        ),
        (look(0.6, blocked=16, file_read_rate=2**20), "blocked", "waiting for files that move at 1 MiB/s"),
        (ASLEEP, "sleeping", "All 17 threads of the job are asleep"),
        (SERIAL, "serial", "In step 1, `merge` keeps only one of the job's 16 CPUs busy"),
        (look(0.3, blocked=8, mem_swap=4 * GIB, major_faults=900), "swapping", "has 4 GiB in swap"),
        (
            look(2, cpus=2, busy=16, busy_cpus=64, waiting=14, throttled=0.97),
            "throttled",
            "stopped in 97% of its periods",
        ),
        (replace(HEALTHY, mem_remote=0.9), "remote_memory", "90% of the job's memory is on a NUMA node"),
    ],
)
def test_each_cause_is_told_of_a_running_job_with_no_store_and_of_a_finished_one(store, each, cause, words):
    for review in (review_of(None, [each], running=True), review_of(store, [each] * 4)):
        assert causes(review) == [cause]
        assert words in review.diagnosis[0].summary


def test_looks_count_once_whether_or_not_they_are_rolled_up(store_url):
    with open_store(store_url, "c") as store:
        looks = [HEALTHY] * 3 + [PINNED] * 7
        before = review_of(store, looks, rolled_up=5)
        store.roll_up()
        assert review_of(store, looks) == before
    assert (before.diagnosis[0].evidence["seconds"], before.diagnosis[0].evidence["share"]) == (420, 0.7)
    assert [(each.name, each.cpu_s) for each in before.programs] == [("gmx", 3 * 60 * 15.8 + 420)]


@pytest.mark.parametrize(
    ("by_node", "options"),
    [
        pytest.param([[SERIAL, *[HEALTHY] * 8, ASLEEP]], {}, id="a serial start and a pause"),
        pytest.param([[*[HEALTHY] * 9, ASLEEP]], {"running": True}, id="a pause that has just begun"),
        pytest.param([[look(15, busy=15, blocked=1)] * 5], {}, id="a brief wait in the kernel"),
        pytest.param([[SERIAL] * 5], {"cpus_req": 1}, id="it asked for one CPU"),
        pytest.param([[SERIAL] * 5], {"gpus": 1}, id="one thread feeds a GPU"),
        pytest.param([[ASLEEP] * 5], {"gpus": 1}, id="it sleeps while a GPU may work"),
        pytest.param([[HEALTHY] * 5, [ASLEEP] * 5], {}, id="one node of two sleeps"),
        pytest.param([[SERIAL] * 3, [SERIAL] * 2], {}, id="one task on each node"),
    ],
)
def test_these_get_no_diagnosis(store, by_node, options):
    assert review_of(store, *by_node, **options).diagnosis == []


def test_a_job_that_hangs_late_is_told_within_two_looks(store):
    review = review_of(store, [HEALTHY] * 60 + [ASLEEP] * 2, running=True)
    assert "This is so now, and was seen for 2m 00s of 1h 02m." in review.diagnosis[0].summary


def test_a_many_node_job_names_the_node_or_is_serial_as_a_whole(store, tmp_path):
    (pinned,) = review_of(store, [HEALTHY] * 4, [PINNED] * 4).diagnosis
    assert (pinned.nodes, "seen on n2 for 4m" in pinned.summary) == (["n2"], True)
    with open_store(f"sqlite:///{tmp_path}/other.db", "c") as other:
        (serial,) = review_of(other, [HEALTHY] * 2 + [SERIAL] * 6, [HEALTHY] * 2 + [ASLEEP] * 6).diagnosis
    assert (serial.cause, serial.evidence["cpus"]) == ("serial", 32)


@pytest.mark.parametrize(
    ("each", "words"),
    [
        (look(4, busy=2, busy_cpus=16), "its threads do not show why"),
        (look(4, busy=16, busy_cpus=16, waiting=12), "CPUs that other work has taken"),
        (replace(look(4), threads=None), "hide its threads"),
    ],
)
def test_where_the_signals_do_not_tell_it_says_so(store, each, words):
    review = review_of(store, [each] * 4)
    assert review.diagnosis == []
    assert words in review.diagnosis_note


@pytest.mark.parametrize(("side_by_side", "expected"), [(1, ["serial"]), (16, [])])
def test_accounting_alone_finds_a_long_serial_step(store, side_by_side, expected):
    parallel = JobStep(name="0", start=T0, end=T0 + MINUTE, tasks=16, cpu_s=950)
    long = JobStep(name="1", title="merge", start=T0 + MINUTE, end=T0 + 5 * MINUTE, tasks=1, cpu_s=238)
    steps = [parallel, *(replace(long, name=str(number + 1)) for number in range(side_by_side))]
    review = review_of(store, [Inside(cpus_used=4)] * 5, steps=steps)
    assert (causes(review), review.steps) == (expected, steps)
    assert all(each.summary.startswith("Step 1, `merge`, keeps only one") for each in review.diagnosis)
