"""Finding runs. Each expected list comes from filtering the made-up jobs themselves."""

import fnmatch
import json
import random
from datetime import UTC, datetime

import pytest

from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.store import open_store
from nodetide_consumers.store.run_keys import waste_keys
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Allocation, FinishedRun
from nodetide_schemas.settings.report import ReportSettings
from tests.history.make import DAY, HOUR, T0, job, snapshot
from tests.live.serving import example_live, serving

NAMES = ["relax", "relax-2", "Relax", "50%_done", "a[1]?", "x" * 3000 + "1", "x" * 3000 + "2", "日本\\語"]


def made_up_jobs():
    rng = random.Random(7)
    jobs = []
    for number in range(300):
        start, hours = T0 - rng.randrange(1, 20 * DAY), rng.choice([0.1, 1, 5, 30, 100])
        cpus = rng.choice([1, 4, 64])
        jobs.append(
            job(
                str(number),
                rng.choice(["completed", "completed", "failed", "timeout"]),
                submit=start - HOUR,
                start=start,
                end=start + int(hours * HOUR),
                user=rng.choice(["ana", "bo"]),
                account=rng.choice(["phys", "chem", None]),
                queues=[rng.choice(["cpu", "gpu"])],
                name=rng.choice(NAMES),
                cpus=cpus,
                cpu_s=rng.choice([None, rng.random() * cpus * hours * 3600]),
                allocations=[Allocation(node=f"n{node}") for node in rng.sample([1, 2, 3, 11, 30], 2)],
            )
        )
    return [*jobs, job("never", "cancelled", submit=T0 - 9 * DAY, start=None, end=T0 - 8 * DAY, name="relax")]


JOBS = made_up_jobs()


@pytest.fixture
def filled(store):
    store.write_runs(FinishedRun(v=1, cluster="default", scheduler="slurm", ts=T0, job=each) for each in JOBS)
    return store


def ids(store, limit=None, offset=0, **asked):
    return [run.id for run in list_runs(store, RunsRequest(**asked), ReportSettings(), limit, offset)]


def test_each_filter_gives_the_jobs_that_match_it_the_latest_first(filled):
    since, until = T0 - 9 * DAY, T0 - 7 * DAY
    cases = [
        ({}, lambda each: True),
        ({"user": "bo", "account": "phys"}, lambda each: (each.user, each.account) == ("bo", "phys")),
        ({"queue": "gpu"}, lambda each: each.queues == ["gpu"]),
        ({"node": "n1"}, lambda each: "n1" in [held.node for held in each.allocations]),
        ({"state": ["FAILED,timeout"]}, lambda each: each.state in ("failed", "timeout")),
        ({"state": ["finished"]}, lambda each: True),
        *(({"name": name}, lambda each, name=name: each.name == name) for name in NAMES),
        *(
            ({"name": name}, lambda each, name=name: fnmatch.fnmatchcase(each.name, name))
            for name in ("rel*", "*%_*", "x*2")
        ),
        ({"name": "a[1]*"}, lambda each: each.name == "a[1]?"),
        (
            {"since": str(since), "until": str(until)},
            lambda each: each.end >= since and (each.start or each.end) < until,
        ),
    ]
    for asked, matches in cases:
        expected = [each.id for each in sorted(filter(matches, JOBS), key=lambda each: -each.end)]
        assert expected and ids(filled, **asked) == expected, asked
        assert ids(filled, 7, 3, **asked) == expected[3:10], asked
    assert ids(filled, name="5*_d_ne") == ids(filled, user="nobody\0") == []


def test_the_most_wasteful_come_first_and_running_jobs_are_among_them(filled):
    now = T0 + 10 * DAY // 100
    running = job("running", start=now - 50 * HOUR, cpus=64, cpu_s=64 * 3600)
    filled.write_snapshot(snapshot([running]), now)
    wasted = {each.id: each.cpus * (each.end - each.start) / HOUR - each.cpu_s / 3600 for each in JOBS if each.cpu_s}
    wasted["running"] = 49 * 64

    runs = list(list_runs(filled, RunsRequest(sort="waste"), ReportSettings()))

    assert [run.id for run in runs[: len(wasted)]] == sorted(wasted, key=wasted.get, reverse=True)
    assert {run.id: run.wasted_core_hours for run in runs[: len(wasted)]} == pytest.approx(wasted, abs=0.01)
    assert len(runs) == len(JOBS) + 1 and runs[-1].wasted_core_hours is None
    assert ids(filled, 1) == ids(filled, state=["running"]) == ["running"]


