"""NVIDIA through the real nvidia-ml-py on a fake driver library, and AMD on a made-up sysfs."""

import sys
from pathlib import Path

import psutil
import pytest

from nodetide_agent.node.collectors import registry as sources
from nodetide_agent.node.gpus import nvidia
from tests.detect.scene import Scene
from tests.node.machine import GIB, SCOPE, Machine, values
from tests.services.processes import find_program, run_checked, wait_until


@pytest.fixture(scope="module")
def library_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).with_name("fake_nvml.c")
    run_checked([find_program("cc", "gcc"), "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source])
    return folder


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(sources, "_PATIENCE_S", 60)


@pytest.fixture
def fault(machine, library_folder, tmp_path, monkeypatch):
    """Gives the machine NVIDIA GPUs. Writing to the file that it returns breaks them."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library_folder))
    monkeypatch.setenv("FAKE_NVML_FAULT", str(tmp_path / "fault"))
    monkeypatch.setattr(nvidia, "_RETRY_AFTER_S", 0.2)
    machine.write("proc", {"driver/nvidia/version": "NVRM version: fake", "loadavg": "1 2 3"})
    return tmp_path / "fault"


def add_process(machine, job, pid):
    machine.write(f"{SCOPE}/job_{job}", {"cpu.stat": "usage_usec 1"})
    machine.write(f"proc/{pid}", {"cgroup": f"0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"})


def helpers():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "nodetide_agent.node.gpus.nvml_helper" in child.cmdline()]


def test_each_gpu_and_mig_device(machine, fault):
    sample = machine.take()
    assert [values(gpu, "uuid parent minor util errors throttled") for gpu in sample.gpus] == [
        ("GPU-0", None, 2, 0.8, 2, ["power_cap"]),
        ("GPU-1", None, 0, 0.8, None, []),
        ("GPU-2", None, 1, None, 2, []),
        ("MIG-3", "GPU-2", None, None, None, None),
    ]
    assert [gpu.pci for gpu in sample.gpus] == ["0000:3b:00.0", "0000:3c:00.0", "0000:3d:00.0", None]
    details = values(sample.gpus[0], "model mem_used mem_total power_w power_limit_w temperature_c")
    assert details == ("Fake A100", GIB, 40 * GIB, 250.5, 300, 61)
    assert sample.sources["nvidia"] == "ok" and "pynvml" not in sys.modules


def test_jobs_have_whole_shared_and_mig_devices(machine, fault):
    for job, pid in ((1, 100), (1, 200), (2, 201), (3, 202), (4, 400), (5, 999)):
        add_process(machine, job, pid)
    assert {job.id: [values(gpu, "uuid util mem") for gpu in job.gpus or ()] for job in machine.take().jobs} == {
        "1": [("GPU-0", 0.8, GIB), ("GPU-1", 0.5, GIB)],
        "2": [("GPU-1", 0.3, GIB)],
        "3": [("GPU-1", 0, None)],
        "4": [("MIG-3", None, GIB)],
        "5": [],
    }


@pytest.mark.parametrize(("state", "util"), [("idle", 0), ("no samples, though busy", None)])
def test_jobs_that_share_an_idle_gpu_use_none_of_it(machine, fault, state, util):
    fault.write_text(state)
    add_process(machine, 1, 200)
    add_process(machine, 2, 201)
    assert [values(job.gpus[0], "uuid util") for job in machine.take().jobs] == [("GPU-1", util)] * 2


def test_health_and_a_call_that_is_denied_costs_only_its_own_value(machine, fault):
    first, second, *_ = machine.take().gpus
    assert values(first.health, "xids recovery rows_remapped remap_pending") == ([], "none", 2, False)
    assert values(first.health, "nvlinks_up nvlink_errors nvlink_recoveries") == (3, 80, 1)
    assert values(first.health, "pcie_replays pcie_width pcie_max_width") == (5, 8, 16)
    assert (first.energy_j, second.energy_j, second.health, second.util) == (7200, None, None, 0.8)
    fault.write_text("xids")
    health = machine.take().gpus[0].health
    assert [(xid.code, xid.count) for xid in health.xids] == [(48, 1), (31, 2)]
    assert values(health, "recovery rows_remapped remap_pending") == ("drain_and_reset", 3, True)


def test_activity_needs_two_readings_and_reaches_the_job_even_under_mig(machine, fault):
    for job, pid in ((1, 100), (2, 200), (3, 201), (4, 400)):
        add_process(machine, job, pid)
    assert machine.take().gpus[0].sm_activity is None
    for sample in (machine.take(), machine.take()):
        activity = [values(gpu, "util sm_activity tensor_activity mem_activity") for gpu in sample.gpus]
        assert activity[::3] == [(0.8, 0.1, 0.25, 0.5), (0.05, 0.1, 0.25, 0.5)]
    assert sample.gpus[0].nvlink_rate == 605 * 2**20
    assert {job.id: values(job, "gpu_power_w gpus_sm_active") for job in sample.jobs} == {
        "1": (250.5, 0.1),
        "2": (156.56, None),
        "3": (93.94, None),
        "4": (None, 0.1),
    }


def test_a_lost_gpu_leaves_the_others(machine, fault):
    fault.write_text("lost")
    sample = machine.take()
    assert [gpu.uuid for gpu in sample.gpus] == ["GPU-0", "GPU-2", "MIG-3"]
    assert "GPU 1: GPU is lost" in sample.sources["nvidia"]


@pytest.mark.parametrize(
    ("kind", "reason"), [("unloaded", "Driver Not Loaded"), ("crash", "ended unexpectedly"), ("hang", "did not answer")]
)
def test_a_failing_driver_costs_only_the_gpus_until_it_is_back(machine, fault, monkeypatch, kind, reason):
    fault.write_text(kind)
    with monkeypatch.context() as patch:
        if kind == "hang":
            patch.setattr(nvidia, "ANSWER_WITHIN_S", 1.5)
        sample = machine.take()
    assert (sample.gpus, sample.load) == (None, (1, 2, 3)) and reason in sample.sources["nvidia"]
    fault.unlink()
    wait_until(lambda: machine.take().gpus)
    assert len(helpers()) == 1


def test_gpus_are_let_go_on_request(machine, fault):
    assert machine.take().gpus and len(helpers()) == 1
    machine.sampler.release_gpus()
    sample = machine.take()
    assert (sample.gpus, sample.sources["nvidia"]) == (None, "released on request")
    wait_until(lambda: not helpers())


def test_gpus_are_taken_up_again_after_a_release(machine, fault):
    machine.settings["gpu_release_s"] = 0.1
    machine.take()
    first = helpers()
    machine.sampler.release_gpus()
    wait_until(lambda: machine.take().gpus)
    assert len(helpers()) == 1 and helpers() != first
    machine.restart_agent()
    wait_until(lambda: not helpers())


def test_a_node_without_gpus_starts_no_helper(machine):
    assert machine.take().gpus is None and not helpers()


def test_amd_gpus_and_their_jobs(machine):
    card = {"vendor": "0x1002", "gpu_busy_percent": 73, "mem_info_vram_used": 3 * GIB, "mem_info_vram_total": 64 * GIB}
    sensors = {"power1_average": 310_000_000, "power1_cap": 500_000_000, "temp2_input": 55_000}
    machine.write("sys/class/drm/card0/device", {"vendor": "0x1a03"})
    machine.write("sys/class/drm/card1/device", card | {"unique_id": "5f1e", "product_name": "MI210"})
    machine.write("sys/class/drm/card1/device/hwmon/hwmon4", sensors)
    machine.write("sys/class/drm/card1/device", {"drm/renderD128/dev": "226:128", "ras/umc_err_count": "ue: 1\nce: 7"})
    machine.write("sys/class/kfd/kfd/topology/nodes/2", {"gpu_id": 4242, "properties": "x 1\ndrm_render_minor 128"})
    machine.write("sys/class/kfd/kfd/proc", {"77/vram_4242": 2 * GIB, "78/vram_4242": 0})
    add_process(machine, 1, 77)
    add_process(machine, 2, 78)
    sample = machine.take()
    names = "uuid minor model util mem_used power_w power_limit_w temperature_c errors"
    assert [values(gpu, names) for gpu in sample.gpus] == [("GPU-5f1e", 128, "MI210", 0.73, 3 * GIB, 310, 500, 55, 1)]
    jobs = {job.id: job.gpus for job in sample.jobs}
    assert values(jobs["1"][0], "uuid util mem") == ("GPU-5f1e", 0.73, 2 * GIB) and jobs["2"] is None


def add_mi300(machine, number, bus, partitions, busy):
    """The driver makes seven more DRM devices after each card's own, whether or not the card is partitioned."""
    device, minor = f"sys/devices/pci0000:00/0000:{bus:02x}:00.0", 128 + 8 * number
    card = {"vendor": "0x1002", "gpu_busy_percent": busy, "unique_id": f"{bus:x}", f"drm/renderD{minor}/dev": ""}
    machine.write(device, card)
    for spare in range(1, 8):
        machine.write(f"sys/class/drm/card{8 * number + spare}/device", {f"drm/renderD{minor + spare}/dev": ""})
    (machine.root / f"sys/class/drm/card{8 * number}").mkdir()
    (machine.root / f"sys/class/drm/card{8 * number}/device").symlink_to(machine.root / device)
    for part in range(partitions):
        properties = f"location_id {bus << 8 | part}\ndomain 0\ndrm_render_minor {minor + part}"
        node = {"gpu_id": 1000 + minor + part, "properties": properties}
        machine.write(f"sys/class/kfd/kfd/topology/nodes/{2 + 8 * number + part}", node)


def test_amd_cards_come_in_bus_order_each_with_its_partitions(machine):
    for number, card in enumerate([(0xC5, 2, 60), (0x05, 1, 10), (0x85, 2, 0)]):
        add_mi300(machine, number, *card)
    machine.write("sys/class/kfd/kfd/proc", {"77/vram_1128": GIB, "77/vram_1129": 0, "78/vram_1145": 2 * GIB})
    add_process(machine, 1, 77)
    add_process(machine, 2, 78)
    sample = machine.take()
    assert [values(gpu, "uuid parent minor pci util") for gpu in sample.gpus] == [
        ("GPU-5", None, 136, "0000:05:00.0", 0.1),
        ("GPU-85", None, 144, "0000:85:00.0", 0),
        ("GPU-85/0", "GPU-85", 144, None, 0),
        ("GPU-85/1", "GPU-85", 145, None, 0),
        ("GPU-c5", None, 128, "0000:c5:00.0", 0.6),
        ("GPU-c5/0", "GPU-c5", 128, None, None),
        ("GPU-c5/1", "GPU-c5", 129, None, None),
    ]
    assert {job.id: [values(gpu, "uuid util mem") for gpu in job.gpus] for job in sample.jobs} == {
        "1": [("GPU-c5/0", None, GIB)],
        "2": [("GPU-85/1", 0, 2 * GIB)],
    }


def test_a_partitioned_mi300_node_misses_no_gpu_until_it_loses_a_card(machine):
    for number in range(8):
        add_mi300(machine, number, 0x10 + number, partitions=8, busy=50)
    scene = Scene()
    scene.listed["n001"].gpus = 64
    scene.readings["n001"]["gpus"] = machine.take().gpus
    assert scene.play(600) == []
    machine.remove("sys/devices/pci0000:00/0000:13:00.0")
    scene.readings["n001"]["gpus"] = machine.take().gpus
    assert [finding.summary for finding in scene.play(600)] == ["Node n001 shows 7 of its 8 GPUs."]


def test_the_odd_nodes_job_has_its_cards_second_partition(shared):
    with Machine(shared / "cases/odd-node/root") as machine:
        sample = machine.take()
    (use,) = sample.jobs[0].gpus
    (device,) = (gpu for gpu in sample.gpus if gpu.uuid == use.uuid)
    assert (sample.jobs[0].id, use.mem, device.parent, device.minor) == ("7", 4096, "GPU-aa", 129)


@pytest.mark.parametrize(
    ("files", "skip", "unread"),
    [
        ({}, [], False),
        ({"drm/card0/device/vendor": "0x1a03"}, [], False),  # a management chip
        ({"drm/renderD128/device/vendor": "0x10de"}, [], False),  # under nouveau, where jobs cannot use it either
        ({"drm/renderD128/device/vendor": "0x8086"}, [], True),
        ({"accel/accel0/device/vendor": "0x1da3"}, [], True),
        ({}, ["nvidia"], True),
    ],
)
def test_gpus_that_are_not_read_are_told_from_none(machine, files, skip, unread):
    machine.settings["skip"] = skip
    machine.write("sys/class", files)
    assert values(machine.take(), "gpus gpus_unread") == (None, unread)
