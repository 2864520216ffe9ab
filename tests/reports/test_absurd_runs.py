"""A run whose values are valid but absurd costs only itself."""

import io
import itertools
import json
import random
from datetime import date

import pandas
import pytest
from msgspec.structs import replace

from deploy.grafana.runs import runs_table
from nodetide_consumers.reports.formats import FILE_FORMATS
from nodetide_consumers.reports.usage import GROUPS, ReportRequest, usage_report
from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import FinishedRun, Job
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.report import Rate, ReportSettings
from tests.history.make import answer_report
from tests.live.serving import example_live, serving

HOUR = 3_600_000
MARCH_5 = 1_772_668_800_000  # 2026-03-05T00:00Z
LAST_MOMENT = 253_402_300_799_999
GOOD = Job(
    id="1", user="ana", account="lab", state="completed", submit=MARCH_5, start=MARCH_5 + HOUR, end=MARCH_5 + 3 * HOUR,
    cpus=4, cpu_s=4 * 3600, mem=2**30, mem_peak=2**29,
)  # fmt: skip
PRICED = ReportSettings(
    timezone="UTC", rates=[Rate(core_hour=1, gpu_hour=1), Rate(since=date(2026, 1, 1), core_hour=2)]
)
SECONDS = (None, 0, 5e-324, 1e-300, 1e-10, 60, 1e18)
COUNTS = (None, 0, 1, 2**32 - 2, 2**63 - 1)
TIMES = (1, 1000, MARCH_5, MARCH_5 + HOUR, 2**32 * 1000, LAST_MOMENT)


def finish(store, *jobs):
    store.write_runs(FinishedRun(v=1, cluster=store.cluster, scheduler="slurm", ts=1, job=job) for job in jobs)


def absurd_runs(number):
    rng = random.Random(1)
    return [
        replace(
            GOOD,
            id=f"x{index}",
            array_id="x",
            user="odd",
            count=rng.choice(COUNTS[1:]),
            **{name: rng.choice([getattr(GOOD, name), *TIMES]) for name in ("submit", "end")},
            start=rng.choice([None, GOOD.start, *TIMES]),
            **{name: rng.choice(SECONDS) for name in ("time_used", "time_suspended", "time_waited", "cpu_s")},
            **{name: rng.choice([1, 1, *COUNTS]) for name in ("cpus", "gpus", "mem", "mem_peak")},
        )
        for index in range(number)
    ]


def rows(store, **asked):
    return list(usage_report(store, ReportRequest(**asked), PRICED).rows)


def test_other_users_rows_are_the_same_in_every_grouping(store):
    requests = [
        {"by": ["user", group], "whole_jobs": whole, "timezone": zone}
        for group in GROUPS
        for whole, zone in ((False, "Pacific/Kiritimati"), (True, "America/Adak"))
    ]
    finish(store, GOOD)
    before = [rows(store, **asked) for asked in requests]
    assert {(row["core_hours"], row["cost"], row["cpu_efficiency"]) for (row,) in before} == {(8, 16, 0.5)}
    finish(store, *absurd_runs(400))
    assert [[row for row in rows(store, **asked) if row["user"] == "ana"] for asked in requests] == before


def test_every_format_holds_them_and_months_add_up(store):
    finish(store, *absurd_runs(400))
    readers = {"csv": pandas.read_csv, "json": pandas.read_json, "parquet": pandas.read_parquet}
    for form, write in FILE_FORMATS.items():
        write(usage_report(store, ReportRequest(by=["job"]), PRICED), file := io.BytesIO())
        assert len(readers[form](io.BytesIO(file.getvalue()))) == 400
    (whole,), months = rows(store, by=["cluster"]), rows(store, by=["month"])
    for name in ("core_hours", "jobs_not_started", "jobs_left_out", "cost"):
        assert sum(row.get(name, 0) for row in months) == pytest.approx(whole[name])


@pytest.mark.parametrize("asked", [{"by": "user,job"}, {"by": "job", "since": "2026-03-05T00:30Z", "whole_jobs": "1"}])
def test_pages_of_a_report_by_job_make_up_the_whole(store, asked):
    finish(store, GOOD, *absurd_runs(150), *(replace(run, submit=5, name="again") for run in absurd_runs(30)))

    def answer(**page):
        return list(answer_report(store, Settings(report=PRICED), asked | page, None))

    assert [row for offset in range(0, 200, 25) for row in answer(offset=offset, limit=25)] == answer() != []


@pytest.mark.parametrize(
    "fields", [{"start": 1000}, {"end": LAST_MOMENT}, {"cpus": 2**32 - 2}, {"gpus": 2**63 - 1}, {"time_used": 1e18}]
)
def test_a_run_that_cannot_be_billed_is_counted_apart_and_spoils_no_total(store, fields):
    finish(store, GOOD, replace(GOOD, id="2", **fields))
    for by in ("account", "month", "day"):
        (row,) = rows(store, by=[by])
        assert (row["jobs"], row["jobs_left_out"], row["core_hours"], row["cpu_efficiency"]) == (1, 1, 8, 0.5)


def test_an_absurd_measurement_is_unknown_and_its_run_is_still_billed(store):
    finish(store, GOOD, replace(GOOD, id="2", submit=1000, cpu_s=2**64 / 1e6, mem_peak=2**63 - 1))
    (row,) = rows(store, by=["account"])
    figures = ("jobs", "core_hours", "cpu_efficiency", "mem_efficiency", "wait_max_s")
    assert [row[name] for name in figures] == [2, 16, 0.5, 0.5, 3600] and "jobs_left_out" not in row


def test_the_command_says_what_it_left_out(store, store_url, nodetide):
    finish(store, GOOD, replace(GOOD, id="2", start=1000), replace(GOOD, id="3", time_used=1e-300))
    result = nodetide.run("report", "--store", store_url, "--by", "month", "--timezone", "UTC", "--json", check=True)
    assert [(row["month"], row["jobs"], row["core_hours"]) for row in json.loads(result.stdout)] == [("2026-03", 2, 8)]
    assert "left out: 1" in result.stderr


def test_each_has_a_page_and_so_has_their_array(store_url):
    runs = absurd_runs(120)
    with open_store(store_url, "hpc") as store:
        finish(store, *runs)
    with serving(example_live(store=store_url)) as client:
        for name, route in itertools.product(["x", *(run.id for run in runs)], ("", "/runs")):
            assert client.get(f"/api/v1/jobs/{name}{route}").status_code == 200, name


def test_the_dashboards_still_list_runs(postgres_url):
    sql = runs_table("Runs", "true")["targets"][0]["rawSql"].replace("${cluster:sqlstring}", "'hpc'")
    with open_store(postgres_url, "hpc") as store:
        finish(store, *absurd_runs(150))
        assert store.query(sql)
