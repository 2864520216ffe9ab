"""The routes and the command, on the example cluster, with the silences in a real local log."""

import json
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from nodetide_consumers.model.silences import ActiveSilences
from nodetide_consumers.serve import silence_routes
from nodetide_consumers.streams.silences import Silences
from nodetide_runtime.transport import transport_for
from nodetide_schemas.silences import Silence
from nodetide_schemas.topics import SILENCES
from tests.live.examples import T0, finding
from tests.live.serving import example_live, parse_metrics, serving
from tests.services.processes import wait_until

PRIVATE = {"privacy": True, "proxy_addresses": ["127.0.0.1"], "admins": ["boss"], "token": "a-long-test-token"}
STRAYS = finding("node_stray_processes", "n2", nodes=["n2"], user="ana")


class Server:
    def __init__(self, cleanup, log, **serve):
        self.now, self.live = T0, example_live(more=[STRAYS], **serve)
        self.live.feed.now = lambda: self.now
        self.live.silences = Silences(log, "serve", self.live.feed.now)
        self.live.silences.start()
        cleanup.callback(self.live.silences.close)
        assert self.live.silences.settled.wait(30)
        self.http = cleanup.enter_context(serving(self.live))

    def ask(self, user, method, route, headers=(), **options):
        headers = {"X-Forwarded-User": user, **dict(headers)} if user else None
        return self.http.request(method, f"/api/v1/{route}", headers=headers, **options)

    def add(self, caller, headers=(), **body):
        return self.ask(caller, "POST", "silences", headers, json={"duration": 60, "reason": "Known.", **body})

    def items(self, user, route):
        return self.ask(user, "GET", route).json()["items"]

    def silenced(self, user="boss"):
        return {each["id"]: each["silenced"] for each in self.items(user, "findings?silenced=true")}


@pytest.fixture
def log(local_settings):
    settings = replace(local_settings, cluster="hpc")
    transport_for(settings, "topics").create_topics()
    return settings


@pytest.fixture
def start(log):
    with ExitStack() as cleanup:
        yield lambda settings=log, **serve: Server(cleanup, settings, **serve)


@pytest.fixture
def server(start):
    return start(**PRIVATE)


@pytest.mark.parametrize(
    ("subject", "quiet"),
    [
        ({"finding": "node_gpu_throttled/g1"}, {"node_gpu_throttled/g1"}),
        ({"job": "202"}, {"job_gpu_idle/202"}),  # and not the finding of its node, which lists it
        ({"user": "ana"}, {"job_idle/101", STRAYS.id}),
        ({"user": "ana", "rule": "job_idle"}, {"job_idle/101"}),
        ({"nodes": ["g1"]}, {"job_gpu_idle/202", "node_gpu_throttled/g1"}),
        ({"nodes": ["n1"]}, {"node_stray_processes/n1"}),  # job 101 is on n2 as well
        ({"nodes": ["n1", "n2"]}, {"node_stray_processes/n1", STRAYS.id, "job_idle/101"}),
    ],
)
def test_a_silence_quiets_its_subject_alone_until_its_end(server, subject, quiet):
    made = server.add("boss", **subject).json()
    assert server.silenced().keys() == quiet
    assert {(each["id"], each["by"], each["reason"], each["end"]) for each in server.silenced().values()} == {
        (made["id"], "boss", "Known.", T0 + 60_000)
    }
    cluster = server.ask("boss", "GET", "cluster").json()
    assert (sum(cluster["findings"].values()), cluster["findings_silenced"]) == (5 - len(quiet), len(quiet))
    metrics = parse_metrics(server.http.get("/metrics", headers={"X-Forwarded-User": "boss"}).text)
    for name, count in (("nodetide_findings_open", 5 - len(quiet)), ("nodetide_findings_silenced", len(quiet))):
        assert sum(value for key, value in metrics.items() if key[0] == name) == count

    server.now += 60_000
    assert (server.silenced(), server.items("boss", "silences")) == ({}, [])
    assert server.items("boss", "silences?ended=true") == [made]


def test_no_silence_hides_a_task_a_node_or_an_owner_that_it_does_not_name():
    def covering(found, *subjects, all_nodes=()):
        silences = [
            Silence(v=1, cluster="hpc", id=f"s{end}", start=0, end=end, reason="Known.", **subject)
            for end, subject in enumerate(subjects, 1)
        ]
        silenced = ActiveSilences(silences, 0).covering(found, all_nodes)
        return silenced and silenced.id

    array = finding("job_idle", "9", job="9", user="ana", jobs=["10", "11"])
    assert covering(array, {"jobs": ["10"]}) is None
    assert covering(array, {"jobs": ["10"]}, {"jobs": ["11"]}) == "s1"  # the first to end
    assert covering(array, {"jobs": ["9"], "user": "ana"}, {"user": "ana"}) == "s2"  # the last
    assert covering(array, {"jobs": ["9"], "user": "bernhard"}) is None  # the id was used again
    rack = finding("node_silent", "n1+2", nodes=["n1", "n2"], node_count=3)
    assert covering(rack, {"nodes": ["n1", "n2", "n3"]}) is None
    assert covering(rack, {"nodes": ["n1", "n2", "n3"]}, all_nodes=["n1", "n2", "n3"]) == "s1"
    assert covering(rack, {"nodes": ["n1", "n2", "n3"]}, all_nodes=["n1", "n2", "n4"]) is None


