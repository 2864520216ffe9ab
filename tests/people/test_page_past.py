"""The page's views of the past, in Chromium, through Kafka and a sink into each kind of store."""

import csv
import re
import uuid

import pytest
from playwright.sync_api import expect

from nodetide_consumers.store import open_store
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Allocation, Node
from tests.history.make import DAY, HOUR, MINUTE, finding, finished, snapshot
from tests.people.browsing import card, first_cells, visiting
from tests.people.site import NASTY, NASTY_AS_TEXT, running_site
from tests.services.command import Nodetide

THEN = (now_ms() // HOUR - 72) * HOUR


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, kafka, tmp_path_factory):
    """Three days ago, bo wasted 60 of 80 core-hours, cy 5 of 10, and cn7 was drained."""
    directory, cluster = tmp_path_factory.mktemp("past"), f"t{uuid.uuid4().hex[:10]}"
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{directory}/h.db" if is_sqlite else request.getfixturevalue("postgres_server").create_database()
    common = {
        "submit": THEN - HOUR,
        "start": THEN,
        "end": THEN + 10 * HOUR,
        "queues": ["batch"],
        "allocations": [Allocation(node="cn7")],
    }
    with open_store(url, cluster) as store:
        for minute, reason in ((0, None), (2, "fan"), (4, None)):
            node = Node(name="cn7", available=not reason, reason=reason, state="mixed", cpus=16, cpus_alloc=9)
            store.write_snapshot(snapshot(nodes=[node]), THEN + minute * MINUTE)
        store.write_runs(
            [
                finished(
                    "1", "failed", user="bo", account="chem", name=NASTY, cpus=8, cpu_s=20 * 3600, exit_code=2, **common
                ),
                finished("2", user="cy", account="bio", name="=fold", cpus=1, cpu_s=5 * 3600, **common),
            ]
        )
        lately = {"opened": THEN, "resolved": now_ms() - 2 * HOUR, "nodes": ["cn7"], "summary": "cn7 ran hot."}
        store.write_findings([finding("hot", cluster=cluster, rule="node_gpu_throttled", **lately)])
    with Nodetide(directory) as nodetide, running_site(nodetide, kafka, cluster, url) as running:
        yield running


def test_a_finished_job_is_found_from_the_jobs_page_by_any_filter(browser, site):
    with visiting(browser, site.url, "jobs", failed_requests=True) as page:
        expect(first_cells(card(page, "Finished jobs"))).to_have_text(["90", "2", "1"])
        page.get_by_role("link", name="Past jobs", exact=True).click()
        expect(first_cells(page)).to_have_text(["102", "101", "90", "2", "1"])
        page.get_by_role("textbox", name="Node").fill("cn7")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Most CPU waste").click()
        expect(first_cells(page)).to_have_text(["1", "2"])
        page.get_by_label("State").select_option("failed")
        expect(page.locator("tbody tr")).to_contain_text([re.compile(r"failed exit 2.*10h 00m825%\u201360")])
        expect(page.locator("tbody")).to_contain_text(NASTY_AS_TEXT)
        for since, answer in (("yesterdy", "is not a date"), ("yesterday", "No stored job matches")):
            page.get_by_label("Since").fill(since)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(answer)


def test_waste_is_ranked_and_each_report_is_a_csv(browser, site):
    with visiting(browser, site.url, f"reports?until={THEN + DAY}") as page:
        expect(first_cells(card(page, "Users who waste most"))).to_have_text(["bo", "cy"])
        expect(first_cells(card(page, "Accounts that waste most"))).to_have_text(["chem", "bio"])
        expect(card(page, "CPUs")).to_contain_text("65 core-hours wasted")
        page.get_by_role("button", name="Job name").click()
        expect(first_cells(card(page, "Usage"))).to_contain_text([NASTY_AS_TEXT, "=fold"])
        with page.expect_download() as download:
            card(page, "Usage").get_by_role("link", name="CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
        assert [(row["name"][:6], row["wasted_core_hours"]) for row in rows] == [("<img s", "60.0"), ("'=fold", "5.0")]
        card(page, "Users who waste most").get_by_role("link", name="cy").click()
        expect(first_cells(page)).to_have_text(["2"])


def test_capacity_is_plotted_for_an_account_and_a_drag_zooms(browser, site):
    with visiting(browser, site.url, f"capacity?account=chem&from={THEN}&to={THEN + 9 * HOUR}") as page:
        plot = page.locator("figure").first
        expect(plot.locator(".legend li")).to_contain_text(["Used 2", "Allocated 8"])
        box = plot.locator(".canvas").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 2 / 3, box["y"] + 50)
        page.mouse.up()
        expect(page).not_to_have_url(re.compile(f"from={THEN}"))
        since, until = map(int, re.findall(r"\d{13}", page.url))
        assert (since, until) == pytest.approx((THEN + 3 * HOUR, THEN + 6 * HOUR), abs=15 * MINUTE)
        page.get_by_role("button", name="Zoom out").click()
        expect(page).to_have_url(re.compile("account=chem$"))


def test_the_overview_of_an_earlier_moment_and_a_nodes_past(browser, site):
    with visiting(browser, site.url, f"moment?at={THEN + 3 * MINUTE}") as page:
        expect(card(page, "CPUs")).to_contain_text("9 allocated")
        expect(card(page, "Findings open then")).to_contain_text("cn7 ran hot.")
        expect(first_cells(page)).to_have_text(["1", "2"])
        page.locator(".node-tile").click()
        expect(first_cells(card(page, "Finished jobs"))).to_have_text(["2", "1"])
        expect(page.get_by_role("table", name="Drains")).to_contain_text("2m 00smixedfan")
        # Only the store has this finding.
        expect(card(page, "Findings")).to_contain_text(re.compile(r"Resolved2h 0\dm ago"))
        page.goto(f"{site.url}/#/findings?resolved=true")
        expect(page.locator("tbody tr")).to_contain_text([re.compile(r"ran hot.*3d 0\dh ago2h 0\dm ago")])


def test_a_user_with_only_past_jobs_has_a_page_and_an_unknown_one_has_none(browser, site):
    with visiting(browser, site.url, "users/bo") as page:
        expect(first_cells(card(page, "Finished jobs"))).to_have_text(["1"])
        page.goto(f"{site.url}/#/users/bob")
        expect(page.locator("main")).to_contain_text("No job of a user called bob is known")


def test_on_a_phone_no_page_is_wider_than_the_window_and_a_tap_reads_a_plot(browser, site):
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
    with visiting(browser, site.url, **phone) as page:
        for place in ("", "findings", "runs", "reports", "capacity", f"moment?at={THEN}", "nodes/cn2", "jobs/102"):
            page.goto("about:blank")
            page.goto(f"{site.url}/#/{place}")
            expect(page.locator("main .card").first).to_be_visible()
            too_wide = "(all) => all.some((each) => each.scrollWidth > each.clientWidth)"
            assert not page.locator("html, nav, .findings, .tile").evaluate_all(too_wide), place
        page.locator(".canvas").first.tap()
        expect(page.locator("figcaption").first).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"))
