"""MonSTer's tables, new and existing, and the queries that Omnia's dashboards make of them."""

from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from nodetide_consumers.standins.monster.rows import JOB_COLUMNS
from nodetide_consumers.standins.monster.target import MonsterTarget
from nodetide_consumers.store.target import Received
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Allocation, Node, SourceStatus
from nodetide_schemas.settings import Settings
from tests.history.make import HOUR, MIB, MINUTE, SECOND, T0, finished, job, snapshot

START = T0 // 1000
NODES = [
    Node(name="n1", address="10.0.0.1", available=True, state="mixed", mem=3000 * MIB, mem_free=2000 * MIB, load=1.15),
    Node(name="n2", address="10.0.0.2", available=True, state="allocated", mem=100 * MIB, mem_free=110 * MIB, load=1e9),
    Node(name="n3", address="10.0.0.3", available=False, state="idle", flags=["drain"]),
    Node(name="n4", address="10.0.0.4", available=False, state="down"),
]
UNEVEN = [Allocation(node="n2", cpus=6), Allocation(node="n1", cpus=2)]
JOBS = [
    job("7", uid=1500, name="it's", cpus=8, nodes=2, mem=400 * MIB, time_limit=3600.0, allocations=UNEVEN),
    job("8", user="ben", uid=1501, allocations=[Allocation(node="n1", cpus=1)]),
    job("9", "pending", start=None, uid=1500),
]


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def sink(url, *records):
    with closing(MonsterTarget(Settings(cluster="c", store=url))) as target:
        target.open()
        target.write(records)


def poll(time, jobs=JOBS, **fields):
    return Received(snapshot(jobs, NODES, **fields), time)


def values(url, table, columns="value"):
    return sql(url, f"SELECT hostname, {columns} FROM slurm.{table} JOIN nodes USING (nodeid) ORDER BY timestamp, 1")


def test_names_types_and_units(postgres_url):
    sink(postgres_url, poll(T0 + 20 * SECOND))
    assert values(postgres_url, "state") == [("n1", 1), ("n2", 1), ("n3", 0), ("n4", -1)]
    assert values(postgres_url, "cpu_load") == [("n1", 115), ("n2", 2147483647)]
    assert values(postgres_url, "memory_used") == [("n1", 1000), ("n2", -10)]
    assert values(postgres_url, "memoryusage") == [("n1", 33.33), ("n2", -10)]
    assert values(postgres_url, "node_jobs", "jobs, cpus") == [("n1", [7, 8], [2, 1]), ("n2", [7], [6])]
    assert sql(postgres_url, "SELECT DISTINCT timestamp FROM slurm.state") == [(datetime.fromtimestamp(START, UTC),)]
    columns = "name, job_state, nodes, memory_per_node, time_limit, submit_time, start_time, end_time"
    assert sql(postgres_url, f"SELECT {columns} FROM slurm.jobs WHERE job_id = 7") == [
        ("it's", "RUNNING", ["10.0.0.2", "10.0.0.1"], 200, 60, START - 60, START, START + 3600)
    ]
    typed = "SELECT table_name, string_agg(udt_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns"
    types = dict(sql(postgres_url, f"{typed} WHERE table_schema = 'slurm' GROUP BY 1"))
    assert types["memoryusage"] == "timestamptz int4 float4"
    assert types["cpu_load"] == types["memory_used"] == types["state"] == "timestamptz int4 int4"
    assert types["node_jobs"] == "timestamptz int4 _int4 _int4"
    assert len(types["jobs"].split()) == 35


def test_a_row_a_minute_whatever_is_replayed(postgres_url):
    polls = [poll(T0 + n * 30 * SECOND) for n in range(6)]
    sink(postgres_url, *polls[:3])
    sink(postgres_url, *polls, *polls)
    sink(postgres_url, poll(T0 + HOUR, sources={"nodes": SourceStatus(read_at=T0, error="sinfo failed")}))
    assert sql(postgres_url, "SELECT COUNT(*), COUNT(DISTINCT timestamp) FROM slurm.state") == [(12, 3)]


def test_the_latest_news_of_a_job_wins(postgres_url):
    def stored():
        return sql(postgres_url, "SELECT job_state, start_time, cardinality(nodes) FROM slurm.jobs WHERE job_id = 7")

    requeued = Received(finished(state="requeued", end=T0 + 2 * MINUTE), T0)
    sink(postgres_url, poll(T0), requeued)
    sink(postgres_url, poll(T0 + MINUTE))
    assert stored() == [("REQUEUED", START, 2)]
    sink(
        postgres_url, poll(T0 + HOUR, [job(submit=T0 + 2 * MINUTE, start=T0 + HOUR, allocations=UNEVEN[:1])]), requeued
    )
    assert stored() == [("RUNNING", START + 3600, 1)]


