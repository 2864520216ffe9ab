"""Real jobs, real agents, a real poller, Kafka and Alertmanager. Only the windows are shortened."""

from datetime import datetime

import pytest

from nodetide_consumers.detect.rules import RULE_NAMES
from tests.detect.stream import published
from tests.services.processes import wait_until

PYTHON = "/usr/bin/python3 -c"
# The lab's nodes share this machine's few CPUs with other work, so a working task takes only a steady fifth of one.
WORK = f"""{PYTHON} '
import time
start = time.monotonic()
while True:
    if time.process_time() > (time.monotonic() - start) / 5:
        time.sleep(0.02)
'"""
LEAK = f"""{PYTHON} '
import time
kept, start = [], time.monotonic()
while True:
    if len(kept) < (time.monotonic() - start) * 4:
        kept.append(b"x" * 2**20)
    elif time.process_time() > (time.monotonic() - start) / 5:
        time.sleep(0.02)
'"""
SETTINGS = """
[agent]
interval = 1
[poll]
interval = 2
[detect]
interval = 1
resolve_after = 3
job_idle = {window = 14, cpus_used = 0.03}
job_stalled = {window = 14}
job_node_lagging = {window = 14, busy = 0.08, ratio = 0.3}
job_memory_growing = {window = 14, warm_up = 0}
"""


@pytest.mark.full
def test_faulty_jobs_alert_in_time_and_a_healthy_one_does_not(nodetide, slurm, settings, alertmanager):
    shortened = ("job_idle", "job_stalled", "job_node_lagging", "job_memory_growing")
    # The other rules about jobs get as short a window, so that they too could raise a false alert.
    others = "".join(
        f"{rule} = {{window = 14}}\n"
        for rule in RULE_NAMES
        if rule.startswith("job_") and rule not in (*shortened, "job_oom_killed", "job_memory_near_limit")
    )
    (nodetide.directory / "lab.toml").write_text(SETTINGS + others)
    common = [
        "--config",
        nodetide.directory / "lab.toml",
        "--kafka",
        settings.kafka.brokers,
        "--cluster",
        settings.cluster,
    ]
    common = list(map(str, common))
    for node in slurm.nodes:
        nodetide.start("agent", *common, "--spool", str(nodetide.directory / node), prefix=slurm.command_prefix(node))
    nodetide.start("poll", *common, prefix=slurm.command_prefix("head"))
    detector = nodetide.start("detect", *common, "--alertmanager", alertmanager.url)
    detector.wait_for_output("took over")

    (slurm.home("bob") / "task").write_text(f'[ "$SLURM_NODEID" = 1 ] && exec sleep 600\nexec {WORK}\n')
    healthy = slurm.sbatch(f"srun {WORK}", "-pgpu", "-N2", "--mem=100")
    idle = slurm.sbatch("sleep 600", "-pcpu", "-wnode1", "--mem=100", user="carol")
    lagging = slurm.sbatch(f"srun bash {slurm.inside}/home/bob/task", "-pcpu", "-N2", "--mem=100", user="bob")
    leaking = slurm.sbatch(LEAK, "-pcpu", "-wnode1", "--mem=200")

    def alerts():
        return {(a["labels"]["alertname"], a["labels"].get("job_id")): a for a in alertmanager.alerts()}

    leak = wait_until(lambda: alerts().get(("job_memory_growing", leaking)), 120)
    assert slurm.state(leaking) == "RUNNING"
    expected = {("job_idle", idle), ("job_node_lagging", lagging), ("job_oom_killed", leaking)}
    found = wait_until(lambda: (now := alerts()).keys() >= expected and now, 180)
    assert found["job_node_lagging", lagging]["labels"]["node"] == "node2"
    assert found["job_idle", idle]["labels"]["user"] == "carol"
    assert slurm.state(healthy) == "RUNNING"

    events = [event for event in published(settings) if event.resolved is None and not event.revision]
    assert sorted((event.rule, event.job) for event in events) == sorted([*expected, ("job_memory_growing", leaking)])
    (warning,) = [event for event in events if event.id == leak["labels"]["finding"]]
    killed = datetime.fromisoformat(found["job_oom_killed", leaking]["startsAt"]).timestamp()
    assert warning.evidence["seconds_left"] == pytest.approx(killed - warning.opened / 1000, rel=0.5)

    slurm.cancel_all()
    wait_until(lambda: {name for name, _ in alerts()} <= {"job_oom_killed"}, 120)
