"""An array of over 1,000 tasks is summarised, and its tasks come in pages. Expected figures are worked out by hand."""

import json

import pytest
from playwright.sync_api import expect

import nodetide as library
from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import Job
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import GIB, T0, finding, snapshot
from tests.live.serving import example_live, serving
from tests.people.large_arrays import FIRST_START, finish, measure, task
from tests.people.test_page import card, first_cells, visiting

TASKS = 1500
ARRAY = "/api/v1/jobs/500000"


@pytest.fixture
def served(store_url):
    """Serve an array whose odd tasks lie in the middle, far from the first and the last."""
    odd = {
        700: {"state": "failed", "exit_code": 3},
        701: {"mem_peak": 5 * GIB},
        702: {"cpu_s": 3 * 600},
        703: {"end": task(703).start + 7_200_000, "cpu_s": 7200},
    }
    with open_store(store_url, "hpc") as store:
        finish(store, [task(index, **odd.get(index, {})) for index in range(TASKS)])
        finish(store, [task(704, state="node_fail", submit=FIRST_START - 9, start=FIRST_START - 9, end=FIRST_START)])
        store.write_findings([finding("job_idle", "x", job=task(705).id, user="ana", resolved=T0)])

    def serve(listed=(), **options):
        messages = list(split_snapshot(snapshot(jobs=list(listed)), "hpc", "p", 0))
        return serving(example_live(store=store_url, messages=messages, **options))

    return serve


def test_the_summary_counts_every_task_and_its_advice_suits_the_largest(served):
    with served() as client:
        detail = client.get(ARRAY).json()
    review = detail["review"]
    assert len(detail["tasks"]) < 100 and len(detail["tasks"]) + detail["tasks_omitted"] == TASKS
    assert review["outcome"] == (
        "An array of 1,500 tasks: 1,499 completed, 1 failed. Task 500000_700: Failed after 10m 00s with exit status 3."
    )
    assert [each["share"] for each in review["efficiency"]] == [
        round((1498 * 600 + 1800 + 7200) / (4 * (1499 * 600 + 7200)), 4),
        5 / 16,
        0.2,
    ]
    assert review["options"] == ["--mem=6G", "--time=3:00:00"]
    assert [each["job"] for each in detail["findings"]] == [task(705).id]


@pytest.mark.parametrize(("used", "samples"), [({"mem": 7 * GIB}, 1), ({"mem_kernel_peak": 7 * GIB}, 6)])
def test_a_peak_that_only_agents_saw_in_one_task_sets_the_memory(served, store_url, used, samples):
    with open_store(store_url, "hpc") as store:
        measure(store, [task(800)], samples, **used)
        store.roll_up()
    with served() as client:
        assert "--mem=9G" in client.get(ARRAY).json()["review"]["options"]


def test_pages_and_the_whole_list_each_task_once_from_where_it_is_best_known(served):
    listed = [
        task(10, state="completing"),  # the store knows that it has ended
        task(20, state="pending", start=None, end=None),  # requeued
        task(TASKS, state="running", end=None),
        Job(id="500000", array_id="500000", user="ana", state="pending", count=77),
    ]
    expected = [task(index).id for index in range(TASKS + 1) if index != 20] + ["500000", task(20).id]
    with served(listed) as client:
        states = client.get(ARRAY).json()["review"]["task_states"]
        pages = [client.get(f"{ARRAY}/tasks", params={"offset": at, "limit": 400}).json() for at in range(0, 1600, 400)]
        some = client.get(f"{ARRAY}/tasks?state=pending&state=failed").json()
        by_default = client.get(f"{ARRAY}/tasks").json()
        with library.Client(str(client.base_url)) as python:
            whole = python.job("500000")
    assert states == {"completed": TASKS - 2, "pending": 78, "failed": 1, "running": 1}
    assert [each["id"] for page in pages for each in page["items"]] == [each.id for each in whole.tasks] == expected
    assert {page["total"] for page in pages} == {len(expected)} and not whole.tasks_omitted
    assert (some["total"], [each["id"] for each in some["items"]]) == (3, [task(700).id, "500000", task(20).id])
    assert len(by_default["items"]) == 1000


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_all_runs_and_a_whole_report_are_streamed(served, encoding):
    with served() as client:
        runs, report = (
            client.get(route, headers={"Accept-Encoding": encoding})
            for route in (f"{ARRAY}/runs", "/api/v1/report?by=job")
        )
        page = client.get("/api/v1/report?by=job&offset=1&limit=700").json()
        assert client.head(f"{ARRAY}/runs").is_success and client.get("/api/v1/report?limit=0").json() == []
    assert runs.headers["Transfer-Encoding"] == report.headers["Transfer-Encoding"] == "chunked"
    assert [run["id"] for run in runs.json()] == [task(704).id, *(task(index).id for index in range(TASKS))]
    assert [row["job"] for row in report.json()][:4] == ["500000_703", "500000_704", "500000_0", "500000_1"]
    assert len(report.json()) == TASKS and page == report.json()[1:701]


def test_another_user_sees_none_of_it(served):
    with served(privacy=True, proxy_addresses=["127.0.0.1"]) as client:
        answers = {
            user: [client.get(ARRAY + route, headers={"X-Forwarded-User": user}) for route in ("", "/tasks", "/runs")]
            for user in ("ana", "ben")
        }
    assert [each.status_code for each in answers["ben"]] == [404, 404, 200] and answers["ben"][2].json() == []
    assert (answers["ana"][1].json()["total"], len(answers["ana"][2].json())) == (TASKS, TASKS + 1)


def test_one_that_only_the_scheduler_lists_is_summarised_too():
    listed = snapshot(jobs=[task(index, state="running", end=None) for index in range(TASKS)])
    with serving(example_live(messages=list(split_snapshot(listed, "hpc", "p", 0)))) as client:
        detail, last = client.get(ARRAY).json(), client.get(f"{ARRAY}/tasks?offset={TASKS - 1}").json()
    assert (detail["review"]["task_states"], detail["tasks_omitted"]) == ({"running": TASKS}, TASKS - 50)
    assert [each["id"] for each in last["items"]] == [task(TASKS - 1).id]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_the_command_and_the_page_show_it(served, nodetide, browser):
    with served() as client:
        url = str(client.base_url).rstrip("/")
        lines = nodetide.run("job", "500000", "--server", url, check=True).stdout.splitlines()
        assert lines[lines.index("Tasks") + 2].split()[0] == "500000_700"
        assert "  and 1,488 more, which --json lists" in lines
        assert len(json.loads(nodetide.run("job", "500000", "--server", url, "--json").stdout)["tasks"]) == TASKS
        with visiting(browser, url, "jobs/500000") as page:
            expect(card(page, "Tasks")).to_contain_text("1–50 of 1,500")  # noqa: RUF001
            page.get_by_role("button", name="Next").click()
            expect(first_cells(page).first).to_have_text("500000_50")
            page.get_by_role("button", name="Failed").click()
            expect(first_cells(page)).to_have_text(["500000_700"])
