import random
from math import exp

import pytest

from nodetide_schemas.sample import JobGpu, Pressure, Traffic
from tests.detect.scene import GIB, START, Scene, gpu, rules


def uses(*minors, util=0.9):
    return [JobGpu(uuid=f"GPU-{minor}", util=util) for minor in minors]


@pytest.mark.parametrize(
    ("rule", "window", "symptom", "cure", "evidence"),
    [
        ("job_idle", 900, {"cpus_used": 0.01, "cpu_s": 4}, {"cpus_used": 8}, {"cpus": 8, "cpus_used": 0.01}),
        ("job_stalled", 900, {"cpus_used": 0.0}, {"cpus_used": 8}, {"cpu_s": 28_800}),
        ("job_serial", 900, {"cpus_used": 1.0}, {"cpus_used": 8}, {"efficiency": 0.125}),
        ("job_oversubscribed", 780, {"cpus_used": 16.0}, {"cpus_used": 8}, {"load": 16, "cpus": 8}),
        ("job_memory_near_limit", 300, {"mem": 15 * GIB}, {"mem": 8 * GIB}, {"share": 0.9375}),
        ("job_memory_over_requested", 1800, {"mem": 2 * GIB}, {"mem": 8 * GIB}, {"peak_share": 0.125}),
    ],
)
def test_a_fault_opens_once_after_its_window_and_resolves_once(rule, window, symptom, cure, evidence):
    scene = Scene()
    scene.run("7", **symptom)
    scene.run("8")
    assert scene.play(window - 40) == []
    (finding,) = scene.play(60)
    assert (finding.rule, finding.job, finding.user, finding.nodes) == (rule, "7", "ana", ["n001"])
    assert finding.id == f"{rule}:7@{START // 1000 - 3600}-{finding.opened // 1000}"
    assert evidence.items() <= finding.evidence.items()
    assert scene.play(3600) == scene.resolved == []
    scene.change("7", **cure)
    assert scene.play(600) == []
    assert [resolved.id for resolved in scene.resolved] == [finding.id]


@pytest.mark.parametrize(
    "measured",
    [
        pytest.param({"cpus_used": lambda s: 0 if s % 1800 < 600 else 8}, id="long checkpoint pauses"),
        pytest.param({"cpus_used": lambda s: 1 if s < 400 else 8}, id="a serial start"),
        pytest.param({"cpus_used": 0.05, "io": Traffic(read_rate=2e8)}, id="reading data"),
        pytest.param({"mem_cache": 8 * GIB, "mem_kernel_peak": 16 * GIB}, id="page cache at the limit"),
        pytest.param({"mem": lambda s: int(13 * GIB * min(1, s / 1800))}, id="memory that climbs and levels off"),
        pytest.param({"mem": lambda s: 6 * GIB + s % 600 * 10 * 2**20}, id="a sawtooth"),
        pytest.param({"mem": lambda s: 12 * GIB if s < 60 else GIB}, id="an early peak"),
        pytest.param({"cpus": 2, "cpus_used": 1.0}, id="one thread on a hyperthreaded core"),
        pytest.param({"cpus_used": None, "mem": None}, id="unknown is not zero"),
    ],
)
def test_healthy_jobs_raise_nothing(measured):
    scene = Scene(nodes=1)
    scene.run("7", age=0, **measured)
    assert scene.play(7200) == []


def test_a_blip_does_not_hide_a_stall():
    scene = Scene()
    scene.run("7", cpus_used=lambda s: 4 if s % 300 == 150 else 0)
    assert rules(scene.play(920)) == ["job_stalled"]
    assert scene.play(3600) == scene.resolved == []


def test_a_lagging_node_is_named():
    scene = Scene()
    scene.run("7", nodes=("n001", "n002", "n003"))
    scene.change("7", "n002", cpus_used=2.0)
    (finding,) = scene.play(920)
    assert (finding.rule, finding.nodes, finding.evidence["lowest_efficiency"]) == ("job_node_lagging", ["n002"], 0.25)


def test_a_job_on_many_nodes_gives_one_finding():
    scene = Scene(nodes=150)
    scene.run("7", nodes=list(scene.listed), cpus_used=0.0)
    (finding,) = scene.play(920)
    assert (finding.rule, finding.node_count, len(finding.nodes)) == ("job_stalled", 150, 100)


@pytest.mark.parametrize("scheduler", ["slurm", None])
def test_partial_totals_are_not_judged(scheduler):
    scene = Scene(scheduler=scheduler)
    scene.run("7", nodes=("n001", "n002"))
    scene.play(60)
    scene.change("7", "n001", cpus_used=0.0, mem=GIB)
    scene.silent.add("n002")
    assert [finding.rule for finding in scene.play(3600) if finding.job] == []


def test_a_suspended_job_is_not_stalled():
    scene = Scene()
    scene.run("7", cpus_used=0.0)
    scene.jobs["7"].state = "suspended"
    assert scene.play(3600) == []


