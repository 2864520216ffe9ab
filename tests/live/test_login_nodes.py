"""A node that the scheduler does not list, and its users, are shown apart."""

import pytest
from msgspec.structs import replace

from nodetide_schemas.scheduler import Allocation, Job, Node, SourceStatus
from tests.live.examples import GIB, LOGIN, SAMPLES, SNAPSHOT, T0, folded, part, sample, snapshot
from tests.live.serving import example_live, parse_metrics, serving

POD = part("0b8f2c1e-7d4a-4e59-9c31-5a6f0d2e8b77", "svc", cpus=4, cpus_used=1.0)
NODES_FAILED = {"nodes": SourceStatus(error="sinfo timed out")}


@pytest.fixture(scope="module")
def servers():
    with serving(example_live(job_metrics=10)) as plain, serving(example_live(more=[LOGIN], job_metrics=10)) as login:
        yield plain, login


@pytest.mark.parametrize("route", ["jobs", "users", "users/ana", "accounts", "queues", "nodes?unlisted=false"])
def test_a_login_node_changes_no_list_of_the_cluster(servers, route):
    plain, login = (client.get(f"/api/v1/{route}").raise_for_status().json() for client in servers)

    assert login == plain


def test_a_login_node_changes_no_total_and_is_summed_apart(servers):
    plain, login = (client.get("/api/v1/cluster").json() for client in servers)
    apart = login.pop("unlisted")

    assert login == plain
    assert (apart["nodes"], apart["cpus"], apart["cpus_used"], apart["mem_used"]) == (1, 64, 3.2, 16 * GIB)


def test_a_login_node_only_adds_series_of_its_own(servers):
    plain, login = (parse_metrics(client.get("/metrics").text) for client in servers)

    def of_the_cluster(series):
        own = ("nodetide_serve_", "process_", "python_")
        return {key: value for key, value in series.items() if "login1" not in key and not key[0].startswith(own)}

    assert of_the_cluster(login) == of_the_cluster(plain)
    assert [login[f"nodetide_node_{name}", "login1"] for name in ("unlisted", "jobs", "sessions")] == [1, 0, 4]
    ana = [login[f"nodetide_unlisted_{name}", "login1", "ana"] for name in ("sessions", "cpus_used", "memory_bytes")]
    assert ana == [2, 2.5, 4 * GIB]


def test_its_users_and_sessions_can_still_be_looked_up(servers):
    def get(route):
        return servers[1].get(f"/api/v1/{route}").json()

    assert [(use["user"], use["procs"]) for use in get("unlisted")["items"]] == [("ana", 6), ("carol", 2), ("root", 1)]
    assert [job["name"] for job in get("jobs?node=login1&user=ana")["items"]] == ["make", "bash"]
    assert get("jobs/login1:700")["job"]["unlisted"] is get("nodes/login1")["node"]["unlisted"] is True


def test_a_silent_login_node_stays_apart():
    assert folded([*SAMPLES, LOGIN], SNAPSHOT).view(T0 + 60_000).capacity.nodes == 4


def test_a_compute_node_under_a_wrong_name_keeps_its_jobs_and_is_not_counted_twice():
    view = folded([SAMPLES[0], replace(SAMPLES[1], node="ip-10-0-0-2")], SNAPSHOT).view(T0)

    assert (view.groups["user"]["ana"].cpus_used, view.job_states["101"].cpu_efficiency) == (9, 0.75)
    assert (view.capacity.nodes, view.capacity.cpus, view.unlisted_capacity.nodes, view.unlisted_use) == (4, 64, 1, [])


def test_a_compute_node_is_listed_under_its_host_name():
    polled = snapshot(nodes=[Node(name="n1", hostname="ip-10-0-0-1.internal", available=True)])
    view = folded([sample("ip-10-0-0-1")], polled).view(T0)

    assert (view.capacity.nodes_up, view.unlisted_capacity) == (1, None)


@pytest.mark.parametrize(("read_before", "nodes"), [(True, 4), (False, 3)])
def test_a_failed_list_of_nodes_sets_no_compute_node_apart_and_lets_no_login_node_in(read_before, nodes):
    state = folded([*SAMPLES, LOGIN], SNAPSHOT if read_before else None)
    state.add_snapshot(replace(SNAPSHOT, nodes=[], sources=SNAPSHOT.sources | NODES_FAILED), T0 + 1)
    view = state.view(T0 + 1)

    assert [name for name, node in view.node_states.items() if node.unlisted] == ["login1"]
    assert (view.capacity.nodes, view.capacity.nodes_up, view.groups["cluster"][""].jobs_running) == (nodes, 3, 2)


def test_sessions_on_a_listed_node_are_not_the_schedulers_jobs():
    view = folded([sample("n3", jobs=[part("n3:5", "carol")])], SNAPSHOT).view(T0)

    assert (view.node_states["n3"].unlisted, view.node_states["n3"].jobs, "carol" in view.groups["user"]) == (
        False,
        0,
        False,
    )
    assert [(use.node, use.user) for use in view.unlisted_use] == [("n3", "carol")]


@pytest.mark.parametrize(("node", "running", "apart"), [("n3", 3, []), ("kube1", 2, ["svc"])])
def test_a_pod_counts_only_on_a_node_of_the_cluster(node, running, apart):
    view = folded([sample(node, jobs=[POD])], SNAPSHOT).view(T0)

    assert (view.groups["cluster"][""].jobs_running, [use.user for use in view.unlisted_use]) == (running, apart)


FORK = snapshot(
    scheduler="fork",
    nodes=[Node(name="laptop", available=True, cpus=8)],
    jobs=[Job(id="laptop:1", state="running", allocations=[Allocation(node="laptop")])],
)


@pytest.mark.parametrize("polled", [None, FORK], ids=["no scheduler", "fork"])
def test_without_a_batch_system_every_node_and_session_is_the_clusters(polled):
    laptop = sample("laptop", cpus=8, jobs=[part("laptop:1"), part("laptop:2")])
    view = folded([LOGIN, laptop, sample("kube1", jobs=[POD])], polled).view(T0)

    assert (view.capacity.nodes, view.capacity.cpus, view.groups["cluster"][""].jobs_running) == (3, 72, 7)
    assert (view.node_states["login1"].jobs, view.unlisted_capacity, view.unlisted_use) == (4, None, [])
