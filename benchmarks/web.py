"""How long the overview takes to load in Chromium, at 10,000 simulated nodes that keep reporting through Kafka.

What is timed is the first paint, which shows the server's last sums. Fresh ones follow.
"""

import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import Browser

from benchmarks.measure import parse_arguments, report
from tests.services.chromium import chromium
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import open_directory
from tests.system.running import get, start_serve

# The heat map sets its own height when it has been painted. The next frame shows it.
PAINTED = """() => document.querySelector("canvas")?.style.height && performance.now()"""
TRANSFERRED = """() => performance.getEntriesByType("resource").reduce((sum, each) => sum + each.transferSize, 0)"""
STATE_ROUND_S = 30
PAUSE_S = 1.7  # so that loads fall all over the sampling interval, and the life of the server's view


def load_times(browser: Browser, brokers: str, nodes: int, loads: int) -> tuple[list[float], list[float]]:
    """Return the seconds and the KiB of each load, from an empty cache."""
    with tempfile.TemporaryDirectory() as folder, Nodetide(Path(folder)) as nodetide:
        env = {"NODETIDE_KAFKA_BROKERS": brokers, "NODETIDE_CLUSTER": f"sim-{nodes}"}
        nodetide.run("topics", env=env, check=True)
        url = start_serve(nodetide, env)
        fleet = nodetide.start("simulate", "--nodes", str(nodes), env=env)

        def is_reporting() -> bool:
            cluster = get(url, "cluster")
            return "scheduler" in cluster and cluster["capacity"]["nodes_up"] >= nodes * 0.9

        fleet.wait_until(is_reporting, 180, "the fleet to report", ignore=(httpx.HTTPError,))
        time.sleep(0 if nodes < 2000 else STATE_ROUND_S)  # until the sums that it keeps are of the whole fleet
        seconds, sizes = [], []
        for _ in range(loads):
            time.sleep(PAUSE_S)
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(url)
            page.locator("canvas").wait_for(timeout=120_000)
            seconds.append(page.evaluate(f"new Promise(requestAnimationFrame).then({PAINTED})") / 1000)
            sizes.append(page.evaluate(TRANSFERRED) / 1024)
            page.close()
        return seconds, sizes


def main() -> None:
    nodes, loads = (1000, 3) if parse_arguments(__doc__).quick else (10_000, 11)
    with open_directory("kafka") as directory, KafkaCluster(directory, heap="1g") as kafka, chromium() as browser:
        small, _ = load_times(browser, kafka.address, 100, 3)
        large, sizes = load_times(browser, kafka.address, nodes, loads)
    report("overview at 100 nodes", small, "s")
    report(f"overview at {nodes:,} nodes", large, "s", at_most=2)
    report(f"{nodes:,} nodes against 100", [seconds / sorted(small)[1] for seconds in large], "times")
    report(f"transferred at {nodes:,} nodes", sizes, "KiB")


if __name__ == "__main__":
    main()
