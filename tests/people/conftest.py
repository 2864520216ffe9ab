import uuid

import pytest

from tests.people.site import running_site
from tests.services.command import Nodetide


@pytest.fixture(scope="package")
def site(kafka, tmp_path_factory):
    with (
        Nodetide(tmp_path_factory.mktemp("site")) as nodetide,
        running_site(nodetide, kafka, f"t{uuid.uuid4().hex[:10]}") as running,
    ):
        yield running
