"""All that `serve` does, from bytes to finished sums, beside release 0.1.0 on the same live stream.

One pair of servers is only asked for the sums of all nodes, jobs and groups, once in each poll period. The other has
its defaults, so it writes the state topic, and is scraped as often.
"""

import time
from contextlib import ExitStack
from itertools import pairwise

from benchmarks.large_fleet import EIGHT_JOBS_A_NODE, POLL_S
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from benchmarks.serve import new_cluster, start_serve
from benchmarks.system_load import running_fleet
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import open_directory
from tests.services.release import first_release_path

WORKS = {
    "sums alone": ({"NODETIDE_SERVE_STATE_INTERVAL": "0"}, ("/api/v1/cluster", "/api/v1/jobs?limit=0")),
    "with the state topic and scrapes": ({}, ("/metrics",)),
}


def main() -> None:
    quick = parse_arguments(__doc__).quick
    nodes, periods, period_s = (500, 1, 5) if quick else (10_000, 3, POLL_S)
    with ExitStack() as stack:
        folder = stack.enter_context(open_directory("sums"))
        kafka = stack.enter_context(KafkaCluster(folder / "kafka", quick_start=quick, heap="1g"))
        nodetide = stack.enter_context(Nodetide(folder / "nodetide"))
        releases = {"new": {}, "old": {"PYTHONPATH": first_release_path(folder / "first-release")}}
        settings = new_cluster(kafka.address, "sums")
        stack.enter_context(running_fleet(settings, nodes, "", queues=EIGHT_JOBS_A_NODE))
        for work, (env, paths) in WORKS.items():
            servers = [
                start_serve(nodetide, settings, **env, **own, NODETIDE_KAFKA_PROPERTIES_GROUP_ID=f"{name}-{len(env)}")
                for name, own in releases.items()
            ]
            spent, due = [], time.monotonic()
            for _ in range(periods + 2):  # the first two fill the caches, and bring the state topic in step
                time.sleep(max(0, (due := due + period_s) - time.monotonic()))
                spent.append([process_cpu_seconds(process.pid) for process, _ in servers])
                for _, client in servers:
                    for path in paths:
                        client.get(path).raise_for_status()
            new, old = ([(b - a) / period_s for a, b in pairwise(each[1:])] for each in zip(*spent, strict=True))
            name = f"{nodes:,} nodes with 8 jobs each, {work}"
            report(f"{name}: 0.1.0", old, "cores")
            report(f"{name}: this release", new, "cores")
            report(f"{name}: CPU against 0.1.0", [a / b for a, b in zip(new, old, strict=True)], at_most=0.5)
            new_mib, old_mib = (resident_mib(process.pid, "VmHWM") for process, _ in servers)
            report(f"{name}: peak memory", [new_mib], f"MiB, against {old_mib:,.0f}")
            for process, _ in servers:
                process.stop()


if __name__ == "__main__":
    main()
