"""From a real Slurm, through Kafka, to PostgreSQL, the BI table and the bill. Expected values come from sacct."""

import json
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlsplit

import psycopg
import pymysql
import pytest
from psycopg.rows import dict_row

from tests.services.command import Nodetide
from tests.services.processes import open_directory, wait_until
from tests.services.slurm import SlurmLab
from tests.slurm import workload

pytestmark = [pytest.mark.full, pytest.mark.slurm]

BURN = "/usr/bin/python3 -c 'import time\nwhile time.process_time() < 1: pass'"
COLUMNS = "JobIDRaw,JobID,User,Account,Partition,Submit,Start,End,ElapsedRaw,AllocCPUS,AllocTRES,TotalCPU,NodeList"
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
JSON_COLUMNS = ("tres", "gpu_models")
SOURCES = ("sacct", "database")


def sacct(lab, *options):
    """Runs as sacct lists them, without their steps."""
    command = ("env", "SLURM_TIME_FORMAT=%s", "TZ=UTC", "sacct", "-aDnP", "-o", COLUMNS, *options)
    lines = lab.run(*command).stdout.splitlines()
    rows = [dict(zip(COLUMNS.split(","), line.split("|"), strict=True)) for line in lines]
    return [run_of(row) for row in rows if "." not in row["JobIDRaw"]]


def run_of(row):
    tres = dict(entry.split("=") for entry in row["AllocTRES"].split(",") if entry)
    minutes, seconds = row["TotalCPU"].split(":")[-2:]
    return SimpleNamespace(
        id=row["JobIDRaw"],
        job=row["JobID"],
        user=row["User"],
        account=row["Account"],
        partition=row["Partition"],
        submit=int(row["Submit"]),
        start=0 if row["NodeList"] == "None assigned" else int(row["Start"]),
        end=int(row["End"]),
        elapsed=int(row["ElapsedRaw"]),
        cpus=int(row["AllocCPUS"]),
        gpus=int(tres.get("gres/gpu", 0)),
        cpu_s=60 * int(minutes) + float(seconds),
    )


def without_overlap(runs):
    """A job's run cannot start before its last one ended, although 24.11 says so of the run after a resize."""
    ended = {}
    for run in sorted(runs, key=lambda run: (run.submit, run.end)):
        if 0 < run.start < ended.get(run.id, 0):
            run.elapsed -= ended[run.id] - run.start
            run.start = ended[run.id]
        ended[run.id] = run.end
    return runs


def stored_runs(store, cluster):
    with psycopg.connect(store, row_factory=dict_row) as connection:
        sql = "SELECT * FROM runs WHERE cluster = %s ORDER BY job, submitted, started"
        return connection.execute(sql, (cluster,)).fetchall()


def bi_rows(bi, cluster):
    url = urlsplit(bi)
    login = {"user": url.username, "password": url.password or "", "database": url.path[1:]}
    connection = pymysql.connect(host=url.hostname, port=url.port, **login)
    with connection, connection.cursor(pymysql.cursors.DictCursor) as cursor:
        cursor.execute("SELECT * FROM job_table WHERE cluster = %s ORDER BY id_job, time_start", (cluster,))
        return cursor.fetchall()


def without(rows, *columns):
    """The columns of JSON are decoded, as the order of their keys means nothing."""
    return [
        {
            name: json.loads(value) if value and name in JSON_COLUMNS else value
            for name, value in row.items()
            if name not in columns
        }
        for row in rows
    ]


def next_second():
    """Wait for the clock's next second, which is all that Slurm's times resolve, and return it."""
    now = int(time.time())
    wait_until(lambda: time.time() >= now + 1)
    return int(time.time())


def run_workload(lab, start_pollers, has_stored):
    """Return the jobs' ids, and a period in the midst of them."""
    pollers = start_pollers()
    ids = workload.start(lab)
    ids["burner"] = lab.sbatch(f"srun {BURN}", "-n2", "-wnode1")
    ids["again"] = lab.sbatch(f'{BURN}\n[ "$SLURM_RESTART_COUNT" ] || {{ touch burnt; sleep 900; }}', "--requeue")
    since = next_second()
    wait_until((lab.home("alice") / "burnt").exists, 120)
    lab.run("scontrol", "requeue", ids["again"])
    lab.wait_for_state(ids["again"], "PENDING")
    wait_until(lambda: has_stored(ids["failed"]), 120, "a run to be stored", ignore=(psycopg.Error,))

    for poller in pollers:
        poller.kill()
    lab.run("scontrol", "resume", ids["suspended"])
    next_second()
    lab.run("scontrol", "update", f"job={ids['again']}", "StartTime=now")
    ids["unseen"] = lab.sbatch(f"{BURN}\nexit 137", "-pgpu", "--gpus=1", user="carol")
    for name, state in {"burner": "COMPLETED", "again": "COMPLETED", "unseen": "FAILED"}.items():
        lab.wait_for_state(ids[name], state)
    until = next_second()
    next_second()
    workload.finish(lab)
    start_pollers()
    return ids, since, until


