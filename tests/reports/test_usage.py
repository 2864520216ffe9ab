"""Every expected figure here is worked out by hand from the runs in the test."""

from datetime import date, datetime

import pytest

from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot, SourceStatus
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.report import Rate, ReportSettings
from tests.history.make import answer_report

GIB = 2**30


def at(text):
    return int(datetime.fromisoformat(f"2026-{text}+00:00").timestamp() * 1000)


def job(id, start, end, **fields):
    times = {"submit": at(start or end), "start": start and at(start), "end": end and at(end)}
    return Job(**{"id": id, "user": "ana", "state": "completed", "cpus": 1, **times, **fields})


def finish(store, *jobs):
    store.write_runs(FinishedRun(v=1, cluster="default", scheduler="slurm", ts=each.end, job=each) for each in jobs)


def report(store, *figures, rates=(), **asked):
    settings = ReportSettings(timezone="UTC", rates=list(rates))
    result = usage_report(store, ReportRequest(**asked), settings)
    return [tuple(row.get(name) for name in (*result.keys, *figures)) for row in result.rows]


def test_usage_is_clipped_to_the_period_or_counted_whole_at_its_end(store):
    finish(
        store,
        job("1", "02-28T22:00", "03-01T03:00", cpus=4, gpus=1),
        job("2", "03-31T23:00", "04-01T05:00", cpus=10),
        job("3", "02-28T20:00", "03-01T00:00", cpus=100),
    )
    march = {"since": "2026-03", "until": "2026-04"}
    assert report(store, "jobs", "core_hours", "gpu_hours", **march) == [("ana", 2, 4 * 3 + 10 * 1, 3)]
    assert report(store, "jobs", "core_hours", whole_jobs=True, **march) == [("ana", 2, 4 * 5 + 100 * 4)]
    assert report(store, "core_hours", by=["month"]) == [("2026-02", 408), ("2026-03", 22), ("2026-04", 50)]


def test_days_begin_in_the_chosen_zone_even_where_clocks_change(store):
    finish(store, job("1", "03-28T11:00", "03-30T10:00"))
    assert report(store, "jobs", "core_hours", by=["day"], timezone="Europe/Oslo") == [
        ("2026-03-28", 1, 12),
        ("2026-03-29", 1, 23),
        ("2026-03-30", 1, 12),
    ]


def test_a_run_over_many_days_is_neither_lost_nor_doubled(store):
    finish(store, job("1", "01-01T00:00", "04-11T00:00", cpus=2))
    rows = report(store, "jobs", "core_hours", by=["day"])
    assert [row[1:] for row in rows] == [(1, 48)] * 100


def test_a_running_job_counts_until_the_scheduler_last_listed_it(store):
    now = at("03-01T12:00")
    running = job("1", "03-01T10:00", None, state="running", cpus=8, mem=8 * GIB, nodes=1)
    sources = {"jobs": SourceStatus(read_at=now)}
    store.write_snapshot(Snapshot(scheduler="slurm", ts=now, interval=30, sources=sources, jobs=[running]), now)
    taken = at("03-01T11:00")
    part = JobSample(id="1", user="ana", since=running.start, cpu_s=2 * 3600, mem=2 * GIB)
    store.write_samples(
        [(Sample(v=1, cluster="default", node="n", ts=taken, epoch="e", seq=0, interval=10, jobs=[part]), taken)]
    )
    store.roll_up()
    figures = ("jobs", "core_hours", "cpu_efficiency", "mem_efficiency", "wasted_core_hours")
    assert report(store, *figures) == [("ana", 1, 16, 0.25, 0.25, 12)]
    assert report(store, *figures, whole_jobs=True) == []


def test_efficiency_is_weighted_and_leaves_out_what_was_not_measured(store):
    finish(
        store,
        job("1", "03-01T00:00", "03-01T01:00", cpus=10, cpu_s=3600, mem=10 * GIB, mem_peak=GIB),
        job("2", "03-01T00:00", "03-01T03:00", cpus=10, cpu_s=27 * 3600, mem=10 * GIB, mem_peak=5 * GIB),
        job("3", "03-01T00:00", "03-01T05:00", cpus=10, mem=10 * GIB),
        job("4", "03-01T00:00", "03-01T01:00", user="ben"),
    )
    assert report(store, "core_hours", "cpu_efficiency", "mem_efficiency", "wasted_core_hours") == [
        ("ana", 90, 28 / 40, 16 / 40, 12),
        ("ben", 1, None, None, None),
    ]


