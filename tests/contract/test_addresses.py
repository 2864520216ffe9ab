import httpx
import pytest

from nodetide_runtime.addresses import Address
from nodetide_runtime.health import HealthServer
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from tests.services.processes import free_port


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [(":9100", "", 9100), ("[::1]:1", "::1", 1), ("head.example.org:65535", "head.example.org", 65535)],
)
def test_an_address_is_read_and_written(text, host, port):
    assert Address.parse(text, "it") == (host, port)
    assert str(Address(host, port)) == text


@pytest.mark.parametrize("text", ["9100", "head", "head:", "head:http", "head:65536", "head:-1", "head:\u0663"])
def test_anything_else_is_refused_with_the_settings_name(text):
    with pytest.raises(NodetideError, match="health_listen must be HOST:PORT"):
        Address.parse(text, "health_listen")


def test_probes_can_listen_on_every_interface():
    port = free_port()
    with HealthServer(Settings(health_listen=f":{port}"), "sink"):
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).text == "ok\n"
