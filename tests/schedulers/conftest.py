import pytest

from tests.schedulers.clusters import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path / "site").install(monkeypatch)
