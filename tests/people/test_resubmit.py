"""Advice that is followed, on real schedulers."""

import json

import httpx
import pytest
from playwright.sync_api import expect

from tests.people.test_page import card, visiting
from tests.services.processes import wait_until
from tests.system.running import get, start_serve

# It holds 300 MiB, and uses half a CPU for 8 s whatever else the machine is doing.
WORK = """
import time
held, began = b"x" * (300 << 20), time.monotonic()
while time.process_time() < 4:
    time.sleep(max(0, 2 * time.process_time() - (time.monotonic() - began)))
"""
NAME = "<img src=x onerror=alert(1)>\x1b[2J[red]"
NAME_AS_TEXT = r"<img src=x onerror=alert(1)>\x1b[2J[red]"


def start_roles(nodetide, kafka, cluster, on_node, on_head, **settings):
    store = f"sqlite:///{nodetide.directory}/history.db"
    env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster, "NODETIDE_STORE": store}
    env |= settings
    nodetide.run("topics", env=env, check=True)
    agent = nodetide.start("agent", "--interval", "1", env=env, prefix=on_node)
    nodetide.start("poll", env=env | {"NODETIDE_POLL_INTERVAL": "2"}, prefix=on_head)
    nodetide.start("sink", store, env=env)
    url = start_serve(nodetide, env)
    agent.wait_until(lambda: get(url, "cluster")["capacity"]["nodes_up"], what="the agent to report")
    return url


def finished(nodetide, url, job):
    """Return the review that `nodetide job` gives, once accounting has the job."""

    def is_accounted():
        return any(run["source"] == "accounting" for run in get(url, f"jobs/{job}").get("runs", []))

    wait_until(is_accounted, 180, f"job {job} to be in the store", ignore=(httpx.HTTPError,))
    return json.loads(nodetide.run("job", job, "--json", "--server", url, check=True).stdout)["review"]


def shares(review):
    return {each["resource"]: each["share"] for each in review["efficiency"]}


@pytest.mark.full
def test_an_oversized_slurm_job_resubmitted_as_advised_succeeds_and_is_more_efficient(
    nodetide, slurm, kafka, cluster, browser
):
    url = start_roles(nodetide, kafka, cluster, slurm.command_prefix("node1"), slurm.command_prefix("head"))
    (slurm.home("alice") / "work.py").write_text(WORK)
    script = "#!/bin/bash\n#SBATCH -wnode1 --cpus-per-task=8 --mem=3200 --time=4:00:00\n/usr/bin/python3 work.py\n"

    first = slurm.sbatch(script, f"--job-name={NAME}")
    slurm.wait_for_state(first, "COMPLETED")
    before = finished(nodetide, url, first)
    second = slurm.sbatch(script, *before["options"])

    report = nodetide.run("job", first, "--server", url, check=True).stdout
    assert report.startswith(f"Job {first}  {NAME_AS_TEXT}\nCompleted in ")
    assert "\n  sbatch --nodes=1 --ntasks=1 --cpus-per-task=1 --mem=1600M --time=0:05:00\n" in report
    with visiting(browser, url, f"jobs/{first}") as page:
        expect(page.locator(".heading")).to_contain_text(NAME_AS_TEXT)
        expect(card(page, "Next time")).to_contain_text(before["command_line"])

    slurm.wait_for_state(second, "COMPLETED", "FAILED", "OUT_OF_MEMORY")
    after = finished(nodetide, url, second)
    granted = slurm.run("sacct", "-nXP", "-j", second, "-o", "State,AllocCPUS,ReqMem,Timelimit").stdout
    assert granted.strip() == "COMPLETED|1|1600M|00:05:00"
    assert shares(before)["memory"] == pytest.approx(300 / 3200, rel=0.1)
    assert shares(after)["memory"] == pytest.approx(300 / 1600, rel=0.1)
    assert shares(after)["cpu"] > 2 * shares(before)["cpu"]
    assert after["options"] == ["--mem=800M"]


@pytest.mark.full
def test_a_slurm_job_killed_for_memory_succeeds_as_advised(nodetide, slurm, kafka, cluster):
    url = start_roles(nodetide, kafka, cluster, slurm.command_prefix("node1"), slurm.command_prefix("head"))
    script = "#!/bin/bash\n#SBATCH -wnode1 --mem=200\nsleep 3; /usr/bin/python3 -c 'b\"x\" * (300 << 20)'\n"
    first = slurm.sbatch(script)
    slurm.wait_for_state(first, "OUT_OF_MEMORY", "FAILED")
    review = finished(nodetide, url, first)
    assert "ran out of memory" in review["outcome"]
    assert review["options"] == ["--mem=512M"]
    slurm.wait_for_state(slurm.sbatch(script, *review["options"]), "COMPLETED")