def test_the_order_of_waste_is_that_of_an_index(filled, store_url):
    key = waste_keys("ended")["cpu_waste"]
    sql = f"SELECT job FROM runs WHERE cluster = 'default' AND ended IS NOT NULL ORDER BY {key} DESC LIMIT 1"
    with filled.reading() as db:
        plan = db.query(f"EXPLAIN {'QUERY PLAN' if store_url.startswith('sqlite') else ''} {sql}")
    assert "runs_by_cpu_waste" in str(plan)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"state": ["faild"]}, "choose from .*failed"),
        ({"state": ["pending"]}, "has no run yet"),
        ({"sort": "size"}, "end, waste and gpu_waste"),
        ({"since": "yesterdy"}, "is not a date"),
        ({"since": "today", "until": "yesterday"}, "the period is empty"),
    ],
)
def test_a_request_that_makes_no_sense_names_the_cause(tmp_path, asked, cause):
    with open_store(f"sqlite:///{tmp_path}/h.db", "c") as store, pytest.raises(NodetideError, match=cause):
        ids(store, **asked)


def test_yesterday_begins_at_midnight():
    def ms(*fields):
        return int(datetime(*fields, tzinfo=UTC).timestamp() * 1000)

    assert parse_time(" Yesterday", UTC, ms(2026, 3, 1, 9)) == ms(2026, 2, 28)
    assert parse_time("today", UTC, ms(2026, 3, 1, 9)) == ms(2026, 3, 1)


def test_imported_jobs_are_listed_alike_from_the_store_and_through_the_server(nodetide, store_url, tmp_path):
    (tmp_path / "sacct.txt").write_text(
        "JobID|User|Account|State|ExitCode|Start|End|AllocCPUS|TotalCPU|NodeList|WorkDir|StdOut|JobName\n"
        "7|ana|phys|FAILED|3:0|2026-03-01T10:00:00|2026-03-01T12:00:00|8|04:00:00|n[2-3]|/scratch/ana|o-%j.txt|\x1b[2Jmd\n"
        "8|bo|phys|COMPLETED|0:0|2026-03-01T10:00:00|2026-03-01T13:00:00|1|03:00:00|n30|/scratch/bo||fine\n"
    )
    direct = ("--store", store_url, "--cluster", "hpc")
    nodetide.run("import", str(tmp_path / "sacct.txt"), *direct, check=True)

    def printed(*options):
        return nodetide.run(*options, check=True).stdout

    with serving(example_live(store_url)) as client:
        served = ("--server", str(client.base_url))
        asked = ("jobs", "--json", "--node", "n3", "--since", "2026-03", "--state", "failed")
        (run,) = json.loads(printed(*asked, *direct))
        assert json.loads(printed(*asked, *served)) == [run] == client.get("/api/v1/runs?user=ana").json()
        table = printed("jobs", "--sort", "waste", *served).splitlines()
        for form in ("table", "csv"):
            report = ("report", "--by", "user,state", "--sort", "waste", "--limit", "1", "--format", form)
            assert printed(*report, *direct) == printed(*report, *served)
        assert (
            client.get("/api/v1/report?format=csv").text.splitlines()
            == printed("report", "--format", "csv", *direct).splitlines()
        )
    facts = ("id", "user", "state", "exit_code", "elapsed", "cpu_efficiency", "wasted_core_hours", "output_file")
    assert [run[name] for name in facts] == ["7", "ana", "failed", 3, 7200, 0.25, 12, "/scratch/ana/o-7.txt"]
    assert table[1].split()[:6] == ["7", "ana", r"\x1b[2Jmd", "-", "failed", "3"]
