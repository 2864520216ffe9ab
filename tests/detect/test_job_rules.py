import random

import pytest

from nodetide_schemas.inside import Inside, Threads
from nodetide_schemas.sample import JobGpu, Pressure, Traffic
from tests.detect.scene import GIB, START, Scene, gpu, rules


def uses(*minors, util=0.9):
    return [JobGpu(uuid=f"GPU-{minor}", util=util) for minor in minors]


@pytest.mark.parametrize(
    ("rule", "window", "symptom", "cure", "evidence"),
    [
        ("job_idle", 900, {"cpus_used": 0.01, "cpu_s": 4}, {"cpus_used": 8}, {"cpus": 8, "cpus_used": 0.01}),
        ("job_stalled", 900, {"cpus_used": 0.0}, {"cpus_used": 8}, {"cpu_s": 28_800}),
        ("job_serial", 3620, {"cpus_used": 1.0}, {"cpus_used": 8}, {"efficiency": 0.125}),
        ("job_cpus_unused", 5420, {"cpus_used": 2.0}, {"cpus_used": 8}, {"efficiency": 0.25}),
        ("job_oversubscribed", 780, {"cpus_used": 16.0}, {"cpus_used": 8}, {"load": 16, "cpus": 8}),
        ("job_memory_near_limit", 300, {"mem": 15 * GIB}, {"mem": 8 * GIB}, {"share": 0.9375}),
    ],
)
def test_a_fault_opens_after_its_window_lapses_when_cured_and_resolves_with_its_job(
    rule, window, symptom, cure, evidence
):
    scene = Scene(nodes=1)
    scene.run("7", **symptom)
    scene.run("8")
    assert scene.play(window - 40) == []
    (finding,) = scene.play(60)
    assert (finding.rule, finding.job, finding.user, finding.nodes) == (rule, "7", "ana", ["n001"])
    assert finding.id == f"{rule}:7@{START // 1000 - 3600}-{finding.opened // 1000}"
    assert evidence.items() <= finding.evidence.items()
    assert scene.play(1800) == scene.updates == scene.resolved == []
    scene.change("7", **cure)
    assert scene.play(900) == scene.resolved == []
    (lapsed,) = scene.updates
    assert (lapsed.id, lapsed.revision, lapsed.severity, lapsed.lapsed > finding.opened) == (
        finding.id,
        1,
        "info",
        True,
    )
    scene.end("7", "failed")
    assert scene.play(180) == []
    assert [(each.id, each.severity, each.lapsed) for each in scene.resolved] == [(finding.id, finding.severity, None)]


@pytest.mark.parametrize(
    "measured",
    [
        pytest.param({"cpus_used": lambda s: 0 if s % 1800 < 600 else 8}, id="long checkpoint pauses"),
        pytest.param({"cpus_used": lambda s: 1 if s < 3000 else 8}, id="a serial start"),
        pytest.param({"cpus_used": lambda s: 1 if s % 3600 < 1800 else 8}, id="serial half of the time"),
        pytest.param({"cpus_used": lambda s: 0.05 if s < 3000 else 8, "io": Traffic(read_rate=2e8)}, id="reading data"),
        pytest.param({"mem_cache": 8 * GIB, "mem_kernel_peak": 16 * GIB}, id="page cache at the limit"),
        pytest.param({"mem": lambda s: 12 * GIB if s < 60 else GIB}, id="an early peak"),
        pytest.param({"cpus": 2, "cpus_used": 1.0}, id="one thread on a hyperthreaded core"),
        pytest.param({"cpus": 32, "cpus_used": 15.0}, id="one thread on each hyperthreaded core"),
        pytest.param({"cpus_used": None, "mem": None}, id="unknown is not zero"),
    ],
)
def test_healthy_jobs_raise_nothing(measured):
    scene = Scene(nodes=1)
    scene.run("7", age=0, **measured)
    scene.play(7200)
    scene.end("7", "completed")
    scene.play(300)
    assert scene.changes == []


