import pytest
from msgspec.structs import replace

from nodetide_consumers.detect.rules.node_stray_processes import NodeStrayProcessesSettings
from nodetide_schemas.sample import JobGpu, Pressure, StrayUse, Traffic
from tests.detect.scene import GIB, START, Scene, gpu, rules

MINER = [StrayUse(uid=1501, user="ben", procs=4, cpus_used=3.9)]


@pytest.mark.parametrize(
    ("rule", "window", "symptom"),
    [
        ("node_memory_exhausted", 120, {"mem_available": GIB}),
        ("node_memory_exhausted", 120, {"pressure": Pressure(mem_full=0.4)}),
        ("node_memory_exhausted", 120, {"swap": Traffic(read_rate=5e7, write_rate=5e7)}),
        ("node_stray_processes", 480, {"strays": MINER}),
        ("node_clock_wrong", 300, {"ts": lambda seconds: START + (seconds - 86_400) * 1000}),
    ],
)
def test_a_node_fault_opens_once_and_resolves_once(rule, window, symptom):
    scene = Scene()
    scene.run("7", nodes=("n002",))
    scene.readings["n002"] = symptom
    assert scene.play(window - 20) == []
    (finding,) = scene.play(1800)
    assert (finding.rule, finding.nodes, finding.jobs) == (rule, ["n002"], ["7"])
    assert finding.opened <= START + window * 1000
    scene.readings["n002"] = {}
    assert scene.play(300) == []
    assert [resolved.id for resolved in scene.resolved] == [finding.id]


def test_a_fault_that_returns_is_a_new_finding():
    scene = Scene()
    scene.readings["n001"]["mem_available"] = lambda seconds: GIB if seconds % 1200 < 600 else 64 * GIB
    first, second = scene.play(2400)
    assert [finding.id for finding in scene.resolved] == [first.id, second.id] != [first.id] * 2


@pytest.mark.parametrize("user", ["ben", "1501"])
def test_allowed_users_and_login_nodes_may_have_strays(user):
    scene = Scene(node_stray_processes=NodeStrayProcessesSettings(allowed_users=(user,)))
    scene.readings["n001"]["strays"] = MINER
    scene.readings["login"] = {"strays": [StrayUse(uid=7, procs=1, cpus_used=1.0)]}
    assert scene.play(1800) == []


@pytest.mark.parametrize(
    ("rule", "faulty"),
    [
        ("node_gpu_missing", []),
        ("node_gpu_throttled", [gpu(1, throttled=["thermal"])]),
        ("node_gpu_errors", [gpu(1, errors=2)]),
    ],
)
def test_a_faulty_gpu_is_reported_with_the_jobs_on_it(rule, faulty):
    scene = Scene()
    scene.listed["n001"].gpus = 2
    sound = gpu(0, errors=5, throttled=["power_cap"])  # old errors, and a busy GPU's usual reason
    scene.readings["n001"]["gpus"] = [sound, gpu(1)]
    for minor in (0, 1):
        scene.run(f"7{minor}", gpu_minors=[minor], gpus=[JobGpu(uuid=f"GPU-{minor}", util=0.9)])
    assert scene.play(600) == []
    scene.readings["n001"]["gpus"] = [sound, *faulty]
    (finding,) = scene.play(3600)
    assert (finding.rule, finding.nodes, finding.jobs) == (rule, ["n001"], ["71"])
    scene.readings["n001"]["gpus"] = [gpu(0), gpu(1)]
    scene.play(300)
    assert rules(scene.resolved) == [rule]


def test_old_gpu_errors_are_not_news_when_their_node_returns():
    scene = Scene(scheduler=None)
    scene.readings["n001"]["gpus"] = lambda seconds: [gpu(0, errors=int(seconds > 60))]
    scene.play(300)
    scene.silent.add("n001")
    scene.play(7200)
    scene.silent.clear()
    scene.play(300)
    assert rules(scene.changes) == ["node_gpu_errors"] * 2
    assert len(scene.resolved) == 1


