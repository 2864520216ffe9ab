import msgspec
import pytest

from nodetide_schemas.state import ClusterSummary, JobDetail, NodeDetail
from tests.live.examples import GIB, T0, sample
from tests.live.serving import example_live, example_store, serving


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(example_live(example_store(tmp_path_factory.mktemp("store")))) as client:
        yield client


def get(client, path, kind=None):
    response = client.get(f"/api/v1/{path}")
    assert response.status_code == 200, response.text
    return response.json() if kind is None else msgspec.json.decode(response.content, type=kind)


def test_the_cluster_at_a_glance(client):
    summary = get(client, "cluster", ClusterSummary)

    assert (summary.capacity.nodes, summary.capacity.nodes_up, summary.capacity.cpus_used) == (4, 3, 14)
    assert (summary.jobs.name, summary.jobs.jobs_pending, summary.scheduler.up) == ("hpc", 6, True)
    assert summary.findings == {"warning": 3, "info": 1}


@pytest.mark.parametrize(
    ("path", "total", "names"),
    [
        ("nodes", 4, "g1 n1 n2 n3"),
        ("nodes?sort=-cpu_busy", 4, "n1 n2 g1 n3"),
        ("nodes?sort=cpu_busy", 4, "g1 n2 n1 n3"),
        ("nodes?sort=state,-name", 4, "g1 n3 n2 n1"),
        ("nodes?limit=2&offset=1", 4, "n1 n2"),
        ("nodes?limit=0", 4, ""),
        ("nodes?up=false", 1, "n3"),
        ("nodes?queues=long&cpus_alloc=8", 1, "n1"),
        ("nodes?search=FAN", 1, "n3"),
        ("jobs?state=running&state=pending&user=ana", 2, "101 103"),
        ("jobs?search=bern+hush", 1, "202"),
        ("jobs?node=n1.example.org", 1, "101"),
        ("users?sort=-cpus_alloc", 2, "bernhard ana"),
        ("accounts?search=phys", 1, "physics"),
        ("queues", 3, "gpu long short"),
        ("findings?nodes=n1", 2, "node_stray_processes/n1 job_idle/101"),
        ("findings?resolved=true", 2, "node_clock_wrong/n2 node_silent/n2"),
    ],
)
def test_lists_are_filtered_searched_sorted_and_paged(client, path, total, names):
    page = get(client, path)

    assert (page["total"], [item.get("id") or item["name"] for item in page["items"]]) == (total, names.split())


def test_the_compact_form_is_whole_in_natural_order_and_compressed():
    live = example_live(messages=[sample(f"cn{n}", cpu_busy=0.5 if n else None) for n in reversed(range(1500))])
    with serving(live) as client:
        response = client.get("/api/v1/nodes?columns=name,cpu_busy")
        assert len(get(client, "nodes")["items"]) == 1000

    assert response.json()["columns"] == {"name": [f"cn{n}" for n in range(1500)], "cpu_busy": [None] + [0.5] * 1499}
    assert response.headers["Content-Encoding"] == "gzip"


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("nodes?sort=cpu", 400, "unknown field in sort: 'cpu'"),
        ("nodes?colour=red", 400, "unknown filter: 'colour'"),
        ("nodes?columns=__class__", 400, "unknown field in columns"),
        ("users?sort=pending_reasons", 400, "cannot sort by"),
        ("jobs?limit=-1", 400, "limit must be a whole number"),
        ("findings?resolved=maybe", 400, "true, false or any"),
        ("nodes/n1/history?since=yesterday", 400, "since must be a whole number"),
        ("nodes/n1/history?since=2&until=1", 400, "since must be before until"),
        ("nodes/n1/history?points=0", 400, "points must be from 1"),
        ("report?by=colour", 400, "colour"),
        ("report?whole_jobs=perhaps", 400, "whole_jobs"),
        ("nodes/n9", 404, "no node is called 'n9'"),
        ("users/zoe", 404, "no user called 'zoe'"),
        ("jobs/999", 404, "no job '999'"),
        ("jobs/103_6", 404, "no job '103_6'"),
        ("jobs/%00%ff", 404, "no job"),
        ("nothing", 404, "Not Found"),
    ],
)
def test_a_bad_request_names_its_cause(client, path, status, cause):
    response = client.get(f"/api/v1/{path}")

    assert response.status_code == status
    assert cause in response.json()["error"]


def test_a_node_has_its_sample_jobs_and_findings(client):
    detail = get(client, "nodes/n1.example.org", NodeDetail)

    assert (detail.node.name, detail.sample.uptime, detail.scheduled.cpus_alloc) == ("n1", 1e5, 8)
    assert [(part.job, part.cpus_alloc, part.measured.cpus_used) for part in detail.parts] == [("101", 8, 6)]
    assert {finding.rule for finding in detail.findings} == {"job_idle", "node_stray_processes"}
    assert get(client, "findings/job_idle/101")["job"] == "101"


