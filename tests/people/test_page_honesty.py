"""The page keeps the reader's place, and says what it does not know."""

import re
import signal

import httpx
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from nodetide_schemas.scheduler import Allocation, Job, Node
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import T0, finding, part, sample, snapshot
from tests.live.serving import example_live, serving
from tests.people.browsing import card, first_cells, refresh, visiting
from tests.people.site import Site
from tests.reports.test_one_model import running, samples, served
from tests.services.kafka import KafkaCluster
from tests.services.processes import open_directory, wait_until

NODES = [f"n{number}" for number in range(1, 41)]


def fleet(jobs=(), measured=(), more=(), **serve):
    """All of 40 nodes but the last have reported for a while. The first is drained, and every other is for GPUs."""
    nodes = [
        Node(name=name, available=True, state="idle", cpus=64, cpus_alloc=0, queues=[("gpu", "mpi", "cpu")[number % 3]])
        for number, name in enumerate(NODES)
    ]
    nodes[0].flags = ["drain"]
    reports = [
        sample(name, cpu_busy=number / 100, jobs=list(dict(measured).get(name, ())))
        for number, name in enumerate(NODES[:-1])
    ]
    live = example_live(
        messages=[*reports, *split_snapshot(snapshot(nodes=nodes, jobs=list(jobs)), "hpc", "p", 0), *more], **serve
    )
    live.state.first_heard = 0
    return live


def url_of(client):
    return str(client.base_url).rstrip("/")


def test_a_frozen_server_is_noticed_after_two_missed_refreshes(browser, site):
    process, url = site.serve()
    with visiting(browser, url, "nodes/cn2") as page:
        expect(page.locator("h1")).to_have_text("Node cn2")
        process.send_signal(signal.SIGSTOP)
        try:
            expect(page.get_by_role("status")).to_contain_text("Not live.", timeout=20_000)
        finally:
            process.send_signal(signal.SIGCONT)
        expect(page.get_by_role("status")).not_to_contain_text("Not live.")
    process.stop()


def test_a_tab_that_was_hidden_says_that_it_is_old_until_its_answer_comes(browser):
    with serving(fleet()) as client, visiting(browser, url_of(client)) as page:
        expect(page.locator(".status")).to_have_text("Live")
        page.route("**/api/v1/cluster*", lambda _: None)
        page.evaluate("const later = Date.now() + 600_000; Date.now = () => later")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        assert page.locator(".status").inner_text() == "Waiting"


@pytest.mark.full
def test_with_kafka_stopped_the_server_never_says_that_it_is_connected(nodetide, cluster):
    with open_directory("kafka") as directory, KafkaCluster(directory) as kafka:
        _, url = Site(nodetide, kafka, cluster).serve()

        def summary():
            return httpx.get(f"{url}/api/v1/cluster", trust_env=False).json()

        kafka.stop()
        wait_until(lambda: not summary()["connected"], what="the server to notice")
        since = summary()["now"]
        while (seen := summary())["now"] < since + 15_000:
            assert not seen["connected"]


def test_a_node_that_has_not_had_its_turn_is_not_called_silent(browser):
    live = fleet()
    live.state.first_heard = T0
    with serving(live) as client, visiting(browser, url_of(client), "nodes?search=n40") as page:
        expect(page.get_by_role("status")).to_contain_text("Starting.")
        expect(page.locator("tbody")).to_contain_text("awaited")
        live.state.first_heard = 0
        refresh(page)
        expect(page.locator("tbody")).to_contain_text("not reporting")


def test_a_jobs_silent_nodes_are_named_and_their_old_values_are_not_the_present(browser, nodetide, store_url):
    job = running(*(Allocation(node=f"n{number}", cpus=8) for number in range(9)))
    by_host = [samples("n0", 7)[:10], *(samples(f"n{number}", number / 2) for number in range(1, 8))]
    by_host[0].append(replace(by_host[0][-1], jobs=[]))  # its last sample, which is what the server is given
    with served(store_url, job, [], by_host) as seen, visiting(browser, url_of(seen.client), "jobs/7") as page:
        printed = nodetide.run("job", "7", "--server", url_of(seen.client), check=True).stdout
        assert "Silent: n0, n8" in printed and "n8 (silent)" in printed
        expect(page.locator("main .notice")).to_contain_text("Not reporting: n0, n8.")
        expect(first_cells(card(page, "By node"))).to_contain_text(["n0 not reporting", "n8 not reporting", "n1"])
        legend = page.locator("figure", has_text="CPUs, on each node").locator(".legend li")
        expect(legend).to_have_text(["n1 (lowest) 0.5", "n7 (highest) 3.5", "n0 (not reporting) \u2013", "Limit 8"])