@pytest.mark.parametrize("fault", [{"throttled": ["thermal"]}, {"errors": 1}])
def test_a_faulty_gpu_is_named_by_uuid_and_never_by_number(fault):
    scene, uuid = Scene(), "GPU-5fd4f087-86f3-7a43-b711-4771313afc50"
    card = replace(gpu(1), uuid=uuid, pci="0000:3b:00.0")
    scene.readings["n001"]["gpus"] = lambda seconds: [replace(card, **fault) if seconds > 60 else card, gpu(0)]
    (finding,) = scene.play(600)
    assert f" {uuid} (PCI 0000:3b:00.0)" in finding.summary and "GPU 1" not in finding.summary


@pytest.mark.parametrize(
    ("sources", "more"),
    [
        ({"cpu": "ok"}, ", and has no GPU driver loaded"),
        ({"nvidia": "ok"}, ""),
        ({"nvidia": "NVML: Driver Not Loaded"}, ""),
        ({"nvidia": "NVML: RM has detected an NVML/RM version mismatch."}, ""),
        ({"nvidia": "NVML, GPU 0: GPU is lost"}, ""),
    ],
)
@pytest.mark.parametrize("mended", ["driver", "configuration"])
def test_a_node_without_a_working_driver_misses_all_its_gpus(sources, more, mended):
    scene = Scene()
    scene.listed["n001"].gpus = 4
    scene.readings["n001"] = {"sources": sources}
    scene.run("7", gpu_minors=[0])
    (finding,) = scene.play(7200)
    assert (finding.summary, finding.jobs, scene.resolved) == (f"Node n001 shows 0 of its 4 GPUs{more}.", ["7"], [])
    scene.end("7")
    if mended == "driver":
        scene.readings["n001"] = {"gpus": [gpu(minor) for minor in range(4)]}
    else:
        scene.listed["n001"].gpus, scene.readings["n001"] = 0, {}
    scene.play(3900)
    assert rules(scene.resolved) == ["node_gpu_missing"]


@pytest.mark.parametrize(
    "reading",
    [
        {"sources": {"nvidia": "nvidia-ml-py is not installed"}},
        {"sources": {"nvidia": "NVML: NVML Shared Library Not Found"}},
        {"sources": {"nvidia": "released on request"}},
        {"gpus_unread": True},
    ],
)
def test_an_agent_that_cannot_read_gpus_has_lost_none(reading):
    scene = Scene()
    scene.listed["n001"].gpus = 2
    scene.readings["n001"] = reading
    assert scene.play(1800) == []


def test_gpus_that_the_agent_let_go_of_are_not_missing():
    scene = Scene()
    scene.readings["n001"] = {"gpus": [gpu(0)]}
    scene.play(60)
    scene.readings["n001"] = {"sources": {"nvidia": "released on request"}}
    assert scene.play(300) == []


@pytest.mark.parametrize("then", [{"gpus": [gpu(0)]}, {"sources": {"nvidia": "the driver does not answer"}}])
def test_a_lost_gpu_is_noticed_without_a_scheduler(then):
    scene = Scene(scheduler=None)
    scene.readings["n001"] = {"gpus": [gpu(0), gpu(1)]}
    scene.play(60)
    scene.readings["n001"] = then
    (finding,) = scene.play(7200)
    assert (finding.rule, finding.evidence["gpus_expected"], scene.resolved) == ("node_gpu_missing", 2, [])


def test_only_a_node_that_should_be_up_is_silent():
    scene = Scene(nodes=6)
    scene.play(60)
    scene.silent |= {"n001", "n002", "n003", "n004"}
    scene.listed["n002"].flags = ["drain"]
    scene.listed["n003"].flags = ["powered_down"]
    scene.listed["n004"].state, scene.listed["n004"].available = "down", False
    assert scene.play(100) == []
    (finding,) = scene.play(1800)
    assert (finding.rule, finding.nodes) == ("node_silent", ["n001"])


