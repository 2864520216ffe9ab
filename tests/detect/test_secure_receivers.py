"""https and passwords, with a real Alertmanager and a local webhook."""

import json
import ssl
from urllib.parse import quote

import httpx
import pytest

from nodetide_consumers.notify.alertmanager import Alertmanager
from nodetide_schemas.settings.detect import DetectSettings
from tests.detect.conftest import Hook
from tests.detect.test_delivery import detect, finding, publish
from tests.services import prometheus
from tests.services.processes import wait_until

PASSWORD = "p@ss/w:rd"
BCRYPT = "$2b$04$aWji3pxRtWncMbO.jGc4d.R5a5AQSLKWU3D88KoHZrDMrbgayd/Mi"


def with_password(url, password=PASSWORD):
    return url.replace("://", f"://ana:{quote(password, safe='')}@")


class SecureAlertmanager(prometheus.Alertmanager):
    def __init__(self, directory, cert, key):
        super().__init__(directory)
        web = {"tls_server_config": {"cert_file": cert, "key_file": key}, "basic_auth_users": {"ana": BCRYPT}}
        (directory / "web.yml").write_text(json.dumps(web))
        self._flags.append("--web.config.file=web.yml")
        self._trust = ssl.create_default_context(cafile=cert)
        self.url = f"https://{self.address}"

    def get(self, path):
        answer = httpx.get(self.url + path, auth=("ana", PASSWORD), verify=self._trust, timeout=60, trust_env=False)
        return answer.raise_for_status()


def test_alertmanager_needs_a_trusted_certificate_and_the_right_password(tmp_path, certificate, caplog):
    trusting = DetectSettings(ca_file=certificate[0])
    with SecureAlertmanager(tmp_path, *certificate) as server:
        senders = {
            "untrusted": Alertmanager(DetectSettings(), with_password(server.url)),
            "wrong": Alertmanager(trusting, with_password(server.url, "mistyped")),
            "plain": Alertmanager(trusting, f"http://{server.address}"),
            "right": Alertmanager(trusting, with_password(server.url)),
        }
        for name, sender in senders.items():
            sender.update([finding(name)])
            sender.start()
        wait_until(lambda: all(senders[name].failures >= 2 for name in ("untrusted", "wrong", "plain")))
        assert [alert["labels"]["finding"] for alert in wait_until(server.alerts)] == ["right"]
        for sender in senders.values():
            sender.close(5)
    assert [sender.dropped for sender in senders.values()] == [0] * 4
    for cause in ("CERTIFICATE_VERIFY_FAILED", "answered HTTP 401", "should start with https://"):
        assert cause in caplog.text
    assert "mistyped" not in caplog.text


@pytest.mark.full
def test_a_secret_https_webhook_is_sent_to_only_once_it_is_trusted(nodetide, settings, certificate, tmp_path):
    opened = finding(cluster=settings.cluster)
    publish(settings, opened)
    with Hook(certificate) as hook:
        (tmp_path / "url").write_bytes(with_password(hook.url).encode() + b"\r\n")
        env = {"NODETIDE_DETECT_WEBHOOK_FILE": str(tmp_path / "url")}
        wary = detect(nodetide, settings, **env)
        wary.wait_for_output("CERTIFICATE_VERIFY_FAILED")
        assert (wary.stop(), hook.attempts) == (0, 0)
        trusting = detect(nodetide, settings, **env, NODETIDE_DETECT_CA_FILE=certificate[0])
        trusting.wait_until(lambda: hook.taken)
        assert trusting.stop() == 0
    assert hook.taken[0]["id"] == opened.id
    assert hook.headers[0]["Authorization"] == "Basic YW5hOnBAc3MvdzpyZA=="
    for secret in ("secret-path", PASSWORD, quote(PASSWORD, safe="")):
        assert secret not in wary.output() + trusting.output()