def test_figures_that_disagree_say_why(browser):
    unseen = Job(id="2", user="ana", state="running", cpus=8, nodes=1, allocations=[Allocation(node="n40", cpus=8)])
    live = fleet([unseen], {"n2": [part("1", cpus=64, cpus_used=32)]})
    with serving(live) as client, visiting(browser, url_of(client), "nodes/n2") as page:
        expect(page.locator("main .notice")).to_contain_text("The scheduler's side is")
        page.goto(f"{url_of(client)}/#/users")
        expect(page.locator("main")).to_contain_text(re.compile(r"50%\*.*The efficiency is that of the other jobs"))


def test_search_finds_what_is_on_the_screen_and_odd_addresses_do_no_harm(browser):
    leftover = finding("node_leftover_job", "77", job="77", nodes=["n1"])
    broken = finding("node_gpu_errors", "n5", nodes=["n5"], jobs=["5150"], severity="critical")
    expected = {
        "nodes?search=not+reporting": ["n40"],
        "nodes?queues=gpu&queues=mpi&search=n1+idle": ["n1", "n10", "n11", "n13", "n14", "n16", "n17", "n19"],
        "nodes?columns=name&name=n3": ["n3"],
        "nodes?offset=5000": NODES,
        "findings?search=critical": ["Critical"],
        "findings?search=5150": ["Critical"],
    }
    with serving(fleet(more=[leftover, broken])) as client, visiting(browser, url_of(client), "?search=drain") as page:
        expect(page.locator(".node-tile.flagged > span")).to_have_text(["n1"])
        page.get_by_role("searchbox").fill("mpi")
        expect(page.locator(".node-tile")).to_have_count(13)
        for place, cells in expected.items():
            page.goto("about:blank")
            page.goto(f"{url_of(client)}/#/{place}")
            expect(first_cells(page)).to_have_text(cells)


def test_focus_follows_its_row_and_back_returns_to_the_same_place(browser):
    live = fleet()
    with serving(live) as client, visiting(browser, url_of(client), "nodes?sort=-cpu_busy") as page:
        page.get_by_role("link", name="n2", exact=True).focus()
        live.state.add_sample(sample("n2", 99, cpu_busy=0.035), T0)
        refresh(page)
        expect(first_cells(page).nth(35)).to_have_text("n2")
        scrolled = page.evaluate("scrollY")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Node n2")
        page.go_back()
        expect(first_cells(page)).to_have_count(40)
        assert page.evaluate("scrollY") == scrolled > 0


def test_an_array_filters_by_state_sorts_by_time_and_keeps_that_order(browser):
    def task(number, state, began_s, ran_s):
        times = {"start": T0 - began_s * 1000, "end": T0 - (began_s - ran_s) * 1000}
        return Job(id=str(number), array_id="9", display_id=f"9_{number}", state=state, **times)

    tasks = [task(1, "completed", 900, 10), task(2, "failed", 800, 500), task(3, "completed", 700, 60)]
    with serving(fleet(tasks)) as client, visiting(browser, url_of(client), "jobs/9") as page:
        page.get_by_role("button", name="Time").click()
        expect(first_cells(page)).to_have_text(["9_2", "9_3", "9_1"])
        page.get_by_role("button", name="Completed").click()
        page.get_by_role("link", name="9_1").click()
        expect(page.locator("h1")).to_have_text("Job 9_1")
        page.go_back()
        expect(first_cells(page)).to_have_text(["9_3", "9_1"])


def test_a_long_reason_hides_no_column_and_the_heat_maps_tip_stays_in_the_window(browser):
    sizes = {"cpus": 1024, "gpus": 8, "nodes": 16, "queues": ["gpu"], "user": "somebody"}
    waiting = Job(
        id="12345678",
        state="pending",
        name="a-long-name" * 9,
        reason="ReqNodeNotAvail, Reserved" * 9,
        submit=T0 - 10**8,
        **sizes,
    )
    live = fleet([waiting], {"n2": [part("1", cpus=64, cpus_used=32)]})
    live.state.schedule.nodes["n2"].gpus = 4
    with (
        serving(live) as client,
        visiting(browser, url_of(client), "jobs", viewport={"width": 1280, "height": 800}) as page,
    ):
        expect(page.get_by_role("columnheader", name="GPU efficiency")).to_be_in_viewport(ratio=1)
        page.set_viewport_size({"width": 390, "height": 500})
        page.goto(f"{url_of(client)}/#/")
        page.locator("canvas").evaluate("(canvas) => canvas.scrollIntoView(false)")
        page.locator("canvas").hover(position={"x": 10, "y": page.locator("canvas").bounding_box()["height"] - 10})
        expect(page.locator(".tip")).to_be_in_viewport(ratio=1)