def test_background_cpu_does_not_add_up_to_work():
    scene = Scene(nodes=1, interval=60)
    scene.run("7", age=0, cpus_used=lambda s: 0.25 if s < 30_000 else 0.02)
    assert rules(scene.play(33_000)) == ["job_cpus_unused", "job_idle"]


def test_one_process_that_works_keeps_a_job_on_many_nodes_from_being_idle():
    scene = Scene(nodes=20)
    scene.run("7", nodes=list(scene.listed), cpus_used=0.0)
    scene.change("7", "n001", cpus_used=1.0)
    assert scene.play(1200) == []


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
    assert [(each.rule, each.job, each.severity) for each in scene.changes if not each.resolved] == [
        ("job_oom_killed", "7", "warning")
    ]


def test_a_step_that_was_killed_for_memory_is_found_though_its_job_completed():
    scene = Scene()
    scene.run("7")
    scene.play(60)
    scene.jobs["7"].failed_step_state = "out_of_memory"
    scene.end("7", "completed")
    assert rules(scene.play(120)) == ["job_oom_killed"]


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
    (finding,) = scene.play(3660)
    assert (finding.rule, finding.evidence["gpus"], finding.evidence["gpus_idle"]) == ("job_gpu_idle", 2, 1)


@pytest.mark.parametrize("own", [0, 1], ids=["file order", "bus order"])
def test_only_the_idle_job_is_blamed_however_slurm_numbers_gpus(own):
    scene = Scene()
    scene.listed["n001"].gpus = 2
    scene.run("7", gpu_minors=[0], gpus=uses(own, util=0.95))
    scene.run("8", gpu_minors=[1])
    scene.readings["n001"]["gpus"] = [gpu(minor, util=0.95 if minor == own else 0.0) for minor in (1, 0)]
    assert [(finding.rule, finding.job) for finding in scene.play(3660)] == [("job_gpu_idle", "8")]


def test_a_job_is_not_blamed_for_a_gpu_that_the_node_has_lost():
    scene = Scene()
    scene.listed["n001"].gpus = 3
    scene.run("7", gpu_minors=[0, 1], gpus=uses(0))
    scene.readings["n001"]["gpus"] = [gpu(0), gpu(2, util=0.0)]
    assert [(finding.rule, finding.jobs) for finding in scene.play(3660)] == [("node_gpu_missing", ["7"])]


def test_a_job_whose_hidden_processes_may_be_working_an_unnamed_gpu_is_not_idle():
    scene = Scene()
    scene.run("7", gpu_minors=[0], cpus_used=0.01)
    scene.readings["n001"]["gpus"] = [gpu(1), gpu(0, util=0.0)]
    assert scene.play(3660) == []


def test_a_gpu_of_unknown_use_is_not_idle_and_neither_is_its_job():
    scene = Scene()
    scene.run("7", gpu_minors=[0], gpus=uses(0, util=None), cpus_used=0.01)
    scene.readings["n001"]["gpus"] = [gpu(0, util=None)]
    assert scene.play(3660) == []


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


def spinning_job(interval=10, power=(90, 92), **traffic):
    """Two nodes whose GPUs are fully busy at the given watts of 400."""
    scene, noise = Scene(nodes=2, interval=interval), random.Random(1)
    scene.run("7", nodes=list(scene.listed), gpu_minors=[0], gpus=uses(0, util=1.0), io=traffic.pop("io", None))
    for node in scene.readings.values():
        node["gpus"] = lambda _: [gpu(0, util=1.0, power_w=noise.uniform(*power))]
        node["net"] = Traffic(read_rate=3e4, write_rate=3e4)
    scene.readings["n002"].update(traffic)
    return scene


@pytest.mark.parametrize("working", [{"tensor_activity": 0.1}, {"mem_activity": 0.2}, {"nvlink_rate": 1e9}])
def test_a_gpu_whose_own_counters_show_work_is_not_hung(working):
    scene = spinning_job()
    scene.readings["n002"]["gpus"] = [gpu(0, util=1.0, power_w=91.0, **working)]
    assert scene.play(1800) == []