@pytest.fixture(scope="module")
def site(kafka, postgres_server, mariadb_server, tmp_path_factory):
    """A lab of its own after the workload, read by a poller for each source that was down while most jobs ended."""
    postgres_server.start()
    mariadb_server.start()
    store, bi = postgres_server.create_database(), mariadb_server.create_database()
    clusters = {source: f"{source}{time.time_ns()}" for source in SOURCES}
    with open_directory("slurm") as folder, SlurmLab(folder) as lab, Nodetide(tmp_path_factory.mktemp("bill")) as tool:
        tool.env |= {"NODETIDE_KAFKA_BROKERS": kafka.address, "TZ": "UTC"}
        for cluster in clusters.values():
            tool.run("topics", "--cluster", cluster, check=True)
            for url in (store, bi):
                tool.start("sink", url, "--cluster", cluster)

        def start_pollers():
            env = {"sacct": {}, "database": {"NODETIDE_SLURM_DATABASE": lab.database_url}}
            head = lab.command_prefix("head")
            return [
                tool.start("poll", "--cluster", cluster, "--interval", "3", env=env[source], prefix=head)
                for source, cluster in clusters.items()
            ]

        def has_stored(job):
            found = (stored_runs(store, cluster) for cluster in clusters.values())
            return all(any((run["job"], run["source"]) == (job, "accounting") for run in runs) for runs in found)

        def has_arrived(cluster):
            accounted = [run for run in stored_runs(store, cluster) if run["source"] == "accounting"]
            return len(accounted) >= len(runs) and len(bi_rows(bi, cluster)) >= sum(run.start > 0 for run in runs)

        try:
            ids, since, until = run_workload(lab, start_pollers, has_stored)
            # Only by id does sacct list the jobs that never became eligible.
            runs = without_overlap(sacct(lab, "-j", ",".join(map(str, range(1, 100)))))
            wait_until(lambda: all(map(has_arrived, clusters.values())), 120, "every run", ignore=(pymysql.Error,))
        except BaseException:
            print(tool.transcript())
            raise
        yield SimpleNamespace(
            lab=lab, tool=tool, store=store, bi=bi, clusters=clusters, ids=ids, runs=runs, since=since, until=until
        )


def report(site, by, *options, store=None):
    where = ("--store", store or site.store, "--cluster", site.clusters["sacct"])
    rows = json.loads(site.tool.run("report", *where, "--json", "--by", by, *options, check=True).stdout)
    return {tuple(row[name] for name in by.split(",")): row for row in rows}


def assert_bill_is_sacct_s(rows, runs, by):
    groups = defaultdict(list)
    for run in runs:
        if run.start:
            groups[tuple(getattr(run, name) for name in by.split(","))].append(run)
    assert {key for key, row in rows.items() if row["jobs"]} == groups.keys()
    for key, group in groups.items():
        waits = [run.start - run.submit for run in group]
        expected = {
            "jobs": len(group),
            "core_hours": sum(run.elapsed * run.cpus for run in group) / 3600,
            "gpu_hours": sum(run.elapsed * run.gpus for run in group) / 3600,
            "wait_mean_s": sum(waits) / len(waits),
            "wait_max_s": max(waits),
        }
        assert {name: rows[key][name] for name in expected} == pytest.approx(expected, abs=1e-8)
        cpu_s = rows[key].get("cpu_hours_used", 0) * 3600
        assert cpu_s == pytest.approx(sum(run.cpu_s for run in group), abs=0.001)


def test_the_workload_holds_what_makes_accounting_hard(site):
    runs = Counter(run.id for run in site.runs if run.start)
    assert (runs[site.ids["again"]], runs[site.ids["resized"]], runs[site.ids["held"]]) == (2, 2, 0)
    assert all(run.cpu_s >= 1 for run in site.runs if run.id in (site.ids["again"], site.ids["burner"]))
    (suspended,) = (run for run in site.runs if run.id == site.ids["suspended"])
    assert suspended.elapsed < suspended.end - suspended.start