@pytest.mark.parametrize("scheduler", ["fork", None])
def test_a_laptop_raises_nothing(scheduler):
    scene = Scene(nodes=1, scheduler=scheduler)
    scene.run("n001:4242", cpus_used=0.0, mem=GIB, gpus=uses(0, util=0.0))
    scene.run("n001:4243", cpus_used=1.0, mem=lambda s: GIB + s * 2**20)
    scene.readings["n001"] = {"strays": None, "gpus": [gpu(0, util=0.0, throttled=["power_cap"])]}
    scene.play(3600)
    scene.seconds += 9 * 3600  # the lid is closed
    scene.play(600)
    assert scene.changes == []


def test_load_is_blamed_on_the_job_that_waits_for_cpus():
    scene = Scene()
    scene.run("7", pressure=Pressure(cpu=0.9))
    scene.run("8", pressure=Pressure(cpu=0.0))
    scene.run("9", nodes=("n002",), cpus=32)
    scene.readings["n001"]["load"] = scene.readings["n002"]["load"] = (40.0, 40.0, 40.0)
    found = [(finding.rule, finding.job, finding.evidence["load"]) for finding in scene.play(920)]
    assert found == [("job_oversubscribed", "7", 32.4), ("job_oversubscribed", "9", 40)]


@pytest.mark.parametrize("step", [10, 200])
def test_a_leak_is_reported_with_the_time_left(step):
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s // step * step * GIB // 1000)  # the limit comes at 8,000 s
    (finding,) = scene.play(1220)
    assert finding.rule == "job_memory_growing"
    assert finding.evidence["seconds_left"] == pytest.approx(8000 - (finding.opened - START) / 1000, rel=0.2)


@pytest.mark.parametrize(
    ("time_constant", "level", "expected"),
    [(600, 0.85, []), (1000, 0.85, []), (1500, 0.85, []), (3000, 1.5, ["job_memory_growing"])],
)
def test_growth_that_slows_is_judged_by_where_it_will_end(time_constant, level, expected):
    scene = Scene(nodes=1)
    scene.run("7", mem=lambda s: int(16 * GIB * (level - (level - 0.3) * exp(-s / time_constant))))
    assert rules(scene.play(1220 if expected else 7200)) == expected


def test_a_leak_resolves_with_the_kill_though_the_scheduler_still_lists_the_job():
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s * GIB // 1000)
    scene.play(1500)
    scene.end("7", "out_of_memory")
    assert rules(scene.play(180)) == ["job_oom_killed"]
    assert rules(scene.resolved) == ["job_memory_growing"]


