import pytest

from nodetide_consumers.store import open_store


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty database of each kind: every test that uses it is part of the contract that both meet."""
    return f"sqlite:///{tmp_path}/history.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def store(store_url):
    with open_store(store_url, "c") as opened:
        yield opened