@pytest.mark.parametrize("source", SOURCES)
def test_each_run_is_in_the_store_once(site, source):
    columns = ("job", "submitted", "started", "ended", "source", "user_name", "account")
    stored = [tuple(run[name] for name in columns) for run in stored_runs(site.store, site.clusters[source])]
    assert sorted(stored) == sorted(
        (run.id, run.submit * 1000, run.start * 1000, run.end * 1000, "accounting", run.user, run.account)
        for run in site.runs
    )


@pytest.mark.parametrize("source", SOURCES)
def test_each_run_that_started_is_in_the_bi_table_once(site, source):
    rows = bi_rows(site.bi, site.clusters[source])
    columns = ("id_job", "user", "cpus_alloc", "gpu", "time_used", "time_wait")
    assert sorted(
        (row["time_start"].replace(tzinfo=UTC).timestamp(), *(row[name] for name in columns)) for row in rows
    ) == sorted(
        (run.start, int(run.id), run.user, run.cpus, run.gpus, run.end - run.start, run.start - run.submit)
        for run in site.runs
        if run.start
    )


def test_both_sources_agree_in_every_column(site):
    first, second = (stored_runs(site.store, cluster) for cluster in site.clusters.values())
    for one, other in zip(
        *(without(runs, "cluster", "recorded", "inherited") for runs in (first, second)), strict=True
    ):
        assert one == other
    assert [run["exit_code"] for run in first if run["job"] == site.ids["unseen"]] == [137]
    first, second = (bi_rows(site.bi, cluster) for cluster in site.clusters.values())
    own = ("cluster", "bi_job_index", "record_time")
    assert without(first, *own) == without(second, *own)


def test_the_bill_is_that_of_sacct(site):
    by = "user,account,partition"
    rows = report(site, by)
    assert_bill_is_sacct_s(rows, site.runs, by)
    # Four tasks of the array never started, and share one row.
    assert sum(row["jobs_not_started"] for row in rows.values()) == sum(not run.start for run in site.runs) + 3


def test_a_clipped_period_is_that_of_sacct(site):
    since, until = (datetime.fromtimestamp(moment, UTC).strftime(TIME_FORMAT) for moment in (site.since, site.until))
    core_s, gpu_s = Counter(), Counter()
    for run in sacct(site.lab, "-XT", "-S", since, "-E", until, "--state=R,S"):
        core_s[run.job] += run.elapsed * run.cpus
        gpu_s[run.job] += run.elapsed * run.gpus
    # sacct knows when the job was suspended, and the report spreads that time evenly.
    (paused,) = (run for run in site.runs if run.id == site.ids["suspended"])
    core_s[paused.job] = paused.cpus * paused.elapsed * (site.until - site.since) / (paused.end - paused.start)

    rows = report(site, "job", "--since", since, "--until", until)
    for column, expected in {"core_hours": core_s, "gpu_hours": gpu_s}.items():
        billed = {job: row[column] * 3600 for (job,), row in rows.items() if row.get(column)}
        assert billed == pytest.approx(dict(+expected), abs=1e-4)
    assert 0 < core_s.total() < sum(run.elapsed * run.cpus for run in site.runs)


@pytest.mark.parametrize("form", [("-P", "-oALL"), ("--json",)], ids=["text", "json"])
def test_importing_saved_output_gives_the_same_bill_and_adds_nothing_to_the_pollers(site, tmp_path, form):
    saved, fresh = tmp_path / "saved", f"sqlite:///{tmp_path}/imported.db"
    saved.write_text(site.lab.run("env", "TZ=UTC", "sacct", "-aD", "-Snow-1days", *form).stdout)
    before = stored_runs(site.store, site.clusters["sacct"])
    for store in (fresh, site.store):
        where = ("--store", store, "--cluster", site.clusters["sacct"], "--any-cluster")
        site.tool.run("import", *where, str(saved), str(saved), check=True)
    assert_bill_is_sacct_s(report(site, "user", store=fresh), site.runs, "user")
    assert stored_runs(site.store, site.clusters["sacct"]) == before


def test_a_file_without_raw_ids_or_submit_times_bills_nothing_twice(site, tmp_path):
    saved, cluster = tmp_path / "saved", site.clusters["sacct"]
    command = ("env", "TZ=UTC", "sacct", "-aDXP", "-Snow-1days", "-oJobID,User,State,Start,End,AllocCPUS,NodeList")
    saved.write_text(site.lab.run(*command).stdout)
    before = stored_runs(site.store, cluster)
    site.tool.run("import", "--store", site.store, "--cluster", cluster, str(saved), check=True)
    assert stored_runs(site.store, cluster) == before