def test_a_running_job_has_its_parts_and_findings(client):
    detail = get(client, "jobs/202", JobDetail)

    assert (detail.job.state, detail.job.gpus_used, [part.node for part in detail.parts]) == ("running", 0.9, ["g1"])
    assert [finding.rule for finding in detail.findings] == ["job_gpu_idle"]
    assert [finding.rule for finding in detail.node_findings] == ["node_gpu_throttled"]


@pytest.mark.parametrize("name", ["103", "103_4"])
def test_a_pending_array_is_found_by_its_id_or_a_tasks(client, name):
    assert get(client, f"jobs/{name}", JobDetail).job.reason == "Priority"


def test_a_finished_job_is_answered_from_the_store(client):
    detail = get(client, "jobs/92_1", JobDetail)

    assert (detail.job.id, detail.job.state, detail.tasks) == ("91", "node_fail", [])
    assert (detail.job.cpu_s, detail.job.cpu_efficiency, detail.job.mem_used) == (100, 0.25, GIB)
    assert [finding.rule for finding in detail.node_findings] == ["node_silent"]
    assert get(client, f"findings/{detail.node_findings[0].id}")["rule"] == "node_silent"
    assert [run["id"] for run in get(client, "jobs/92_1/runs")] == ["91"]


def test_a_finished_array_lists_its_tasks(client):
    assert [task.display_id for task in get(client, "jobs/92", JobDetail).tasks] == ["92_1", "92_2"]


def test_a_reused_id_means_its_latest_run(client):
    detail = get(client, "jobs/90", JobDetail)

    assert (detail.job.user, [run.user for run in detail.runs]) == ("bernhard", ["bernhard"])


def test_a_nodes_history_joins_its_agents_name_and_the_schedulers(client):
    for name in ("n1", "n1.example.org"):
        values = get(client, f"nodes/{name}/history?since={T0 - 3_600_000}&until={T0 + 60_000}")["values"]

        assert 0.5 in values["cpu_busy"]
        assert 8 in values["cpus_alloc"]


def test_postgresql_gives_the_same_answers_as_sqlite(client, postgres_url):
    period = f"history?since={T0 - 3_600_000}&until={T0 + 60_000}"
    paths = [f"nodes/n1/{period}", f"users/ana/{period}", "jobs/293/history", "jobs/90/runs", "jobs/92", "jobs/101"]
    paths.append(f"report?by=user&since={T0 - 3_600_000}&until={T0}")

    with serving(example_live(example_store(url=postgres_url))) as other:
        assert [get(other, path) for path in paths] == [get(client, path) for path in paths]


def test_a_jobs_and_a_users_history_are_read_from_the_store(client):
    period = f"history?since={T0 - 3_600_000}&until={T0 + 60_000}"

    assert 3.25 in get(client, "jobs/293/history")["values"]["cpus_used"]
    assert any(get(client, f"users/ana/{period}")["values"]["cpus_used"])


def test_a_report_counts_stored_runs(client):
    rows = get(client, "report?by=user&since=2026-12-01&until=2026-12-31&account=secretlab")

    assert [row["user"] for row in rows] == ["bernhard"]


def test_lrms_info_has_measured_values(client):
    asked = client.post(
        "/api/v1/lrms-info", json={"lrms": "slurm", "queues": {"short": {"users": []}}, "jobs": ["101"]}
    )
    job = get(client, "lrms-info?job=101")["jobs"]["101"]

    assert (job["cputime"], job["mem"]) == (5400, 6 * GIB // 1024)
    assert asked.json()["jobs"]["101"] == job
    assert client.post("/api/v1/lrms-info", content=b"{").status_code == 400


def test_live_jobs_are_served_while_the_store_is_away(tmp_path):
    with serving(example_live(f"sqlite:///{tmp_path}/history.db")) as client:
        assert get(client, "jobs/101")["job"]["cpus_used"] == 9
        assert client.get("/api/v1/jobs/91").status_code == 503

        example_store(tmp_path)
        assert get(client, "jobs/91")["job"]["state"] == "node_fail"


def test_without_a_store_history_says_how_to_get_one():
    with serving(example_live()) as client:
        response = client.get("/api/v1/nodes/n1/history")

    assert (response.status_code, "--store" in response.json()["error"]) == (404, True)


def test_earlier_sums_go_only_to_those_who_ask_for_them_and_may_see_all():
    live = example_live(privacy=True, proxy_addresses=["127.0.0.1"], admins=["root"])
    now = live.feed.now()
    live.earlier_sums = live.view().sums()._replace(now=now - 30_000)
    with serving(live) as client:

        def age(user, cache_control):
            headers = {"X-Forwarded-User": user, "Cache-Control": cache_control}
            return now - client.get("/api/v1/cluster", headers=headers).json()["now"]

        assert age("root", "max-stale=60") == 30_000
        assert age("root", "max-stale=10") == age("root", "no-cache") == age("ana", "max-stale=60") == 0