def test_each_dead_rack_gives_one_finding_until_its_last_node_is_back():
    scene = Scene(nodes=60)
    names = list(scene.listed)
    scene.play(60)
    for start in (0, 10, 20):  # the rack takes half a minute to die
        scene.silent.update(names[start : start + 10])
        scene.play(10)
    (first,) = scene.play(600)
    scene.silent.update(names[40:])
    (second,) = scene.play(600)
    assert (first.nodes, second.nodes) == (names[:30], names[40:])
    scene.silent = {"n007"}
    assert scene.play(7200) == []
    assert [finding.id for finding in scene.resolved] == [second.id]
    (update,) = scene.updates
    assert (update.id, update.revision, update.nodes, update.node_count) == (first.id, 1, ["n007"], 1)
    assert update.summary.startswith("Node n007 has sent no sample for 2")
    scene.listed["n007"].flags = ["drain"]
    assert scene.play(300) == []
    assert [finding.id for finding in scene.resolved] == [second.id, first.id]
    assert scene.resolved[1].nodes == names[:30]


def test_a_node_that_came_back_is_not_hidden_by_its_racks_finding_when_it_dies_again():
    scene = Scene(nodes=6)
    scene.silent = {"n001", "n002", "n003", "n004"}
    scene.play(300)
    scene.silent.remove("n002")
    scene.play(300)
    scene.silent.add("n002")
    assert [finding.nodes for finding in scene.play(140)] == [["n002"]]
    assert scene.resolved == []


@pytest.mark.parametrize("nodes", [2, 120])
@pytest.mark.parametrize("stall", ["samples", "everything", "a jump in time"])
def test_a_stalled_pipeline_gives_one_finding(stall, nodes):
    scene = Scene(nodes=nodes)
    scene.run("7", nodes=list(scene.listed))
    scene.play(60)
    if stall == "a jump in time":
        scene.seconds += 30 * 86_400 if nodes == 2 else 900
    else:
        scene.silent, scene.polling = set(scene.listed), stall == "samples"
        scene.play(1200)
    scene.silent, scene.polling = set(), True
    scene.play(600)
    opened, resolved = scene.changes
    assert (opened.rule, opened.node_count, resolved.id) == ("node_silent", nodes, opened.id)


def test_slow_agents_are_not_silent():
    assert Scene(interval=300).play(7200) == []


def test_a_backlog_is_not_the_present():
    scene = Scene(scheduler=None)
    scene.readings["n001"] = {"age": 3600.0, "mem_available": GIB}
    assert scene.play(1800) == []


@pytest.mark.parametrize(("new_job", "expected"), [(False, ["node_novelty"]), (True, [])])
def test_novelty_is_information_about_what_no_job_explains(new_job, expected):
    scene = Scene(nodes=1)
    assert scene.play(4 * 3600) == []
    scene.readings["n001"]["cpu_busy"] = 0.95
    if new_job:
        scene.run("7")
    found = scene.play(1800)
    assert rules(found) == rules(scene.resolved) == expected
    assert all(finding.severity == "info" and finding.evidence["cpu_busy"] == 0.95 for finding in found)


def test_a_login_node_is_judged_as_a_machine_and_its_sessions_as_nothing():
    scene = Scene()
    idle_and_full = {"since": 0, "cpus": 8, "cpus_used": 0.0, "mem": 16 * GIB, "mem_limit": 16 * GIB, "oom_kills": 1}
    scene.parts["login1:700", "login1"] = idle_and_full
    scene.readings["login1"] = {"mem_available": 0}
    assert [(finding.rule, finding.jobs) for finding in scene.play(2400)] == [("node_memory_exhausted", [])]
    scene.silent.add("login1")
    assert scene.play(600) == []


def test_the_processes_of_a_job_that_cannot_be_named_yet_are_no_strays():
    scene = Scene()
    for node, unnamed_jobs in (("n001", 1), ("n002", 0)):
        scene.readings[node]["strays"] = [StrayUse(uid=1500, procs=3, cpus_used=4.0, unnamed_jobs=unnamed_jobs)]
    assert [finding.nodes for finding in scene.play(1800)] == [["n002"]]