def test_an_owner_may_silence_only_their_own_jobs(server):
    assert server.add("ana", job="101").json()["by"] == "ana"
    assert server.add("ana", finding="job_idle/101").status_code == 200
    for subject in ({"nodes": ["n1"]}, {"user": "ana"}, {"user": "bernhard"}):
        assert server.add("ana", **subject).status_code == 403
    for name in ("node_gpu_throttled/g1", STRAYS.id, "job_gpu_idle/202"):
        assert server.add("ana", finding=name).status_code == 404
    # Another's job is answered as one that does not exist.
    assert server.add("ana", job="202").text.replace("202", "999") == server.add("ana", job="999").text
    assert server.silenced().keys() == {"job_idle/101"}


def test_a_user_sees_only_the_silences_of_their_jobs_and_ends_only_their_own(server):
    own = server.add("ana", job="101").json()
    for_ana = server.add("boss", user="ana", duration=90).json()
    secret = [server.add("boss", reason="bernhard again", **it).json() for it in ({"job": "202"}, {"nodes": ["g1"]})]

    assert server.items("ana", "silences?ended=any") == [own, for_ana]
    assert server.silenced("ana")["node_gpu_throttled/g1"] == {"id": secret[1]["id"], "end": T0 + 60_000}
    assert server.silenced("ana")["job_idle/101"]["by"] == "boss"
    for route in ("findings", "nodes/g1", "findings/node_gpu_throttled/g1", "silences?search=bernhard"):
        assert "bernhard" not in server.ask("ana", "GET", route).text
    statuses = [server.ask("ana", "DELETE", f"silences/{it['id']}").status_code for it in (*secret, for_ana, own, own)]
    assert statuses == [404, 404, 403, 200, 200]
    assert [each["ended_by"] for each in server.items("boss", "silences?ended=true")] == ["ana"]


def test_silences_hold_on_every_replica_and_after_a_restart(start, log):
    first, second = start(**PRIVATE), start(**PRIVATE)
    kept, ended = (first.add("boss", job=job).json() for job in ("101", "202"))
    wait_until(lambda: len(second.silenced()) == 2)
    second.ask("boss", "DELETE", f"silences/{ended['id']}")
    wait_until(lambda: first.silenced().keys() == {"job_idle/101"})
    # Neither junk nor a late repeat of the first message changes anything.
    transport_for(log, "test").producer().deliver(SILENCES, [("x", b"junk"), (ended["id"], json.dumps(ended).encode())])
    assert start(**PRIVATE).items("boss", "silences") == [kept]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Origin": "https://proxy.example", "Host": "proxy.example"}, 200),
    ],
)
def test_another_sites_page_can_neither_make_nor_end_a_silence(server, headers, status):
    made = server.add("boss", job="101").json()
    assert server.add("boss", headers, job="202").status_code == status
    assert server.ask("boss", "DELETE", f"silences/{made['id']}", headers).status_code == status
    assert server.silenced().keys() == {"job_idle/101" if status == 403 else "job_gpu_idle/202"}


def test_bad_requests_get_their_cause_and_change_nothing(server):
    for body, cause in [
        ({}, "exactly one of"),
        ({"job": "101", "user": "ana"}, "exactly one of"),
        ({"node": "n1"}, "unknown field `node`"),
        ({"job": "101", "duration": 0}, "from one second to 90 days"),
        ({"job": "101", "duration": 91 * 86_400}, "from one second to 90 days"),
        ({"job": "101", "reason": " \n"}, "needs a reason"),
        ({"job": "101", "reason": "x" * 501}, "at most 500 characters"),
        ({"nodes": ["n1", "n01", "n02"]}, "the node 'n01' is not known, nor are 1 more"),
        ({"finding": "node_clock_wrong/n2"}, "no open finding"),
    ]:
        answer = server.add("boss", **body)
        assert (answer.is_client_error, cause in answer.json()["error"]) == (True, True), answer.text
    assert server.ask("boss", "POST", "silences", data={"job": "101"}).status_code == 415
    assert server.items("boss", "silences?ended=any") == []


def test_the_number_of_silences_is_bounded_and_users_cannot_crowd_out_administrators(server, monkeypatch):
    for name, limit in (("MOST_OF_ONE_USER", 2), ("MOST_BEFORE_USERS_ARE_REFUSED", 3), ("MOST_SILENCES", 4)):
        monkeypatch.setattr(silence_routes, name, limit)
    for _ in range(2):
        server.ask("ana", "DELETE", f"silences/{server.add('ana', job='101').json()['id']}")
    turns = [("ana", "101"), ("bernhard", "202"), ("bernhard", "202"), ("boss", "101"), ("boss", "101")]
    assert [server.add(user, job=job).status_code for user, job in turns] == [429, 200, 429, 200, 429]


def test_a_server_that_asks_nobody_who_they_are_takes_no_silence(start):
    answer = start(insecure=True).add(None, job="101")
    assert (answer.status_code, "serve.token_file" in answer.text) == (403, True)


def test_the_command(start, nodetide):
    server = start()

    def run(*arguments, status=0):
        result = nodetide.run(*arguments, "--server", server.live.settings.serve.listen)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    add = ("silence", "add", "--reason", "Fans \x1b[2J[red]", "--for")
    made = json.loads(run(*add, "1h30m", "--node", "n[1-2]", "--node=g1", "--json"))
    assert (made["nodes"], made["end"] - made["start"]) == (["n1", "n2", "g1"], 5_400_000)
    assert made["hosts"] == ["n1.example.org"]
    for shown in (run("silence", "list"), run("top", "findings"), run("job", "101")):
        assert all(part in shown for part in (r"Fans \x1b[2J[red]", "1h 30m", made["by"])), shown
    assert "'90' is not a length of time" in run(*add, "90", "--job=101", status=2)
    assert "did you mean job_idle?" in run(*add, "1h", "--job=101", "--rule=job-idle", status=2)
    assert "has ended" in run("silence", "end", made["id"])
    assert json.loads(run("silence", "list", "--json")) == []