@pytest.mark.parametrize("interval", [10, 60])
@pytest.mark.parametrize(("power", "expected"), [((90, 92), ["job_gpu_hung"]), ((100, 150), []), ((390, 392), [])])
def test_only_low_and_flat_power_is_a_hang(power, expected, interval):
    assert rules(spinning_job(interval, power).play(720 if expected else 7200)) == expected


@pytest.mark.parametrize(
    "traffic",
    [
        pytest.param({"infiniband": Traffic(read_rate=1.5 * GIB, write_rate=1.5 * GIB)}, id="3 GiB/s on the fabric"),
        pytest.param({"net": Traffic(write_rate=5e7)}, id="Ethernet"),
        pytest.param({"lustre": Traffic(write_rate=3e5)}, id="a trickle to Lustre"),
        pytest.param({"io": lambda s: Traffic(write_rate=1e8 if s % 480 < 10 else 0)}, id="a brief checkpoint"),
        pytest.param({"net": None}, id="traffic is not measured"),
        pytest.param({"sources": {"infiniband": "permission denied"}}, id="the fabric cannot be read"),
    ],
)
def test_a_job_that_may_be_moving_data_is_not_hung(traffic):
    assert spinning_job(power=(127, 129), **traffic).play(7200) == []


def parallel_job(nodes=6):
    scene = Scene(nodes=nodes)
    scene.run("7", nodes=list(scene.listed), gpu_minors=[0], gpus=uses(0, util=None))
    for node in scene.readings.values():
        node["gpus"] = [gpu(0)]
    return scene


@pytest.mark.parametrize(
    ("node", "readings", "severity", "words"),
    [
        (
            "n004",
            {"gpus": [gpu(0, util=0.5, power_w=150.0)]},
            "warning",
            "GPU use is 50% against 90%, GPU power is 150",
        ),
        ("n004", {"gpus": [gpu(0, power_w=150.0)]}, "info", "GPU power is 150 W against 300 W"),
        ("n001", {"gpus": [gpu(0, util=0.5, power_w=150.0)]}, "info", "GPU use"),
    ],
    ids=["two signals", "one signal", "the first node"],
)
def test_the_node_that_stays_far_from_the_others_is_named(node, readings, severity, words):
    scene = parallel_job()
    scene.play(600)
    scene.readings[node].update(readings)
    assert scene.play(280) == []
    (finding,) = scene.play(80)
    assert (finding.rule, finding.nodes, finding.severity) == ("job_node_odd", [node], severity)
    assert words in finding.summary


def test_nodes_that_take_turns_differ_in_memory_or_form_two_groups_are_not_odd():
    turns, memory, groups = scenes = [parallel_job() for _ in range(3)]
    for number, node in enumerate(turns.readings.values()):
        node["gpus"] = lambda s, own=number: [gpu(0, util=0.4 if s // 120 % 6 == own else 0.9)]
    memory.change("7", "n003", mem=13 * GIB)
    groups.readings["n005"]["gpus"] = groups.readings["n006"]["gpus"] = [gpu(0, util=0.4)]
    assert [scene.play(1800) for scene in scenes] == [[], [], []]


@pytest.mark.parametrize(
    ("threads", "cpus_used", "expected"),
    [
        (Threads(count=8, busy=8, busy_cpus=1, waiting=7, program="gmx"), 1, ["job_threads_pinned"]),
        (Threads(count=8, blocked=1, stuck=1, program="gmx"), 0, ["job_threads_blocked"]),
        (Threads(count=8, busy=8, busy_cpus=8, waiting=4, blocked=1), 4, []),
    ],
    ids=["pinned", "blocked", "a neighbour takes its CPUs"],
)
def test_a_fault_of_the_threads_is_one_finding_though_few_samples_show_it(threads, cpus_used, expected):
    scene, look = Scene(nodes=1), Inside(seconds=60, cpus_used=cpus_used, threads=threads)
    scene.run("7", cpus_used=cpus_used, inside=lambda s: None if s % 60 else look)
    assert rules(scene.play(300)) == expected
    assert scene.play(7200) == scene.updates == []
