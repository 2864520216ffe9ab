"""The web page, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import Allocation
from tests.history.make import DAY, T0, finished
from tests.live.examples import LOGIN
from tests.live.serving import example_live, serving
from tests.people.browsing import card, first_cells, visiting
from tests.people.proxy import proxy
from tests.people.site import NASTY_AS_TEXT, Site


def test_the_heat_map_leads_to_a_node_its_job_and_the_jobs_finding(browser, site):
    with visiting(browser, site.url) as page:
        expect(card(page, "CPUs")).to_contain_text("14 used")
        expect(page.get_by_text("of 60 reporting")).to_be_visible()
        second_cell = {"x": 60, "y": 40}
        page.locator("canvas").hover(position=second_cell)
        expect(page.locator(".tip")).to_have_text("cn2 mixed · CPU 0% · memory 25%")
        page.locator("canvas").click(position=second_cell)

        expect(page.locator("h1")).to_have_text("Node cn2")
        expect(card(page, "Over time").get_by_role("img", name="Memory over time")).to_be_visible()
        card(page, "Jobs").get_by_role("link", name="101").click()

        expect(page.locator("h1")).to_have_text("Job 101")
        expect(card(page, "Memory")).to_contain_text("2 GiB of 16 GiB")
        card(page, "Findings").get_by_role("link", name="Job idle").click()

        expect(page.locator("h1")).to_have_text("Finding Job idle")
        expect(card(page, "Evidence")).to_contain_text("Efficiency1%Memory2 GiB")
        page.reload()
        expect(card(page, "What to do")).to_contain_text("Look into it.")
        page.go_back()
        expect(page.locator("h1")).to_have_text("Job 101")


def test_the_keyboard_alone_opens_a_node_and_focus_survives_an_update(browser, site):
    with visiting(browser, site.url) as page:
        expect(page.locator("canvas")).to_be_visible()
        page.keyboard.press("/")
        for _ in range(5):  # past the two orders and the two metrics
            page.keyboard.press("Tab")
        page.keyboard.press("End")
        expect(page.locator(".tip")).to_have_text("cn60 not reporting · has a finding")
        with page.expect_response(re.compile("/nodes")):
            page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Node cn59")


def test_tables_sort_search_and_page_and_the_url_keeps_the_view(browser, site):
    with visiting(browser, site.url, "nodes") as page:
        expect(first_cells(page)).to_have_text([f"cn{number}" for number in range(1, 51)])
        page.get_by_role("button", name="Next").click()
        expect(first_cells(page)).to_have_text([f"cn{number}" for number in range(51, 61)])
        page.get_by_role("button", name="CPU busy").click()
        expect(first_cells(page).nth(1)).to_have_text("cn4")
        page.get_by_role("searchbox").press_sequentially("cn4")
        expect(first_cells(page)).to_have_count(11)
        page.reload()
        expect(first_cells(page)).to_have_count(11)
        expect(page.get_by_role("searchbox")).to_have_value("cn4")
        expect(page.locator("th[aria-sort=descending]")).to_have_text("CPU busy")


def test_a_job_plots_each_node_against_the_limit(browser, site):
    with visiting(browser, site.url, "jobs/102") as page:
        legend = page.locator("figure", has_text="CPUs, on each node").locator(".legend li")
        expect(legend).to_have_text(["cn3 8", "cn4 6", "Limit 8"])
        expect(card(page, "CPUs")).to_contain_text("88%")


def test_the_page_gives_the_advice_that_the_command_gives(browser, site):
    review = json.loads(site.nodetide.run("job", "101", "--json", "--server", site.url, check=True).stdout)["review"]
    assert review["command_line"] == "sbatch --nodes=1 --ntasks=1 --cpus-per-task=1 --mem=16G"
    with visiting(browser, site.url, "jobs/101") as page:
        # The job runs on, so the page may count more samples than the command did.
        advice = [re.compile(re.sub(r"\d+\\ samples", r"\\d+ samples", re.escape(text))) for text in review["advice"]]
        expect(card(page, "Next time").locator("li")).to_have_text(advice)
        expect(card(page, "Next time").locator("pre")).to_have_text(review["command_line"])


def test_a_job_opens_with_its_diagnosis_and_shows_its_steps_programs_and_nodes(browser, site):
    printed = " ".join(site.nodetide.run("job", "102", "--server", site.url, check=True).stdout.split())
    for words in (
        f"Diagnosis - 8 threads of `{NASTY_AS_TEXT}",
        "share 6 of the job's 8 CPUs",
        "Steps",
        "Nodes over time",
    ):
        assert words in printed
    with visiting(browser, site.url, "jobs/102") as page:
        expect(card(page, "Diagnosis")).to_contain_text("share 6 of the job's 8 CPUs, and wait 25% of the time")
        expect(card(page, "Diagnosis").locator("code").first).to_contain_text(NASTY_AS_TEXT)
        expect(card(page, "Steps").locator("tbody td:first-child")).to_have_text(["batch", "0"])
        expect(card(page, "Programs")).to_contain_text(NASTY_AS_TEXT)
        expect(card(page, "Nodes over time").get_by_role("img").last).to_have_accessible_name("cn4: 6 CPUs on average")
        expect(page.locator("main img")).to_have_count(0)


def test_the_list_of_nodes_leads_to_the_suspects(browser, site):
    lost = {"state": "node_fail", "cluster": site.publisher.cluster, "allocations": [Allocation(node="cn59")]}
    fine = lost | {"state": "completed", "allocations": [Allocation(node="cn58")]}
    with open_store(site.store, site.publisher.cluster) as store:
        for day in range(2, 22):
            times = {"submit": T0 - day * DAY, "start": T0 - day * DAY, "end": T0 - day * DAY + 1000, "user": "old"}
            store.write_runs([finished(f"80{day}", **times, **lost), finished(f"81{day}", **times, **fine)])
    with visiting(browser, site.url, "nodes") as page:
        page.get_by_role("link", name="Suspect nodes").click()
        expect(page.get_by_role("table", name="Suspect nodes").locator("tbody td:first-child")).to_have_text(["cn59"])
        expect(page.get_by_role("link", name="802", exact=True)).to_be_visible()


def test_a_name_with_html_and_escapes_is_text_on_every_page(browser, site):
    places = ["", "jobs", "jobs/101", "nodes/cn2", "users/mallory", "findings", "findings/job_idle%3A101%401%2B2"]
    with visiting(browser, site.url) as page:
        for place in places:
            page.goto("about:blank")
            page.goto(f"{site.url}/#/{place}")
            expect(page.locator("main")).to_contain_text(NASTY_AS_TEXT)
            expect(page.locator("main img")).to_have_count(0)


def test_the_policy_keeps_any_string_from_becoming_html(browser, site):
    page = browser.new_page()
    page.goto(site.url)
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }") == "TypeError"
    page.close()


def test_pending_failed_and_unknown_jobs_say_what_happened(browser, site):
    with visiting(browser, site.url, "jobs/103", failed_requests=True) as page:
        expect(page.locator(".outcome")).to_contain_text("Jobs with a higher priority are ahead of it.")
        for job, text in (("90", "because node cn60 failed"), ("90", "has gone silent"), ("7", "No job '7' is known")):
            page.get_by_label("Go to job id").fill(job)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(text)


def test_the_theme_follows_the_system_until_the_user_chooses(browser, site):
    with visiting(browser, site.url, color_scheme="dark") as page:
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        page.get_by_role("button", name="Use the light theme").click()
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_behind_a_proxys_path_in_privacy_mode_a_user_sees_only_their_own(browser, site):
    process, url = site.serve(NODETIDE_SERVE_PRIVACY="true", NODETIDE_SERVE_PROXY_ADDRESSES="127.0.0.1")
    expected = {"": "Largest users", "jobs": "relax", "jobs/102": "By node", "users": "ana", "users/ana": "relax"}
    expected |= {"nodes/cn2": "You have no job here.", "findings": "gone silent", "users/bob": "only your own jobs"}
    with proxy(url, "ana") as outside, visiting(browser, outside) as page:
        for place, text in expected.items():
            page.goto("about:blank")
            page.goto(f"{outside}/#/{place}")
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator("header.top")).to_contain_text("Showing only ana's jobs")
            assert "mallory" not in page.content()
    process.stop()


@pytest.mark.full
def test_empty_stale_and_disconnected_each_say_so_and_the_page_recovers(browser, nodetide, kafka, cluster):
    site = Site(nodetide, kafka, cluster)
    process, url = site.serve()
    with visiting(browser, url, failed_requests=True) as page:
        expect(page.locator("h1")).to_have_text(f"No data from cluster {cluster} yet")
        site.publish(interval=1)
        expect(page.get_by_role("status")).to_contain_text("Stale. No node is reporting")
        expect(page.get_by_role("status")).to_contain_text("The last poll of slurm was")
        process.stop()
        expect(page.get_by_role("status")).to_contain_text("Disconnected.")
        expect(page.locator("canvas")).to_be_visible()
        site.serve(port=int(url.rpartition(":")[2]))
        site.publish(interval=60)
        expect(page.locator(".status")).to_have_text("Live")


def test_a_login_node_and_its_users_are_shown_apart(browser):
    with serving(example_live(more=[LOGIN])) as client, visiting(browser, str(client.base_url).rstrip("/")) as page:
        apart = card(page, "Outside the scheduler")
        expect(first_cells(apart)).to_have_text(["ana", "carol", "root"])
        expect(card(page, "Nodes").first).to_contain_text("3 of 4 reporting3 available2 jobs running")
        expect(page.locator(".node-tile > span")).to_have_text(["g1", "n1", "n2", "n3"])
        expect(first_cells(card(page, "Largest users"))).to_have_text(["bernhard", "ana"])

        apart.get_by_role("link", name="All 3").click()
        expect(page.locator("h1")).to_have_text("Outside the scheduler 3")
        page.get_by_role("link", name="login1").first.click()
        expect(first_cells(card(page, "Users"))).to_have_text(["ana", "carol", "root"])
        card(page, "Sessions").get_by_role("link", name="login1:700").click()
        expect(page.locator("h1")).to_have_text("Outside the scheduler login1:700")
