"""`nodetide up --simulate 10000`: every role and the local log on this machine, with whole snapshots."""

import time
from typing import Any

import httpx
import psutil

from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide._store import store_url_in
from nodetide_consumers.store import open_store
from tests.services.command import Nodetide
from tests.services.processes import free_port, open_directory

ASK_EVERY_S = 10
CLUSTER = "sim-default"


def main() -> None:
    nodes, rounds = (500, 2) if parse_arguments(__doc__).quick else (10_000, 18)
    address = f"127.0.0.1:{free_port()}"
    with open_directory("up") as data, Nodetide(data) as nodetide:

        def summary() -> Any:
            time.sleep(ASK_EVERY_S)
            return httpx.get(f"http://{address}/api/v1/cluster", timeout=60, trust_env=False).json()

        began = time.monotonic()
        up = nodetide.start("up", "--simulate", nodes, "--listen", address, "--data", data)
        up.wait_until(lambda: summary()["capacity"]["nodes_up"] > 0.9 * nodes, 300, ignore=(httpx.HTTPError,))
        report("until nine nodes in ten are up", [time.monotonic() - began], "s")
        pids = [up.pid, *(child.pid for child in psutil.Process(up.pid).children())]
        began, cpu_before = time.monotonic(), sum(map(process_cpu_seconds, pids))
        summaries = [summary() for _ in range(rounds)]
        report("all roles", [(sum(map(process_cpu_seconds, pids)) - cpu_before) / (time.monotonic() - began)], "cores")
        report("all roles", [sum(map(resident_mib, pids))], "MiB")
        report("nodes up", [each["capacity"]["nodes_up"] for each in summaries], at_least=0.9 * nodes)
        report("running jobs", [each["jobs"]["jobs_running"] for each in summaries])
        # A snapshot shows only when it is whole, so one that lost a part would make the last one older than a minute.
        oldest = max(each["scheduler"]["age"] for each in summaries)
        report("the newest whole snapshot's greatest age", [oldest], "s", at_most=60)
        assert up.stop(timeout=60) == 0, up.output()
        with open_store(store_url_in(str(data)), CLUSTER) as store:
            ((stored,),) = store.query("SELECT COUNT(*) FROM node_samples")
            ((sent,),) = store.query("SELECT SUM(last_seq + 1) FROM agent_epochs")
            # Among so many users, some allocation changes at every poll.
            polls = [since for (since,) in store.query("SELECT DISTINCT since FROM user_allocations ORDER BY since")]
        report("snapshots stored", [len(polls)], f"of {round((polls[-1] - polls[0]) / 30_000) + 1}")
        report("samples stored", [stored])
        report("samples missing before each node's last", [sent - stored])
        print("".join(line for line in up.output().splitlines(keepends=True) if " WARNING " in line), end="")


if __name__ == "__main__":
    main()
