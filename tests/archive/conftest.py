import pytest

from tests.archive.helpers import Place
from tests.services.processes import open_directory


@pytest.fixture(scope="session")
def s3_server():
    from tests.services.s3 import S3

    with open_directory("s3") as directory, S3(directory) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return Place(f"parquet://{tmp_path}/archive", tmp_path / "archive")


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.full)])
def place(request, cluster, tmp_path, monkeypatch):
    """An empty archive of each kind."""
    if request.param == "folder":
        return request.getfixturevalue("folder")
    server = request.getfixturevalue("s3_server")
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return Place(f"parquet+s3://archive/{cluster}", tmp_path / "copy", server)
