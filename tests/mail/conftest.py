import pytest

from tests.services.smtp import MailServer


@pytest.fixture
def smtp():
    with MailServer() as server:
        yield server
