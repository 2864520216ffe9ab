"""The health of the poller's sources, and nodes and jobs by their exact state."""

from collections import Counter
from collections.abc import Iterator

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.prometheus_text import MetricFamily, family, label, series


def scheduler_families(schedule: Schedule, now: int, cluster: str) -> Iterator[MetricFamily]:
    health, snapshot = schedule.health(now), schedule.snapshot
    about = f"{cluster},{label('scheduler', health.name)},{label('version', health.version or '')}"
    yield family("nodetide_scheduler_info", "The scheduler and its release.", series([(about, 1)]))
    yield family(
        "nodetide_scheduler_up", "1 if the snapshot is at most three polls old.", series([(cluster, health.up)])
    )

    sources = {f"{cluster},{label('source', name)}": source for name, source in health.sources.items()}
    working = ((key, health.up and source.error is None and source.age is not None) for key, source in sources.items())
    yield family("nodetide_scheduler_source_up", "1 if the latest poll is current and read it.", series(working))
    ages = ((key, source.age) for key, source in sources.items())
    yield family("nodetide_scheduler_source_age_seconds", "Time since the source was last read.", series(ages))
    lost = ((key, source.lost_values) for key, source in sources.items())
    yield family("nodetide_scheduler_source_lost_values", "Values that its last read left out.", series(lost))
    skipped = ((key, source.skipped_records) for key, source in sources.items())
    yield family("nodetide_scheduler_source_skipped_records", "Records that its last read skipped.", series(skipped))

    nodes = Counter(node.native_state or node.state or "unknown" for node in schedule.nodes.values())
    yield family(
        "nodetide_scheduler_nodes", "Nodes, by state in the scheduler's words.", series(_by_state(cluster, nodes))
    )
    jobs: Counter[str] = Counter()
    for lot in schedule.lots:
        jobs[lot.state] += lot.jobs
    yield family(
        "nodetide_scheduler_jobs", "Jobs that the scheduler holds, by state.", series(_by_state(cluster, jobs))
    )

    shares = {f"{cluster},{label('account', share.account)}": share.factor for share in snapshot.shares}
    yield family("nodetide_account_fair_share_ratio", "The account's fair-share factor.", series(shares.items()))


def _by_state(cluster: str, counts: Counter[str]) -> Iterator[tuple[str, int]]:
    return ((f"{cluster},{label('state', state)}", count) for state, count in counts.items())
