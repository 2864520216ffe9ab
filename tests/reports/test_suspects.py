import json
from collections import Counter

import pytest

from benchmarks.suspect_nodes import made_up_runs, named, plant
from nodetide_consumers.reports.suspects import PERIOD_MS, EndedRun, find_suspects, rank_nodes
from nodetide_consumers.store import open_store
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Allocation
from tests.history.make import DAY, HOUR, finding, finished


@pytest.mark.parametrize("seed", [101, 102, 103])
def test_planted_nodes_are_named_and_none_in_a_healthy_fleet(seed):
    bad = plant(seed, 4)
    found = named(seed, bad)
    assert found <= bad.keys() and len(found) >= 3
    assert named(seed, {}) == set()


def quiet_month(nodes=20):
    return [
        EndedRun("1", f"user{day % 3}", "cpu", "completed", day * DAY, (f"n{node}",))
        for day in range(28)
        for node in range(nodes)
    ]


def test_one_user_who_fails_on_one_node_all_month_does_not_make_it_suspect():
    own = [EndedRun("2", "careless", "cpu", "failed", hour * HOUR, ("n1",)) for hour in range(28 * 24)]
    own.append(EndedRun("3", "user1", "cpu", "failed", DAY, ("n1",)))
    assert rank_nodes(quiet_month() + own, {}, 0, PERIOD_MS).items == []


def test_the_node_that_the_scheduler_blames_is_named_and_not_the_others_of_its_jobs():
    lost = [EndedRun("2", "user1", "cpu", "node_fail", day * DAY, ("n1", "n2"), "n2") for day in range(20)]
    (suspect,) = rank_nodes(quiet_month() + lost, {}, 0, PERIOD_MS).items
    assert (suspect.node, suspect.failed, suspect.node_failures) == ("n2", 20, 20)


def test_findings_alone_make_no_suspect():
    assert rank_nodes(quiet_month(), {"n1": Counter(node_gpu_errors=25)}, 0, PERIOD_MS).items == []


def test_from_a_store_to_the_command(nodetide, store_url):
    start = now_ms() - PERIOD_MS - HOUR
    runs = [run for run in made_up_runs(7, {"cn042": 0.6}, start) if "cn030" <= run.nodes[0] <= "cn060"]
    with open_store(store_url, "c") as store:
        store.write_runs(
            finished(
                run.job, run.state, run.ended, user=run.user, submit=run.ended - HOUR, start=run.ended - HOUR,
                queues=[run.queue], allocations=[Allocation(node=node) for node in run.nodes],
            )
            for run in runs
        )  # fmt: skip
        alone = [finding(f"a{n}", start + DAY * (2 + n // 2), rule="node_silent", nodes=["cn042"]) for n in (0, 2)]
        store.write_findings([*alone, finding("rack", start + 9 * DAY, rule="node_silent", nodes=["cn042", "cn043"])])
        (suspect,) = find_suspects(store, start, start + PERIOD_MS).items
    own = [run for run in runs if "cn042" in run.nodes]
    failed = [run.job for run in own if run.state == "failed"]
    assert (suspect.node, suspect.runs, suspect.failed) == ("cn042", len(own), len(failed))
    assert (suspect.findings, suspect.jobs) == ({"node_silent": 2}, failed[::-1][:5])
    options = "report", "--suspects", "--store", store_url, "--cluster", "c"
    assert [each["node"] for each in json.loads(nodetide.run(*options, "--json").stdout)["items"]] == ["cn042"]
    assert "node_silent on 2 days" in nodetide.run(*options).stdout
    assert "takes only a period" in nodetide.run(*options, "--user", "ana").stderr
