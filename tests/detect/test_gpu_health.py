import pytest

from nodetide_schemas.gpu_health import GpuHealth, Xid
from nodetide_schemas.sample import JobGpu
from tests.detect.scene import Scene, gpu, rules

HEALTHY = {"xids": [], "recovery": "none", "nvlinks_up": 12, "pcie_width": 16, "pcie_max_width": 16}
HEALTHY |= dict.fromkeys(("nvlink_errors", "nvlink_recoveries", "pcie_replays"), 7)


def set_health(scene, **health):
    """A value may be a function of the seconds played."""

    def gpus(seconds):
        now = {name: value(seconds) if callable(value) else value for name, value in health.items()}
        return [gpu(0, pci="0000:3b:00.0", health=GpuHealth(**HEALTHY | now)), gpu(1, health=GpuHealth(**HEALTHY))]

    scene.readings["n001"]["gpus"] = gpus


def xid(*codes, came=60):
    return lambda seconds: [Xid(code=code, age=seconds - came) for code in codes]


@pytest.fixture
def scene():
    scene = Scene(nodes=1)
    scene.run("7", gpu_minors=[0], gpus=[JobGpu(uuid="GPU-0")], user="ana")
    scene.run("8", gpu_minors=[1], gpus=[JobGpu(uuid="GPU-1")], user="ben")
    set_health(scene)
    scene.play(60)
    return scene


@pytest.mark.parametrize(
    ("health", "rule", "words", "repair"),
    [
        ({"xids": xid(31, 45)}, "node_gpu_app_error", "Xid 31 (an illegal memory access)", "needs no repair"),
        ({"xids": xid(48, 63, 43)}, "node_gpu_errors", "Xid 48 (a double-bit memory error)", "reset the GPU"),
        ({"xids": xid(94)}, "node_gpu_degraded", "Xid 94", "Run that job again"),
        ({"xids": xid(999)}, "node_gpu_degraded", "Xid 999", "catalogue"),
        ({"remap_failed": True}, "node_gpu_errors", "could not be replaced", "have the GPU replaced"),
        ({"remap_pending": True}, "node_gpu_degraded", "waits to be replaced", "Reset the GPU once"),
        ({"recovery": "node_reboot"}, "node_gpu_errors", "the driver's request for node reboot", "reboot the node"),
        ({"nvlinks_up": 11}, "node_gpu_degraded", "11 of its 12 NVLinks up", "reseat"),
        ({"nvlink_recoveries": 8}, "node_gpu_degraded", "8 NVLink failures", "reseat"),
        ({"pcie_replays": 5000}, "node_gpu_degraded", "5,000 PCIe errors", "reseat"),
        ({"pcie_width": 4}, "node_gpu_degraded", "4 of its 16 PCIe lanes", "reseat"),
    ],
)
def test_a_finding_names_the_card_the_job_that_died_of_it_and_the_repair(scene, health, rule, words, repair):
    scene.end("7")
    set_health(scene, **health)
    (finding,) = scene.play(3600)
    assert (finding.rule, finding.jobs, finding.user) == (rule, ["7"], "ana" if "app" in rule else None)
    assert words in finding.summary and finding.summary.endswith("on GPU-0 (PCI 0000:3b:00.0).")
    assert repair in finding.advice
    set_health(scene, nvlink_recoveries=0, pcie_replays=0)  # a reset
    assert scene.play(300) == []
    assert rules(scene.resolved) == [rule]


@pytest.mark.parametrize(
    "health",
    [{"xids": xid(45)}, {"xids": xid(48, came=-7200)}, {"nvlink_errors": lambda s: 7 + s // 60}, {"pcie_width": 8}],
    ids=["the Xid of a kill", "an old Xid", "the odd damaged packet", "half of the lanes"],
)
def test_these_are_no_fault(scene, health):
    set_health(scene, **health)
    assert scene.play(1800) == []
