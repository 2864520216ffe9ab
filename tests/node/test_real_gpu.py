"""The NVML reader on this machine's own GPUs, beside nvidia-smi. It needs GPUs whose load is steady."""

import csv
import re
import shutil
import subprocess
import time

import pytest

from nodetide_agent.node.gpus.nvidia import NvidiaGpus, has_driver

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not (has_driver("") and shutil.which("nvidia-smi")), reason="needs an NVIDIA GPU and nvidia-smi"
    ),
]

MIB = 2**20
# nvidia-smi's field: ours, how many of our units make one of its own, and the slack in its units.
NUMBERS = {
    "memory.total": ("mem_total", MIB, 1),
    "memory.used": ("mem_used", MIB, 16),
    "utilization.gpu": ("util", 0.01, 15),
    "power.draw": ("power_w", 1, 30),
    "enforced.power.limit": ("power_limit_w", 1, 0.01),
    "temperature.gpu": ("temperature_c", 1, 2),
    "ecc.errors.uncorrected.volatile.total": ("errors", 1, 0),
}


def nvidia_smi(*options):
    return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=True, timeout=60).stdout


def query(kind, *fields):
    lines = nvidia_smi(f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits").splitlines()
    return list(csv.DictReader(lines, fields, skipinitialspace=True))


@pytest.fixture
def read():
    reader = NvidiaGpus(release_s=1)
    yield lambda: reader.read(time.monotonic)["nvidia"]
    reader.close()


def test_the_gpus_are_those_of_nvidia_smi_in_the_order_of_the_bus(read):
    devices = [reading.gpu for reading in read()]
    gpus = [gpu for gpu in devices if gpu.parent is None]
    theirs = query("gpu", "uuid", "name", "pci.bus_id")

    # nvidia-smi writes the domain with eight digits.
    assert [(gpu.uuid, gpu.model, gpu.pci.zfill(16)) for gpu in gpus] == [
        (row["uuid"], row["name"], row["pci.bus_id"].lower()) for row in theirs
    ]
    assert [gpu.pci for gpu in gpus] == sorted(gpu.pci for gpu in gpus)
    assert [gpu.uuid for gpu in devices] == re.findall(r"\(UUID: (\S+)\)", nvidia_smi("-L"))
    assert [gpu.minor for gpu in gpus] == [int(n) for n in re.findall(r"Minor Number +: (\d+)", nvidia_smi("-q"))]


def test_each_value_lies_between_two_readings_of_nvidia_smi(read):
    before, readings, after = query("gpu", *NUMBERS), read(), query("gpu", *NUMBERS)
    gpus = [reading.gpu for reading in readings if reading.gpu.parent is None]

    assert gpus
    for gpu, *rows in zip(gpus, before, after, strict=True):
        for name, (field, unit, slack) in NUMBERS.items():
            ours, texts = getattr(gpu, field), [row[name] for row in rows]
            if texts[0].startswith("["):  # as in [N/A]
                assert ours is None, name
            else:
                assert min(map(float, texts)) - slack <= ours / unit <= max(map(float, texts)) + slack, name


def test_compute_processes_are_on_the_gpus_that_nvidia_smi_names(read):
    before, readings, after = query("compute-apps", "gpu_uuid", "pid"), read(), query("compute-apps", "gpu_uuid", "pid")
    lasting = {(row["gpu_uuid"], int(row["pid"])) for row in before if row in after}
    if not lasting:
        pytest.skip("needs a program that is running on a GPU")

    assert lasting <= {
        (each.gpu.parent or each.gpu.uuid, process.pid) for each in readings for process in each.processes
    }
