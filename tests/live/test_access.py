import os
import pwd
import re
import ssl
import subprocess

import httpx
import pytest
from aiohttp import web
from msgspec.structs import replace

from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.listening import check_exposure
from nodetide_consumers.store import open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.serve import ServeSettings
from tests.live.examples import LOGIN, T0, finding, part
from tests.live.serving import example_live, example_store, serving
from tests.services.processes import find_program, open_directory

TOKEN = "a-long-test-token"
PRIVATE = {"privacy": True, "proxy_addresses": ["127.0.0.1"], "admins": ["boss"], "token": TOKEN}
PRIVATE["account_leaders"] = {"SecretLab": ["lea"]}
# bernhard's name, account, job name, job ids, and the CPU use of his finished jobs.
SECRETS = re.compile(r'bernhard|secretlab|hushhush|"(202|204|205|293)"|\b3\.25\b|Dependency')
NAMES = ["ana", "bernhard", "secretlab", "gpu", "g1", "n1", "n2", "90", "202", "204", "205", "293", "job_gpu_idle/202"]
NAMES += ["login1", "login1:9"]
QUERIES = [
    *("", "?resolved=any", "?node=g1", "?node=login1", "?search=hush", "?columns=name", "?user=bernhard", "?job=202"),
    *("?by=user,account&since=2026-12-01&until=2026-12-31", f"?since={T0 - 3_600_000}&until={T0 + 60_000}"),
    *(f"?at={T0}", "?sort=waste", "?node=n2", "?account=secretlab", "?name=hush*", "?by=name,job&format=csv"),
]


def as_user(name):
    return {"X-Forwarded-User": name}


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    async def careless(_):
        return web.Response(text="bernhard")

    login = replace(LOGIN, jobs=[part("login1:9", "bernhard", name="hushhush")])
    live = example_live(example_store(tmp_path_factory.mktemp("store")), more=[login], job_metrics=10, **PRIVATE)
    with open_store(live.settings.store, "hpc") as store:
        store.write_findings([finding("job_idle", "293", job="293", user="bernhard", resolved=T0)])
    with serving(live, lambda app: app.router.add_get("/added-later", careless)) as client:
        client.store = live.settings.store
        yield client


def leaking_routes(client, user):
    leaks = set()
    for route in client.app.router.routes():
        template = route.resource.canonical
        paths = {re.sub(r"\{\w+\}", name, template) for name in NAMES}
        for path in paths if route.method != "HEAD" else ():
            for query in QUERIES if len(paths) == 1 else (QUERIES[0], QUERIES[9]):
                response = client.request(route.method, path + query, headers=as_user(user))
                assert response.status_code < 500
                # An error may repeat the name that was asked for.
                text = response.text if response.is_success else response.text.replace(path.rpartition("/")[2], "")
                if SECRETS.search(text):
                    leaks.add(template)
    return leaks


def test_no_route_shows_a_user_anything_of_anothers_jobs(private):
    assert leaking_routes(private, "ana") == set()


def test_the_same_walk_finds_those_jobs_as_an_administrator(private):
    api = "cluster nodes/{name} users users/{name} accounts accounts/{name} queues queues/{name}"
    api += " jobs jobs/{name} jobs/{name}/history jobs/{name}/runs findings findings/{name} report lrms-info unlisted"
    api += " silences runs moment"

    assert leaking_routes(private, "boss") >= {"/metrics", "/added-later", *(f"/api/v1/{p}" for p in api.split())}


def test_a_user_still_sees_their_own_jobs_and_the_machines(private):
    def get(path):
        return private.get(f"/api/v1/{path}", headers=as_user("ana")).json()

    assert [job["id"] for job in get("jobs")["items"]] == ["101", "103"]
    assert (get("cluster")["viewer"], get("cluster")["jobs"]["cpus_used"], get("nodes")["total"]) == ("ana", 9, 5)
    assert {finding["rule"] for finding in get("findings")["items"]} == {"job_idle", "node_gpu_throttled"}
    assert get("jobs/90")["job"]["user"] == "ana"
    assert set(get("jobs/90/history")["values"]["cpus_used"]) - {None} == {1.0}


def test_anothers_history_is_refused(private):
    """Its numbers name no one, so the walk cannot see them leak."""
    assert private.get("/api/v1/users/bernhard/history", headers=as_user("ana")).status_code == 403
    assert private.get("/api/v1/users/ana/history", headers=as_user("ana")).status_code == 200


def test_load_over_time_counts_only_what_a_user_may_see(private):
    def core_seconds(user):
        period = {"since": T0 - 3_600_000, "until": T0}
        history = private.get("/api/v1/load", params={"account": "secretlab", **period}, headers=as_user(user)).json()
        return sum(filter(None, history["values"].get("cpus_alloc", ())))

    assert core_seconds("ana") == 0 < core_seconds("lea") == core_seconds("boss")


