import pytest

from tests.services.processes import open_directory


@pytest.fixture(scope="session")
def image():
    from tests.services.image import Image

    # pytest's own folders have paths too long for podman.
    with open_directory("image") as directory, Image(directory) as built:
        yield built
