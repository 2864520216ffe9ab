"""The systemd units, as far as systemd can check them without running."""

import configparser
import shutil
import sys
from pathlib import Path

import pytest

from tests.deploy.manual import ROOT
from tests.services.processes import find_program, run_checked

UNITS = ROOT / "deploy/systemd"
ROLES = ("agent", "poll", "serve", "detect", "sink")


def analyze(*args):
    return run_checked([find_program("systemd-analyze", "systemd"), *args], check=False)


def install(role, folder):
    """Copy a unit, and point it at a command that exists here."""
    unit = folder / f"nodetide-{role}.service"
    unit.write_text((UNITS / unit.name).read_text().replace("/opt/nodetide/bin", str(Path(sys.executable).parent)))
    return unit


def complaints(*units):
    # A misspelt key is only a warning, which leaves the exit status 0.
    result = analyze("verify", "--man=no", *units)
    return result.returncode, [line for line in result.stderr.splitlines() if "nodetide" in line]


def test_systemd_accepts_every_unit(tmp_path):
    assert complaints(*(install(role, tmp_path) for role in ROLES)) == (0, [])


def test_systemd_accepts_the_diskless_drop_in_and_would_notice_a_mistake_in_it(tmp_path):
    unit, folder = install("agent", tmp_path), tmp_path / "nodetide-agent.service.d"
    folder.mkdir()
    shutil.copy(UNITS / "diskless.conf", folder)
    assert complaints(unit) == (0, [])
    with (folder / "diskless.conf").open("a") as file:
        file.write("MemoryMaks=1M\n")
    assert "MemoryMaks" in complaints(unit)[1][0]


@pytest.mark.parametrize("role", ROLES)
def test_systemd_rates_the_sandbox_as_tight(role, tmp_path):
    result = analyze("security", "--offline=true", "--threshold=25", install(role, tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_agents_sandbox_hides_neither_jobs_nor_gpus():
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNITS / "nodetide-agent.service")
    hiding = ("ProtectProc", "ProcSubset", "PrivateUsers", "PrivateDevices", "ProtectClock", "DevicePolicy")
    assert [key for key in hiding if key in unit["Service"]] == []
    assert unit["Service"]["CPUQuota"] and unit["Service"]["MemoryMax"]
