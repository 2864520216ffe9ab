import pytest

from tests.node.live_cgroups import LiveCgroups
from tests.node.machine import Machine


@pytest.fixture(autouse=True)
def patient_with_a_busy_disk(request, monkeypatch):
    if "hangs" not in request.node.name:
        monkeypatch.setattr("nodetide_agent.node.jobs.lives._DISK_PATIENCE_S", 60)
        monkeypatch.setattr("nodetide_agent.node.jobs.gridengine._PATIENCE_S", 60)
        monkeypatch.setattr("nodetide_agent.node.jobs.htcondor._PATIENCE_S", 60)
        monkeypatch.setattr("nodetide_agent.node.background._GUARDED_READ_PATIENCE_S", 60)


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "root", state_dir=tmp_path) as made:
        yield made


@pytest.fixture
def cgroups(tmp_path):
    with LiveCgroups(tmp_path) as made:
        yield made