def test_the_queries_of_omnias_dashboards(postgres_url):
    sink(postgres_url, poll(T0), poll(T0 + MINUTE))
    first, last = START - 600, START + 7200
    overlap = f"start_time < {last} AND end_time > {first}"
    in_range = f"timestamp BETWEEN to_timestamp({first}) AND to_timestamp({last})"
    bucket = "floor(extract(epoch FROM timestamp) / 300) * 300"
    expected = {
        "SELECT DISTINCT servicetag FROM nodes ORDER BY 1": [("n1",), ("n2",), ("n3",), ("n4",)],
        "SELECT user_id, user_name, os_ip_addr, servicetag FROM slurm.jobs JOIN nodes ON os_ip_addr = ANY(jobs.nodes)"
        f" WHERE servicetag IN ('n1') AND {overlap} ORDER BY 1": [
            (1500, "ana", "10.0.0.1", "n1"),
            (1501, "ben", "10.0.0.1", "n1"),
        ],
        f"SELECT DISTINCT unnest(nodes) FROM slurm.jobs WHERE user_id IN (1500) AND {overlap} ORDER BY 1": [
            ("10.0.0.1",),
            ("10.0.0.2",),
        ],
        f"SELECT job_id FROM (SELECT * FROM slurm.jobs WHERE user_id IN (1500) AND start_time < {last}"
        f" AND end_time BETWEEN {first} AND {last}) AS found": [(7,)],
        f"SELECT {bucket}, os_ip_addr AS source_ip, jobs, cpus FROM slurm.node_jobs JOIN nodes USING (nodeid)"
        f" WHERE {in_range} AND os_ip_addr IN ('10.0.0.2')": [(START, "10.0.0.2", [7], [6])] * 2,
        f"SELECT {bucket}, round(avg(value)::numeric, 2)::float, concat(os_ip_addr, '| Memory') FROM slurm.memoryusage"
        f" JOIN nodes USING (nodeid) WHERE {in_range} AND servicetag IN ('n1') GROUP BY 1, 3": [
            (START, 33.33, "10.0.0.1| Memory")
        ],
    }
    assert {query: sql(postgres_url, query) for query in expected} == expected


@pytest.mark.parametrize("flavour", ["omnia", "upstream"])
def test_it_appends_to_an_existing_database(postgres_url, flavour):
    omnia = flavour == "omnia"
    column, known = ("os_ip_addr", ("10.0.0.2", "10.0.0.1")) if omnia else ("hostname", ("n2.example.org", "n1"))
    kind, old_state, running = ("INT", "0", "'RUNNING'") if omnia else ("TEXT[]", "'{IDLE}'", "'{RUNNING}'")
    job_columns = JOB_COLUMNS | ({} if omnia else {"job_state": "TEXT[]"})
    sql(
        postgres_url,
        f"""CREATE TABLE nodes (nodeid SERIAL PRIMARY KEY, servicetag TEXT, {column} TEXT);
        INSERT INTO nodes VALUES (1, 'TAG2', '{known[0]}'), (2, 'TAG1', '{known[1]}');
        CREATE SCHEMA slurm;
        CREATE TABLE slurm.state (timestamp TIMESTAMPTZ NOT NULL, nodeid INT NOT NULL REFERENCES nodes, value {kind});
        INSERT INTO slurm.state VALUES (to_timestamp({START + 60}), 2, {old_state});
        CREATE TABLE slurm.jobs ({", ".join(f"{name} {type}" for name, type in job_columns.items())});
        INSERT INTO slurm.jobs (job_id, job_state, command, submit_time) VALUES (7, {running}, 'a.sh', {START - 60})""",
    )
    sink(postgres_url, *(poll(T0 + n * MINUTE) for n in range(3)), Received(finished(), T0))

    nodes = sql(postgres_url, "SELECT nodeid, servicetag FROM nodes ORDER BY 1")
    assert nodes == [(1, "TAG2"), (2, "TAG1"), (3, "n3"), (4, "n4")]
    states = [0, 1, 1, 0, -1] if omnia else [["IDLE"], ["ALLOCATED"], ["MIXED"], ["IDLE", "DRAIN"], ["DOWN"]]
    stored = sql(postgres_url, "SELECT nodeid, value FROM slurm.state ORDER BY timestamp, nodeid")
    assert stored == list(zip([2, 1, 2, 3, 4], states, strict=True))
    assert sql(postgres_url, "SELECT job_state, command, nodes FROM slurm.jobs WHERE job_id = 7") == [
        ("COMPLETED", "a.sh", list(known)) if omnia else (["COMPLETED"], "a.sh", ["n2", "n1"])
    ]


def test_the_job_columns_that_follow_from_the_allocation(postgres_url):
    wide = {"cpus": 8, "nodes": 2, "mem": 400 * MIB, "allocations": UNEVEN}
    sink(
        postgres_url, poll(T0, [job("1", tasks=4, **wide), job("2", tasks=3, **wide), job("3", "pending", start=None)])
    )

    columns = "batch_host, tasks_per_node, cpus_per_task, memory_per_cpu"
    assert sql(postgres_url, f"SELECT {columns} FROM slurm.jobs ORDER BY job_id") == [
        ("n2", 2, 2, 50),
        ("n2", None, None, 50),
        (None, None, None, None),
    ]


def test_the_times_of_jobs_that_ended_early(postgres_url):
    preempted = finished("1", "preempted", eligible=T0 - SECOND)
    sink(postgres_url, Received(preempted, T0), Received(finished("2", "cancelled", start=None), T0))
    sink(postgres_url, poll(T0 + HOUR, [job("1", "preempted", end=T0 + HOUR)]))

    assert sql(postgres_url, "SELECT eligible_time, start_time, preempt_time FROM slurm.jobs ORDER BY job_id") == [
        (START - 1, START, START + 3600),
        (None, START + 3600, None),
    ]


def test_a_second_cluster_is_refused_since_its_jobs_would_replace_the_firsts(postgres_url):
    sink(postgres_url, poll(T0))
    other = MonsterTarget(Settings(cluster="other", store=postgres_url))

    with closing(other), pytest.raises(NodetideError, match=r"hold cluster c.*its own database"):
        other.open()