def test_a_young_job_that_had_levelled_off_gets_no_benefit_of_the_doubt():
    scene = Scene()
    scene.run("7", age=0, mem=lambda s: 4 * GIB + max(0, s - 900) * GIB // 250)
    assert rules(scene.play(900 + 1220)) == ["job_memory_growing"]


def test_a_leak_from_the_very_start_is_reported_before_the_limit():
    scene = Scene()
    scene.run("7", age=0, mem=lambda s: s * 16 * GIB // 2000)
    assert rules(scene.play(1900)) == ["job_memory_growing"]


def test_a_leak_that_the_time_limit_ends_first_is_left_alone():
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s * GIB // 1000, job={"time_limit": 3600 + 5000})
    assert scene.play(5000) == []


@pytest.mark.parametrize("witness", ["the job's counter", "the node's counter", "the scheduler", "all"])
def test_an_oom_kill_gives_one_finding_whoever_tells_of_it(witness):
    scene = Scene()
    scene.run("7")
    scene.run("8")
    scene.play(70 if witness == "the node's counter" else 60)
    if witness != "the scheduler":
        scene.readings["n001"]["oom_kills"] = 1
    if witness in ("the job's counter", "all"):
        scene.change("7", oom_kills=1)
        scene.play(20)
    scene.end("7", "out_of_memory" if witness in ("the scheduler", "all") else "failed")
    scene.play(300)
    assert [(finding.rule, finding.job) for finding in scene.changes if not finding.resolved] == [
        ("job_oom_killed", "7")
    ]


def test_a_step_that_was_killed_for_memory_is_found_though_its_job_completed():
    scene = Scene()
    scene.run("7")
    scene.play(60)
    scene.jobs["7"].failed_step_state = "out_of_memory"
    scene.end("7", "completed")
    assert rules(scene.play(120)) == ["job_oom_killed"]


@pytest.mark.parametrize(("swapped", "expected"), [(0, ["job_memory_over_requested"]), (14, [])])
def test_swapped_memory_is_needed_but_brings_no_job_nearer_its_limit(swapped, expected):
    scene = Scene()
    scene.run("7", mem=2 * GIB, mem_swap=swapped * GIB)
    assert rules(scene.play(2400)) == expected


def test_a_job_that_ends_while_a_neighbour_is_killed_is_not_blamed():
    scene = Scene()
    scene.run("7")
    scene.run("8")
    scene.play(70)
    scene.readings["n001"]["oom_kills"] = 1
    scene.change("8", oom_kills=1)
    scene.end("7", "completed")
    assert [finding.job for finding in scene.play(300)] == ["8"]


@pytest.mark.parametrize("minors_known", [True, False])
def test_a_gpu_that_is_held_but_never_touched_is_idle(minors_known):
    scene = Scene()
    scene.run("7", gpu_minors=[0, 1], gpus=uses(0), cpus_used=1.0)
    if not minors_known:
        scene.jobs["7"].allocations[0].gpu_minors = None
    scene.readings["n001"]["gpus"] = [gpu(0), gpu(1, util=0.0), gpu(2, util=0.0)]
    (finding,) = scene.play(920)
    assert (finding.rule, finding.evidence) == ("job_gpu_idle", {"gpus": 2, "gpus_idle": 1})


@pytest.mark.parametrize("own", [0, 1], ids=["file order", "bus order"])
def test_only_the_idle_job_is_blamed_however_slurm_numbers_gpus(own):
    scene = Scene()
    scene.listed["n001"].gpus = 2
    scene.run("7", gpu_minors=[0], gpus=uses(own, util=0.95))
    scene.run("8", gpu_minors=[1])
    scene.readings["n001"]["gpus"] = [gpu(minor, util=0.95 if minor == own else 0.0) for minor in (1, 0)]
    assert [(finding.rule, finding.job) for finding in scene.play(1800)] == [("job_gpu_idle", "8")]


def test_a_job_is_not_blamed_for_a_gpu_that_the_node_has_lost():
    scene = Scene()
    scene.listed["n001"].gpus = 3
    scene.run("7", gpu_minors=[0, 1], gpus=uses(0))
    scene.readings["n001"]["gpus"] = [gpu(0), gpu(2, util=0.0)]
    assert [(finding.rule, finding.jobs) for finding in scene.play(1800)] == [("node_gpu_missing", ["7"])]


def test_a_job_whose_hidden_processes_may_be_working_an_unnamed_gpu_is_not_idle():
    scene = Scene()
    scene.run("7", gpu_minors=[0], cpus_used=0.01)
    scene.readings["n001"]["gpus"] = [gpu(1), gpu(0, util=0.0)]
    assert scene.play(1800) == []


def test_a_gpu_of_unknown_use_is_not_idle_and_neither_is_its_job():
    scene = Scene()
    scene.run("7", gpu_minors=[0], gpus=uses(0, util=None), cpus_used=0.01)
    scene.readings["n001"]["gpus"] = [gpu(0, util=None)]
    assert scene.play(3600) == []


@pytest.mark.parametrize("interval", [10, 60])
@pytest.mark.parametrize(("low", "high", "expected"), [(90, 92, ["job_gpu_hung"]), (100, 150, []), (390, 392, [])])
def test_only_low_and_flat_power_is_a_hang(low, high, expected, interval):
    scene, noise = Scene(interval=interval), random.Random(1)
    scene.run("7", gpu_minors=[0], gpus=uses(0, util=1.0))
    scene.readings["n001"]["gpus"] = lambda _: [gpu(0, util=1.0, power_w=noise.uniform(low, high))]
    assert rules(scene.play(7200)) == expected


def test_a_job_that_outlives_its_end_gives_one_finding_for_all_its_nodes():
    scene = Scene()
    scene.run("7", nodes=("n001", "n002", "n003"))
    scene.run("8")
    scene.play(60)
    scene.change("8", procs=0)
    scene.end("7", "completed", lives_on=True)
    scene.end("8", lives_on=True)
    (finding,) = scene.play(320)
    assert (finding.rule, finding.job, finding.node_count) == ("node_leftover_job", "7", 3)
    del scene.jobs["7"]
    assert scene.play(3600) == scene.resolved == []


def test_a_new_job_is_no_leftover_while_the_poller_is_down():
    scene = Scene()
    scene.play(60)
    scene.polling = False
    scene.run("7", age=0)
    assert scene.play(3600) == []


def test_an_array_gives_one_finding_over_many_waves_of_tasks():
    scene = Scene()
    for wave in range(4):
        tasks = [str(100 + wave * 20 + task) for task in range(20)]
        for task in tasks:
            scene.run(task, age=0, cpus_used=1.0, job={"array_id": "99"})
        scene.play(1200)
        for task in tasks:
            scene.end(task)
    scene.play(300)
    opened, resolved = scene.changes
    assert (opened.rule, opened.job, opened.evidence["tasks"], opened.jobs[0]) == ("job_serial", "99", 20, "100")
    assert resolved.id == opened.id


def test_a_requeued_job_is_a_new_run():
    scene = Scene()
    scene.run("7", cpus_used=1.0)
    (first,) = scene.play(990)
    scene.run("7", age=0, cpus_used=1.0)
    (second,) = scene.play(1200)
    assert [finding.id for finding in scene.resolved] == [first.id] != [second.id]
