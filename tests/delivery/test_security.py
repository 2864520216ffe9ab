"""Each role against the broker of deploy/kafka: TLS, SCRAM, mutual TLS and least-privilege ACLs."""

import contextlib
import sqlite3

import httpx
import pytest
from confluent_kafka import KafkaException, Producer

from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport import transport_for
from nodetide_schemas.topics import REJECTED
from tests.delivery.helpers import Tap, publish, sample_json
from tests.delivery.secure_kafka import DEPLOY, SecureKafka, make_certificate
from tests.services.command import Nodetide
from tests.services.processes import find_program, free_port, run_checked, wait_until


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secure")
    with SecureKafka(directory) as kafka, Nodetide(directory / "commands") as commands:
        commands.run("topics", env=kafka.with_password("operator"), check=True)
        yield kafka


def tap(secure, topic):
    return Tap(secure.passwords_address, f"nodetide.hpc.{topic}", **secure.client_config("operator"))


def stored_nodes(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return {node for (node,) in connection.execute("SELECT DISTINCT node FROM node_samples")}


def test_every_role_works_with_its_own_acls_alone(nodetide, secure):
    refused_before, port, store = len(secure.refusals()), free_port(), nodetide.directory / "history.db"
    node_certificate = make_certificate(secure.directory, "hpc-agent")

    def start(role, *arguments, **env):
        return nodetide.start(role, *arguments, env=secure.with_password(role) | {"NODETIDE_LOG_LEVEL": "debug", **env})

    detect_port = free_port()
    roles = [
        start("agent", "--node=by-password", "--interval=1"),
        nodetide.start("agent", "--node=by-certificate", "--interval=1", env=secure.with_certificate(node_certificate)),
        start("poll", NODETIDE_POLL_SCHEDULER="fork"),
        start("serve", f"--listen=127.0.0.1:{port}"),
        start("detect", NODETIDE_HEALTH_LISTEN=f"127.0.0.1:{detect_port}"),
        start("sink", f"sqlite:///{store}"),
    ]
    publish(secure.passwords_address, "nodetide.hpc.samples", [(b"n1", b"junk")], **secure.client_config("agent"))

    nodes = {"by-password", "by-certificate"}
    roles[-1].wait_until(lambda: stored_nodes(store) == nodes, ignore=sqlite3.Error)
    for role, number in ((roles[3], port), (roles[4], detect_port)):
        url = f"http://127.0.0.1:{number}/readyz"
        role.wait_until(lambda url=url: httpx.get(url).status_code == 200, ignore=httpx.TransportError)
    for topic in ("scheduler", "state", "rejected"):
        with tap(secure, topic) as messages:
            wait_until(messages.read, 120, f"a message on {topic}")
    assert "unreadable" in nodetide.run("rejected", env=secure.with_password("operator"), check=True).stdout

    pages = "".join(httpx.get(f"http://127.0.0.1:{port}{path}").text for path in ("/metrics", "/api/v1/cluster"))
    assert all(role.running for role in roles)
    assert secure.refusals()[refused_before:] == []
    for role in ("agent", "poll", "serve", "detect", "sink"):
        password = secure.password_file(role).read_text().strip()
        assert password not in pages + "".join(process.output() for process in roles)


def test_the_poller_and_detect_may_write_what_only_they_publish(secure):
    publish(secure.passwords_address, "nodetide.hpc.jobs", [(b"k", b"{}")], **secure.client_config("poll"))
    publish(secure.passwords_address, "nodetide.hpc.findings", [(b"k", None)], **secure.client_config("detect"))


@pytest.mark.parametrize("topic", ["scheduler", "jobs", "state", "findings", "silences", "rejected"])
def test_a_node_can_write_nothing_but_samples(secure, topic):
    errors = []
    producer = Producer(
        {"bootstrap.servers": secure.passwords_address, "log_level": 0, **secure.client_config("agent")}
    )
    try:
        producer.produce(
            f"nodetide.hpc.{topic}", sample_json("hpc"), b"k", on_delivery=lambda error, _: errors.append(error)
        )
    except KafkaException as error:
        errors.append(error.args[0])
    producer.flush(60)

    assert [error and error.name() for error in errors] == ["TOPIC_AUTHORIZATION_FAILED"]


def test_a_role_that_may_write_nothing_is_told_so_for_each_message_and_goes_on(secure):
    """The Kafka client takes this for a fatal error, and raises it from any later call."""
    transport = transport_for(load_settings(None, secure.with_password("reader"), {}), "test")
    receipts = []
    with contextlib.closing(transport.producer()) as producer:
        for sent in (1, 2):
            producer.send(REJECTED, "key", b"{}", receipts.append)
            wait_until(lambda: producer.flush(1) and len(receipts) == sent)  # noqa: B023

    assert ["denied access" in str(receipt) for receipt in receipts] == [True, True]


def test_a_node_cannot_read_samples(secure):
    publish(secure.passwords_address, "nodetide.hpc.samples", [(b"n1", b"{}")], **secure.client_config("agent"))

    with Tap(secure.passwords_address, "nodetide.hpc.samples", **secure.client_config("agent")) as messages:
        wait_until(
            lambda: messages.read() or any("hpc-agent is Denied operation = READ" in line for line in secure.refusals())
        )
        assert messages.read() == []


@pytest.fixture(scope="module")
def mistakes(secure):
    stranger = make_certificate(secure.directory / "another-authority", "hpc-agent")
    wrong_password = {"NODETIDE_KAFKA_PASSWORD_FILE": "", "NODETIDE_KAFKA_PASSWORD": "not-the-password"}
    return {
        "refused the user name or password": secure.with_password("agent") | wrong_password,
        "refused this client's certificate": secure.with_certificate(stranger),
        "failed the TLS handshake": secure.with_password("agent")
        | {"NODETIDE_KAFKA_CA_FILE": stranger.with_name("ca.crt")},
        "denied access": secure.with_password("reader"),
    }


def test_wrong_credentials_give_an_error_that_says_so(nodetide, mistakes):
    agents = {
        cause: nodetide.start("agent", f"--node=n{n}", env=env) for n, (cause, env) in enumerate(mistakes.items())
    }
    commands = {cause: nodetide.start("topics", "--cluster=new", env=env) for cause, env in mistakes.items()}

    for cause in mistakes:
        agents[cause].wait_for_output(cause)
        assert commands[cause].wait() == 1 and cause in commands[cause].output()
        assert agents[cause].running
    assert "not-the-password" not in nodetide.transcript()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"NODETIDE_KAFKA_CA_FILE": "absent.crt"}, "cannot read kafka.ca_file absent.crt: No such file"),
        ({"NODETIDE_KAFKA_USERNAME": "ana"}, "kafka.username is set without a password"),
        ({"NODETIDE_KAFKA_PROPERTIES_LINGER_MZ": "5"}, 'No such configuration property: "linger.mz"'),
    ],
)
def test_unusable_settings_stop_the_agent_with_the_cause(nodetide, env, cause):
    result = nodetide.run("agent", f"--kafka=127.0.0.1:{free_port()}", env=env)

    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.full
def test_creating_the_users_again_keeps_their_passwords(nodetide, secure):
    before = secure.password_file("operator").read_text()

    secure.create_users()

    assert secure.password_file("operator").read_text() == before
    assert secure.password_file("operator").stat().st_mode & 0o077 == 0
    assert nodetide.run("topics", env=secure.with_password("operator")).returncode == 0


def test_systemd_accepts_the_unit():
    find_program("java", "default-jre-headless")
    result = run_checked([find_program("systemd-analyze", "systemd"), "verify", DEPLOY / "kafka.service"])

    assert "kafka.service" not in result.stdout + result.stderr
