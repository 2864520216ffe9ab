import pytest

from nodetide_consumers.store import open_store


@pytest.fixture
def store(store_url):
    with open_store(store_url, "c") as opened:
        yield opened