def test_a_leader_sees_the_accounts_jobs_but_not_their_folders(private):
    def get(path, user="lea"):
        return private.get(f"/api/v1/{path}", headers=as_user(user))

    assert {run["account"] for run in get("runs").json()} == {"secretlab"} and get("jobs/91").status_code == 404
    assert [row["user"] for row in get("report").json()] == ["bernhard"]
    assert {job["account"] for job in get("jobs").json()["items"]} == {"secretlab"}
    for path in ("runs", "jobs/293", "jobs/293/runs"):
        shown = [user for user in ("lea", "bernhard", "boss") if "/home/bernhard" in get(path, user).text]
        assert "hushhush" in get(path).text and shown == ["bernhard", "boss"]


def test_a_server_that_lets_anyone_in_shows_no_folders(private):
    with serving(example_live(private.store, trust_local_users=True)) as client:
        answers = [client.get(f"/api/v1/{path}").text for path in ("runs", "jobs/293", "jobs/293/runs")]
    assert all("hushhush" in text and "/home/" not in text for text in answers)


def test_metrics_need_an_administrator(private):
    headers = [{}, as_user("ana"), as_user("ana") | {"Authorization": f"Bearer {TOKEN}"}, as_user("")]

    assert [private.get("/metrics", headers=each).status_code for each in headers] == [401, 403, 403, 401]
    assert private.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert (
        private.get("/metrics", headers=[("X-Forwarded-User", "boss"), ("X-Forwarded-User", "ana")]).status_code == 401
    )


def test_the_header_counts_only_from_the_proxy():
    with serving(example_live(**PRIVATE | {"proxy_addresses": ["127.0.0.2"]})) as client:
        assert client.get("/api/v1/jobs", headers=as_user("boss")).status_code == 401
        with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2"), headers=as_user("ana")) as proxy:
            assert proxy.get(client.base_url.join("/api/v1/jobs")).json()["total"] == 2


@pytest.mark.parametrize("is_proxy", [False, True])
def test_a_unix_socket_identifies_its_peer(is_proxy):
    curl = find_program("curl", "curl")
    user = "nobody" if os.getuid() == 0 else pwd.getpwuid(os.getuid()).pw_name
    with open_directory("socket") as directory:
        path = str(directory / "serve.sock")
        with serving(example_live(privacy=True, token=TOKEN, socket=path, proxy_user=user if is_proxy else None)):
            command = [curl, "-sS", "--unix-socket", path, "-H", "X-Forwarded-User: ana", "localhost/api/v1/cluster"]
            answer = subprocess.run(command, user=user, env={}, capture_output=True, text=True, check=True).stdout

            with pytest.raises(NodetideError, match="another server"), serving(example_live(socket=path)):
                pass

    assert f'"viewer":"{"ana" if is_proxy else user}"' in answer


def test_a_token_or_a_password_guards_all_but_the_probes(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    with serving(example_live(token_file=str(tmp_path / "token"), username="prom", password="pässword")) as client:
        statuses = {path: client.get(path).status_code for path in ("/metrics", "/api/v1/jobs", "/healthz", "/readyz")}
        assert statuses == {"/metrics": 401, "/api/v1/jobs": 401, "/healthz": 200, "/readyz": 200}
        assert client.get("/metrics", headers={"Authorization": f"bearer {TOKEN}"}).status_code == 200
        assert client.get("/metrics", auth=("prom", "pässword")).status_code == 200
        for wrong in (b"Bearer", b"Bearer \xff", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
            refused = client.get("/metrics", headers={"Authorization": wrong})
            assert refused.json() == {"error": "wrong token or password"}
            assert refused.headers["WWW-Authenticate"].startswith("Basic")


def test_tls(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([find_program("openssl", "openssl"), *request.split(), *names], check=True, capture_output=True)

    trust = ssl.create_default_context(cafile=cert)
    with serving(example_live(tls_cert_file=cert, tls_key_file=key), verify=trust) as client:
        assert client.get("/healthz").status_code == 200
    with pytest.raises(NodetideError, match="cannot load a PEM certificate"), serving(example_live(tls_cert_file=key)):
        pass


@pytest.mark.parametrize("address", ["0.0.0.0:8433", ":8433", "[::]:8433", "192.0.2.1:8433"])
def test_listening_beyond_loopback_needs_authentication_or_a_setting(address):
    with pytest.raises(NodetideError, match=r"serve\.insecure"):
        check_exposure(ServeSettings(listen=address), authenticates=False)
    check_exposure(ServeSettings(listen=address), authenticates=True)
    check_exposure(ServeSettings(listen=address, insecure=True), authenticates=False)


@pytest.mark.parametrize(
    ("serve", "cause"),
    [
        ({"username": "prom"}, "needs both"),
        ({"token": " "}, "blank"),
        ({"privacy": True, "token": TOKEN}, "a way to identify users"),
        ({"admins": ["boss"], "token": TOKEN}, "serve.admins does nothing"),
        ({"trust_local_users": True, "privacy": True}, "trust_local_users does nothing"),
        ({"proxy_addresses": ["127.0.0.1"]}, "without serve.privacy"),
        ({"privacy": True, "proxy_addresses": ["portal"]}, "'portal' does not appear"),
    ],
)
def test_settings_that_would_not_guard_are_refused(serve, cause):
    with pytest.raises(NodetideError, match=cause):
        AccessControl(ServeSettings(**serve))