def test_a_process_session_has_cpu_time_and_no_core_hours(store):
    finish(store, job("laptop:77", "03-01T00:00", "03-01T04:00", cpus=None, cpu_s=1800))
    assert report(store, "core_hours", "cpu_hours_used", "cpu_efficiency") == [("ana", None, 0.5, None)]


def test_a_run_that_is_over_within_a_second_keeps_its_cpu_time(store):
    finish(store, job("1", "03-01T00:00", "03-01T00:00", cpus=4, cpu_s=1.8))
    assert report(store, "core_hours", "cpu_hours_used") == [("ana", 0, 1.8 / 3600)]


def test_suspensions_instant_runs_and_jobs_that_never_started(store):
    finish(
        store,
        job("1", "03-01T00:00", "03-01T04:00", cpus=2, time_used=3600, time_suspended=3 * 3600),
        job("2", "03-01T01:00", "03-01T01:00", submit=at("03-01T00:00")),
        job("3", None, "03-01T02:00", state="cancelled", cpus=64, count=5),
    )
    figures = ("jobs", "jobs_not_started", "core_hours", "wait_mean_s", "wait_max_s")
    assert report(store, *figures) == [("ana", 2, 5, 2, 1800, 3600)]
    assert report(store, *figures, since="2026-03-01T03:00") == [("ana", 1, 0, 0.5, None, None)]


def test_prices_follow_dates_partitions_qos_and_gpu_models(store):
    rates = [
        Rate(core_hour=1),
        Rate(since=date(2026, 3, 2), core_hour=2),
        Rate(partition="big", core_hour=10),
        Rate(partition="big", qos="low", core_hour=0),
        Rate(gpu_model="a100", gpu_hour=100),
    ]
    hour = ("03-05T00:00", "03-05T01:00")
    finish(
        store,
        job("1", "03-01T23:00", "03-02T02:00", user="dated", gpus=0),
        job("2", *hour, user="big", queues=["big"], gpus=0),
        job("3", *hour, user="free", queues=["big"], qos="low", gpus=0),
        job("4", *hour, user="gpus", gpus=3, gpu_models={"a100": 2, "t4": 1}),
    )
    assert sorted(report(store, "jobs", "cost", "unpriced_hours", rates=rates)) == [
        ("big", 1, 10, 0),
        ("dated", 1, 1 + 2 * 2, 0),
        ("free", 1, 0, 0),
        ("gpus", 1, 2 + 200, 1),
    ]


def test_groups_combine_and_filters_stay_text(store):
    odd = "x'); DROP TABLE runs; -- ?%s"
    hour = ("03-05T00:00", "03-05T01:00")
    finish(store, job("1", *hour, account=odd, qos="high"), job("2", *hour, user=None, uid=7, cpus=2))
    assert report(store, "core_hours", by=["user,account", "qos"]) == [("7", None, None, 2), ("ana", odd, "high", 1)]
    assert report(store, "core_hours", account=odd) == [("ana", 1)]


def test_the_api_shows_a_limited_user_only_their_own_usage(store):
    hour = ("03-05T00:00", "03-05T01:00")
    finish(store, job("1", *hour), job("2", *hour, user="ben", cpus=5))
    assert [row["core_hours"] for row in answer_report(store, Settings(), {"by": "cluster"}, None)] == [6]
    assert [row["core_hours"] for row in answer_report(store, Settings(), {"by": "cluster"}, "ana")] == [1]
    assert list(answer_report(store, Settings(), {"user": "ben"}, "ana")) == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"by": "usr"}, "cannot group by 'usr'"),
        ({"since": "01/02/2026"}, "'01/02/2026' is not a date"),
        ({"since": "2026-03", "until": "2026-02"}, "the period is empty"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"whole_jobs": "maybe"}, "whole_jobs"),
        ({"limit": "-1"}, "limit"),
        ({"sinse": "7d"}, "unknown parameter 'sinse'"),
    ],
)
def test_a_senseless_request_names_its_fault(store, query, cause):
    with pytest.raises(NodetideError, match=cause):
        list(answer_report(store, Settings(), query, None))
