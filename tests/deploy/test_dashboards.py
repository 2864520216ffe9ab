"""Every dashboard query, sent as Grafana would send it to a Prometheus and a PostgreSQL that the simulator feeds."""

import json
import re
import statistics
import time
import uuid
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.rows import dict_row

from tests.deploy.manual import ROOT, code_blocks, swapped
from tests.services.command import Nodetide
from tests.services.processes import free_port, wait_until
from tests.services.prometheus import Prometheus

pytestmark = pytest.mark.full

BOARDS = {
    path.stem.removeprefix("nodetide-"): json.loads(path.read_text())
    for path in sorted(ROOT.glob("deploy/grafana/dashboards/*.json"))
}
# These count the replicas themselves.
ABOUT_REPLICAS = {"Server replicas ready"}


def queries(key):
    return [
        (board, panel["title"], target[key])
        for board, content in BOARDS.items()
        for panel in content["panels"]
        for target in panel["targets"]
        if key in target
    ]


def interpolate(text, variables):
    def value(match):
        if match["quoted"]:
            return "'" + variables[match["quoted"]].replace("'", "''") + "'"
        return str(variables[match["plain"]])

    return re.sub(r"\$\{(?P<quoted>\w+):sqlstring\}|\$(?P<plain>\w+)", value, text)


@pytest.fixture(scope="module")
def fleet(kafka, postgres_server, tmp_path_factory):
    """A simulated cluster with two replicas of serve."""
    cluster, store = f"sim-{uuid.uuid4().hex[:8]}", postgres_server.create_database()
    first, second, sink, detect = (f"127.0.0.1:{free_port()}" for _ in range(4))
    env = {
        "NODETIDE_CLUSTER": cluster,
        "NODETIDE_KAFKA_BROKERS": kafka.address,
        "NODETIDE_STORE": store,
        "NODETIDE_POLL_INTERVAL": 5,
        "NODETIDE_DETECT_INTERVAL": 1,
        "NODETIDE_DETECT_JOB_IDLE_WINDOW": 10,
        "NODETIDE_SIMULATE_FAULTS": "job_idle",
    }
    with Nodetide(tmp_path_factory.mktemp("fleet")) as nodetide:
        nodetide.run("topics", env=env, check=True)
        nodetide.start("simulate", "--nodes=30", "--interval=2", "--past=330", "--fault-rate=20", env=env)
        for address in (first, second):
            nodetide.start("serve", "--listen", address, env=env)
        nodetide.start("sink", env=env | {"NODETIDE_HEALTH_LISTEN": sink})
        nodetide.start("detect", env=env | {"NODETIDE_HEALTH_LISTEN": detect})
        with Prometheus(tmp_path_factory.mktemp("prometheus"), [first, second, sink, detect]) as prometheus:
            prometheus.wait_for("count(nodetide_scheduler_up) == 2 and count(nodetide_sink_database_up == 1)", 120)
            yield SimpleNamespace(cluster=cluster, store=store, prometheus=prometheus, second=second)
        print(nodetide.transcript())


@pytest.fixture(scope="module")
def variables(fleet):
    """Those of a user who has GPUs, and jobs that wait."""
    users = fleet.prometheus.wait_for("nodetide_user_gpus_used > 0 and nodetide_user_jobs_pending > 0")
    return {"cluster": fleet.cluster, "user": users[0][0]["user"], "__rate_interval": "15s", "__interval_ms": 30_000}


@pytest.fixture(scope="module")
def ask(fleet, variables):
    """Runs a query with only the rights that the manual gives to Grafana."""
    role = f"grafana_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(fleet.store, autocommit=True, row_factory=dict_row) as db:
        db.execute(swapped(*code_blocks("monitoring.md", "Grafana", "sql"), {"grafana": role}))
        db.execute(f"SET ROLE {role}")

        def ask(query, **more):
            now = int(time.time() * 1000)
            return db.execute(
                interpolate(query, variables | {"__from": now - 3_600_000, "__to": now} | more)
            ).fetchall()

        yield ask


def job_query(title):
    (query,) = [text for board, name, text in queries("rawSql") if board == "job" and name == title]
    return query


def test_every_prometheus_query_returns_data(fleet, variables):
    for _, _, expression in queries("expr"):
        fleet.prometheus.wait_for(interpolate(expression, variables), timeout=120)


