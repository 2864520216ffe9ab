"""Silences from end to end: the command, `serve`, Kafka, `detect`, Alertmanager and a webhook."""

import json

import httpx
import pytest
from confluent_kafka.admin import AclBindingFilter, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport.kafka.admin import connect_admin
from tests.delivery.secure_kafka import SecureKafka
from tests.detect.stream import LiveScene, published, short_windows
from tests.detect.test_delivery import detect
from tests.services.processes import free_port, wait_until


def is_ready(address):
    return httpx.get(f"http://{address}/readyz").status_code == 200


@pytest.mark.full
def test_a_silenced_finding_pages_nobody_through_a_restart_and_pages_when_the_silence_ends(
    nodetide, settings, hook, alertmanager
):
    address, receivers = f"127.0.0.1:{free_port()}", ["--webhook", hook.url, "--alertmanager", alertmanager.url]

    def silence(*arguments):
        return json.loads(nodetide.run("silence", *arguments, "--json", "--server", address, check=True).stdout)

    def alerted():
        return {alert["labels"]["job_id"] for alert in alertmanager.alerts()}

    def told(job):
        return [(body.get("revision", 0), "resolved" in body) for body in hook.taken if body["job"] == job]

    with LiveScene(settings) as scene:
        nodetide.start("serve", "--kafka", settings.kafka.brokers, "--cluster", settings.cluster, "--listen", address)
        detector = detect(nodetide, settings, *receivers)
        with scene.lock:
            scene.run("7", cpus_used=0.0)
            scene.run("8")
        wait_until(lambda: alerted() == {"7"} and told("7") and is_ready(address), ignore=httpx.TransportError)
        made = {job: silence("add", "--job", job, "--for=1h", "--reason=Debugging.") for job in "78"}
        wait_until(lambda: not alerted())

        detector.kill()
        with scene.lock:
            scene.end("8")
            scene.run("8", cpus_used=0.0)
            scene.run("9", cpus_used=0.0)
        detector = detect(nodetide, settings, *receivers)
        wait_until(lambda: told("9") and alerted() and any(each.job == "8" for each in published(settings)), 90)
        assert (alerted(), told("7"), told("8")) == ({"9"}, [(0, False)], [])

        silence("end", made["7"]["id"])
        wait_until(lambda: alerted() == {"7", "9"} and told("7")[1:])
        silence("add", "--job=8", "--for=3s", "--reason=Nearly done.")
        silence("end", made["8"]["id"])
        wait_until(lambda: alerted() == {"7", "8", "9"} and told("8"))
    assert told("7") == [(0, False), (2, False)]


@pytest.mark.full
def test_a_site_that_upgrades_lacks_only_silencing_until_it_has_the_acls_and_the_topic(nodetide, tmp_path):
    address, health = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with SecureKafka(tmp_path) as kafka:
        as_admin, as_operator = kafka.with_certificate(tmp_path / "admin.pem"), kafka.with_password("operator")
        admin, _ = connect_admin(load_settings(None, as_admin, {}), "admin")
        topic = ResourceType.TOPIC, "nodetide.hpc.silences", ResourcePatternType.LITERAL
        for deleted in admin.delete_acls(
            [AclBindingFilter(*topic, None, None, AclOperation.ANY, AclPermissionType.ANY)]
        ).values():
            assert deleted.result()
        topics = nodetide.run("topics", env=as_operator, check=True)
        assert ("silences" in topics.stdout, "create_users.py" in topics.stderr) == (False, True)

        def add():
            return nodetide.run("silence", "add", "--user=ana", "--for=1h", "--reason=Test.", "--server", address)

        def doctor_on_topics():
            checks = map(json.loads, nodetide.run("doctor", "--json", env=as_admin).stdout.splitlines())
            return {check["status"] for check in checks if check["name"] == "topics"}

        roles = [
            nodetide.start("serve", "--listen", address, env=kafka.with_password("serve")),
            nodetide.start(
                "detect", env=kafka.with_password("detect") | short_windows() | {"NODETIDE_HEALTH_LISTEN": health}
            ),
        ]
        wait_until(lambda: is_ready(address) and is_ready(health), 90, ignore=httpx.TransportError)
        for role in roles:
            role.wait_for_output("silencing is unavailable, since Kafka denies")
        assert "run deploy/kafka/create_users.py" in add().stderr
        assert httpx.get(f"http://{address}/api/v1/findings").status_code == 200
        assert doctor_on_topics() == {"warning"}

        kafka.create_users()
        wait_until(lambda: "there is no topic nodetide.hpc.silences: run `nodetide topics`" in add().stderr)
        assert "created nodetide.hpc.silences" in nodetide.run("topics", env=as_operator, check=True).stdout
        for role in roles:
            role.wait_for_output("silencing is available")
        assert add().returncode == 0
        assert json.loads(nodetide.run("tail", "silences", "--no-follow", env=as_operator).stdout)["user"] == "ana"

        # A replica that kept the silences of a topic that was made anew would differ from one that starts later.
        admin.delete_topics(["nodetide.hpc.silences"])["nodetide.hpc.silences"].result()
        wait_until(lambda: "created" in nodetide.run("topics", env=as_operator).stdout)
        wait_until(lambda: httpx.get(f"http://{address}/api/v1/silences").json().get("total") == 0)
        assert add().returncode == 0
        assert is_ready(address)
        assert is_ready(health)
