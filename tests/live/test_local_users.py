"""A server with no credentials, asked by real accounts of this machine."""

import json
import os
import pwd
import socket
import subprocess

import pytest

from nodetide.commands import lrms_info
from nodetide_consumers.serve import access
from nodetide_consumers.serve.local_users import LocalUser, owner_of_client
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings
from tests.live.examples import part, sample
from tests.live.serving import example_live, serving
from tests.services.processes import Unavailable, find_program, free_port, open_directory

EVERYONE = {"ana", "daemon", "bin"}


@pytest.fixture(autouse=True)
def as_root():
    if os.geteuid():
        raise Unavailable("acting as other users needs root")


def live(**serve):
    parts = [part(str(number), user) for number, user in enumerate(sorted(EVERYONE))]
    return example_live(messages=[sample("n9", jobs=parts)], **serve)


def ask(client, user, path, *options):
    """Return the status and the body."""
    command = [find_program("curl", "curl"), "-sS", "-w", "\n%{http_code}", *options, str(client.base_url.join(path))]
    answer = subprocess.run(command, user=user, env={}, capture_output=True, text=True, check=True).stdout
    body, _, status = answer.rpartition("\n")
    return int(status), body


def users_seen_by(client, user, *options):
    status, body = ask(client, user, "/api/v1/jobs", *options)
    assert status == 200, body
    return {job["user"] for job in json.loads(body)["items"]}


def test_each_local_user_sees_their_own_jobs_and_administrators_see_all():
    with serving(live(admins=["sys"])) as client:
        assert users_seen_by(client, "daemon") == {"daemon"}
        assert users_seen_by(client, "nobody") == set()
        assert users_seen_by(client, "root") == users_seen_by(client, "sys") == EVERYONE
        assert ask(client, "daemon", "/")[0] == ask(client, "daemon", "/readyz")[0] == 200
        status, body = ask(client, "daemon", "/metrics")
        assert status == 403 and "daemon is not in serve.scrapers" in body


def test_the_servers_own_user_sees_all(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("daemon").pw_uid)
    with serving(live()) as client:
        assert users_seen_by(client, "daemon") == EVERYONE


def test_a_scraper_reads_the_metrics_and_nothing_else():
    with serving(live(scrapers=["daemon"])) as client:
        statuses = [ask(client, "daemon", path)[0] for path in ("/metrics", "/api/v1/jobs", "/api/v1/lrms-info", "/")]
    assert statuses == [200, 403, 403, 403]


def test_the_socket_is_as_private_as_the_port():
    with open_directory("socket") as directory, serving(live(socket=str(directory / "s"))) as client:
        assert users_seen_by(client, "daemon", "--unix-socket", str(directory / "s")) == {"daemon"}


@pytest.mark.parametrize("setting", ["trust_local_users", "insecure"])
def test_one_setting_shows_all_to_every_local_user(setting):
    with serving(live(**{setting: True})) as client:
        assert users_seen_by(client, "nobody") == EVERYONE
        assert ask(client, "nobody", "/metrics")[0] == 200


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "Via", "X-Real-IP", "X-Forwarded-User"])
def test_a_proxy_that_the_settings_do_not_name_lends_its_rights_to_nobody(header):
    with serving(live()) as client:
        status, body = ask(client, "root", "/api/v1/jobs", "-H", f"{header}: 192.0.2.1")
    assert status == 403 and "a proxy forwarded this request" in body


def test_a_named_proxy_that_names_nobody_lends_its_rights_to_nobody():
    with serving(live(privacy=True, proxy_addresses=["127.0.0.1"])) as client:
        assert ask(client, "root", "/api/v1/jobs")[0] == 401
        assert users_seen_by(client, "root", "-H", "X-Forwarded-User: bin", "-H", "Host: portal.example") == {"bin"}


def test_a_connection_counts_only_while_it_is_open_and_by_both_its_addresses():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        ends = client.getsockname(), server.getsockname()
        assert owner_of_client(*ends) == os.geteuid()
        assert owner_of_client(ends[0], ("127.0.0.1", free_port())) is None
        assert owner_of_client(ends[0], ("127.0.0.2", ends[1][1])) is None
        client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        client.close()
        assert owner_of_client(*ends) is None


@pytest.mark.parametrize(("listen", "connect"), [("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")])
def test_clients_on_ipv6_sockets_are_identified(listen, connect):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    family = socket.AF_INET6 if ":" in listen else socket.AF_INET
    with (
        socket.create_server((listen, 0), family=family) as server,
        socket.create_connection((connect, server.getsockname()[1])),
        server.accept()[0] as accepted,
    ):
        assert owner_of_client(accepted.getpeername()[:2], accepted.getsockname()[:2]) == os.geteuid()


@pytest.mark.parametrize("serve", [{}, {"insecure": True}, {"trust_local_users": True}, {"privacy": True}])
def test_without_credentials_only_addresses_and_known_names_are_answered(serve):
    known = ["localhost:8433", "LOCALHOST.", "[::1]:1", "192.0.2.7", socket.gethostname(), "Metrics.example.org:80"]
    strange = ["rebind.example", "localhost.rebind.example", "127.0.0.1.rebind.example:8433", "[", ""]
    with serving(live(host_names=["metrics.example.org"], **serve)) as client:

        def statuses(path, hosts):
            return {client.get(path, headers={"Host": host}).status_code for host in hosts}

        assert statuses("/api/v1/jobs", known) == statuses("/healthz", strange[:3]) == {200}
        assert statuses("/api/v1/jobs", strange[:3]) == statuses("/metrics", strange[:3]) == {421}
        assert statuses("/api/v1/jobs", strange[3:]) <= {400, 421}


def test_with_credentials_any_name_is_answered_and_a_local_user_needs_them_too():
    with serving(live(token="a-long-test-token")) as client:
        headers = {"Host": "alias.example", "Authorization": "Bearer a-long-test-token"}
        assert client.get("/api/v1/jobs", headers=headers).status_code == 200
        assert client.get("/api/v1/jobs").status_code == 401


def test_lrms_info_says_when_the_server_hides_the_jobs_that_it_asks_about(monkeypatch, caplog):
    monkeypatch.setattr(access, "local_user", lambda _: LocalUser(1, "daemon"))
    with serving(live()) as client:
        settings = Settings(cluster="hpc", server=str(client.base_url))
        assert lrms_info._measure(settings, [Job(id="0", user="ana", state="running")]) == {}
    assert "hides other users' jobs from daemon" in caplog.text
