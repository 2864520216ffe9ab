"""Prices, and what a bill says that it does not know. Every expected figure is worked out by hand."""

import json

import pytest

from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store import open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import FinishedRun, Job, Node
from nodetide_schemas.settings.report import Rate, ReportSettings
from tests.history.make import DAY, GIB, HOUR, MINUTE, snapshot

MARCH = 1_772_323_200_000


def finish(store, id="1", day=0, scheduler="slurm", **fields):
    """An hour on two CPUs."""
    start = MARCH + day * DAY
    job = Job(**{"id": id, "user": id, "state": "completed", "start": start, "end": start + HOUR, "cpus": 2} | fields)
    store.write_runs([FinishedRun(v=1, cluster=store.cluster, scheduler=scheduler, ts=job.end + 1, job=job)])


def figures(store, *names, rates=(), states=(), **asked):
    settings = ReportSettings(rates=list(rates), exclude_states=list(states), timezone="UTC")
    rows = usage_report(store, ReportRequest(**asked), settings).rows
    return {row.get("user"): tuple(map(row.get, names)) for row in rows}


def test_memory_accounts_and_billing_units_have_prices(store):
    finish(store, "ana", account="Physics", mem=8 * GIB, gpus=0, tres={"billing": 5})
    finish(store, "ben", account="biology", mem=8 * GIB, gpus=0, tres={"billing": 7})
    finish(store, "old", account="biology", gpus=0)
    by_resource = [Rate(core_hour=1, mem_gib_hour=0.5), Rate(account="physics", core_hour=10)]
    assert figures(store, "cost", "mem_gib_hours", "jobs_partly_priced", rates=by_resource) == {
        "ana": (20 + 4, 8, None),
        "ben": (2 + 4, 8, None),
        "old": (2, None, 1),
    }
    assert figures(store, "cost", "billing_hours", "unpriced_hours", rates=[Rate(billing_hour=2)]) == {
        "ana": (10, 5, 0),
        "ben": (14, 7, 0),
        "old": (0, None, 2),
    }


def test_runs_that_a_node_failure_ended_can_be_left_out(store):
    finish(store, "1", user="ana", state="node_fail")
    finish(store, "1", day=1, user="ana")
    assert figures(store, "core_hours") == {"ana": (4,)}
    assert figures(store, "core_hours", states=["node_fail"]) == {"ana": (2,)}
    assert figures(store, "core_hours", exclude_state=["NODE_FAIL,preempted"]) == {"ana": (2,)}
    with pytest.raises(NodetideError, match="cannot use the state 'nodefail'"):
        figures(store, exclude_state=["nodefail"])


def test_gpus_are_unknown_until_accounting_is_seen_to_track_them(store):
    def gpus():
        return figures(store, "gpu_hours", "unpriced_hours", "jobs_gpus_unknown", rates=[Rate(core_hour=1, gpu_hour=9)])

    finish(store, "before", tres={"cpu": 2})
    finish(store, "after", day=20, tres={"cpu": 2})
    finish(store, "pbs", scheduler="pbs")
    unknown, none = (None, None, 1), (0, 0, None)
    assert gpus() == {"before": unknown, "after": unknown, "pbs": none}
    finish(store, "gpu", day=10, gpus=2, tres={"cpu": 2, "gres/gpu": 2})
    assert gpus() == {"before": unknown, "after": none, "pbs": none, "gpu": (2, 0, None)}


def test_on_a_cluster_without_gpus_no_run_may_have_held_one(store):
    finish(store)
    store.write_snapshot(snapshot(nodes=[Node(name="n1", available=True, gpus=0)]), MARCH)
    assert figures(store, "gpu_hours", "jobs_gpus_unknown") == {"1": (0, None)}


def test_the_wait_that_a_user_chose_is_told_from_the_queues(store, store_url, nodetide):
    finish(store, submit=MARCH - 3 * HOUR, eligible=MARCH - 2 * MINUTE)
    assert figures(store, "wait_mean_s", "eligible_wait_mean_s", "eligible_wait_max_s") == {"1": (10_800, 120, 120)}
    assert "2m 00s" in nodetide.run("report", "--store", store_url, check=True).stdout


def test_every_time_that_the_store_does_not_cover_is_stated(store, store_url, nodetide):
    def said(*period):
        options = ("--store", store_url, "--timezone", "UTC", *period)
        lines = nodetide.run("report", *options, check=True).stderr.splitlines()
        return [line.partition("default ")[2].partition(" UTC:")[0] for line in lines if "does not cover" in line]

    finish(store, "long", day=-9, end=MARCH + HOUR, gpus=0)
    for day in (1, 2, 6, 7):
        finish(store, str(day), day, gpus=0)
    between = "from 2026-03-03 01:00:00 UTC to 2026-03-07 01:00:00"
    assert said("--since", "2026-02", "--until", "2026-03") == ["from 2026-02-01 00:00:00 UTC to 2026-03-01 00:00:00"]
    assert said("--until", "2026-03") == ["before 2026-03-01 00:00:00"]
    assert said() == [between]
    assert said("--since", "2026-03", "--until", "2026-04") == [
        between,
        "from 2026-03-08 01:00:00 UTC to 2026-04-01 00:00:00",
    ]
    assert said("--since", "2026-03-01", "--until", "2026-03-03") == []
    assert figures(store, "uncovered_hours", since="2026-02", until="2026-03") == {"long": (28 * 24,)}


def test_a_quiet_time_that_the_poller_saw_is_covered_and_one_that_it_missed_is_not(store):
    node = Node(name="n1", available=True)
    for minute in (*range(0, 180, 4), *range(300, 360, 4)):
        store.write_snapshot(snapshot(nodes=[node]), MARCH + minute * MINUTE)
    report = usage_report(store, ReportRequest(since=str(MARCH), until=str(MARCH + 6 * HOUR)), ReportSettings())
    assert list(report.rows) == []
    assert report.gaps == {"default": [(MARCH + 176 * MINUTE + 30_000, MARCH + 300 * MINUTE)]}


def test_by_cluster_shows_every_cluster_unless_one_is_named(store_url, nodetide):
    for cluster in ("east", "west"):
        with open_store(store_url, cluster) as store:
            finish(store, gpus=0)
    asked = ("report", "--by", "cluster", "--store", store_url)
    assert [row["cluster"] for row in json.loads(nodetide.run(*asked, "--json", check=True).stdout)] == ["east", "west"]
    assert nodetide.run(*asked, check=True).stdout.splitlines()[-1].split()[:3] == ["Total", "2", "4.00"]
    one = nodetide.run(*asked, "--json", "--cluster", "east", check=True)
    assert len(json.loads(one.stdout)) == 1 and "also has runs of west" in one.stderr