def test_a_second_replica_doubles_nothing(fleet, variables):
    def agree(expression):
        alone = expression.replace('cluster="$cluster"', f'cluster="$cluster", instance!="{fleet.second}"')
        # One query, so that both are of the same moment.
        both = fleet.prometheus.query(
            interpolate(f'label_replace({alone}, "alone", "yes", "", "") or ({expression})', variables)
        )
        one, two = ([series for series in both if ("alone" in series[0]) == wanted] for wanted in (True, False))
        # The replicas are scraped at different moments, so they agree only nearly, and not every time.
        totals = [sum(value for _, value in series) for series in (one, two)]
        return len(one) == len(two) > 0 and totals[1] == pytest.approx(totals[0], rel=0.2, abs=0.01)

    for _, title, expression in queries("expr"):
        if title not in ABOUT_REPLICAS:
            wait_until(lambda expression=expression: agree(expression), what=f"agreement on {expression}")
    assert not agree('sum(nodetide_node_cpus{cluster="$cluster"})')


def test_the_variables_offer_choices(fleet, variables, ask):
    for board in BOARDS.values():
        for variable in board["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                series = fleet.prometheus.query(interpolate(match[1], variables))
                assert variables[variable["name"]] in {labels[match[2]] for labels, _ in series}
    offers = {variable["name"]: variable["query"] for variable in BOARDS["job"]["templating"]["list"]}
    assert wait_until(lambda: ask(offers["cluster"])) == [{"cluster": fleet.cluster}]
    task, *_ = wait_until(lambda: ask("SELECT job, display_id FROM runs WHERE display_id <> job"), what="an array")
    assert ask(offers["id"], job=task["display_id"]) == [{"coalesce": task["job"]}]
    assert ask(offers["id"], job="it's; --") == [{"coalesce": "it's; --"}]


def test_the_alerts_name_only_metrics_that_exist(fleet):
    rules = re.sub(r"#.*", "", (ROOT / "deploy/prometheus/rules.yml").read_text())
    for name in sorted(set(re.findall(r"nodetide_\w+", rules))):
        fleet.prometheus.wait_for(name)


def test_every_sql_query_fills_every_column(ask):
    sql = "SELECT job FROM findings UNION SELECT MIN(job) FROM job_samples WHERE gpus_used > 0"
    wait_until(lambda: ask("SELECT 1 FROM findings WHERE job IS NOT NULL"), 120, "a finding")
    jobs = [row["job"] for row in ask(sql) if row["job"]]

    def is_filled(query):
        rows = [row for job in jobs for row in ask(query, id=job)]
        filled = {name for row in rows for name, value in row.items() if value is not None}
        return rows and filled >= rows[0].keys() - {"Ended", "Resolved"}

    for board, title, query in queries("rawSql"):
        wait_until(lambda query=query: is_filled(query), what=f"data in {board}: {title}")


def test_a_jobs_plot_adds_up_its_nodes_and_outlives_its_raw_rows(fleet, ask):
    wanted = "nodes > 1 AND measured_nodes = nodes AND ended IS NULL"
    sql = f"SELECT job, nodes, cpus FROM runs WHERE {wanted} ORDER BY started LIMIT 1"
    (run,) = wait_until(lambda: ask(sql), what="a job on several nodes to be rolled up")
    # The kernel's counters, which the plot does not read, say how many CPUs the job used.
    by_counter = "(MAX(cpu_s) - MIN(cpu_s)) * 1000 / (MAX(taken) - MIN(taken)) AS used"
    nodes = ask(f"SELECT {by_counter} FROM job_samples WHERE job = ${{id:sqlstring}} GROUP BY node", id=run["job"])
    used = pytest.approx(sum(node["used"] for node in nodes), rel=0.25)

    points = ask(job_query("CPUs"), id=run["job"])
    assert len(points) > 5
    assert statistics.median(point["used"] for point in points) == used
    assert points[-1]["allocated"] == run["cpus"]
    assert ask(job_query("Nodes"), id=run["job"])[3]["reporting"] == run["nodes"]

    assert ask(job_query("CPUs"), id=run["job"], __interval_ms=600_000)[-1]["used"] == used

    with psycopg.connect(fleet.store) as db:
        db.execute("UPDATE clusters SET raw_since = %s", [int(time.time() * 1000) + 600_000])
    points = ask(job_query("CPUs"), id=run["job"])
    assert 1 <= len(points) <= 3
    assert points[-1]["used"] == used
