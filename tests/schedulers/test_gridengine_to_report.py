"""Known jobs on a real Grid Engine, through the agent, the poller, Kafka, `serve` and the sink to a report."""

import json
from datetime import UTC, datetime

import httpx
import pytest

from tests.services.processes import free_port, wait_until

MIB = 1 << 20
# It burns 3 CPU seconds, holds 200 MiB, and waits to be told to end.
WORKER = """/usr/bin/python3 -c "
import os, time
held = b'x' * (200 << 20)
while time.process_time() < 3: pass
while not os.path.exists('{flag}'): time.sleep(0.2)
"
"""


@pytest.mark.full
def test_known_jobs_reach_the_report(sge, kafka, cluster, nodetide):
    store, server = f"sqlite:///{nodetide.directory}/history.db", f"127.0.0.1:{free_port()}"
    common, in_lab = ("--kafka", kafka.address, "--cluster", cluster), sge.command_prefix()
    nodetide.run("topics", *common, check=True)
    nodetide.start("sink", store, *common)
    nodetide.start("serve", "--listen", server, *common)
    nodetide.start("agent", "--interval", "1", *common, prefix=in_lab)
    nodetide.start("poll", "--interval", "2", *common, prefix=in_lab)
    flag = sge.inside / "home" / "alice" / cluster
    busy = sge.qsub(WORKER.format(flag=flag), "-P", "physics", "-l", "h_vmem=1G")
    idle = sge.qsub(f"while [ ! -e {flag} ]; do sleep 1; done", "-pe", "smp", "3", "-q", "all.q", user="bob")
    array = sge.qsub(f"while [ ! -e {flag} ]; do sleep 1; done", "-t", "1-2", "-l", "gpu=1", user="carol")
    ids = {busy, idle, f"{array}.1", f"{array}.2"}

    def live_jobs():
        try:
            items = httpx.get(f"http://{server}/api/v1/jobs", trust_env=False).json().get("items", [])
        except httpx.HTTPError:
            return None
        jobs = {job["id"]: job for job in items if job.get("nodes_reporting") and job.get("start")}
        return jobs if jobs.keys() >= ids and jobs[busy]["cpu_s"] >= 3 else None

    jobs = wait_until(live_jobs, 180, "every job to be scheduled and measured")
    assert [(jobs[i]["user"], jobs[i]["cpus_alloc"]) for i in (busy, idle)] == [("alice", 1), ("bob", 3)]
    assert (jobs[busy]["account"], jobs[busy]["mem_alloc"]) == ("physics", 1024 * MIB)
    assert (jobs[f"{array}.2"]["user"], jobs[f"{array}.2"]["gpus_alloc"]) == ("carol", 1)
    assert 200 * MIB <= jobs[busy]["mem_used"] < 230 * MIB
    assert jobs[busy]["cpu_s"] < 4 and jobs[idle]["cpu_s"] < 1

    route = httpx.get(f"http://{server}/api/v1/lrms-info", params={"job": busy}, trust_env=False).json()
    answers = [route]
    through_serve = ("--server", server, "--cluster", cluster)
    from_samples = ("--server", f"127.0.0.1:{free_port()}", *common)
    for source in (through_serve, from_samples):
        asked = nodetide.run("lrms-info", "--lrms", "sge", "--job", busy, *source, prefix=in_lab, check=True)
        assert "not measured" not in asked.stderr
        answers.append(json.loads(asked.stdout))
    for answer in answers:
        # Grid Engine's own figure is virtual memory, which is over 5 MiB more.
        assert answer["jobs"][busy]["mem"] == pytest.approx(jobs[busy]["mem_used"] / 1024, abs=1024)
        assert answer["jobs"][busy]["cputime"] in (3, 4)

    (sge.home("alice") / cluster).touch()

    def accounted():
        lines = sge.accounting_path.read_text().splitlines() if sge.accounting_path.exists() else []
        rows = [line.split(":") for line in lines if not line.startswith("#")]
        rows = [row for row in rows if len(row) > 40 and row[5] in (busy, idle, array)]
        return rows if len(rows) == len(ids) else None

    rows = wait_until(accounted, 120, "Grid Engine's accounting")
    slot_hours = dict.fromkeys(("alice", "bob", "carol"), 0)
    for row in rows:
        slot_hours[row[3]] += (int(row[10]) - int(row[9])) * int(row[34]) / 3600

    # The cell's accounting also has the jobs of earlier tests, which had ended by then.
    since = datetime.fromtimestamp(jobs[busy]["start"] // 1000 + 1, UTC).isoformat()
    reporting = ("report", "--json", "--since", since, "--store", store, "--cluster", cluster)

    def report():
        printed = nodetide.run(*reporting, "--whole-jobs", check=True)
        by_user = {row["user"]: row for row in json.loads(printed.stdout)}
        # Until accounting's records arrive, runs end when a snapshot last showed them.
        hours = {user: row["core_hours"] for user, row in by_user.items()}
        return by_user if hours == pytest.approx(slot_hours, abs=1e-6) else None

    by_user = wait_until(report, 120, f"the report to show the core-hours {slot_hours}")
    assert {user: row["jobs"] for user, row in by_user.items()} == {"alice": 1, "bob": 1, "carol": 2}
    assert by_user["carol"]["gpu_hours"] == pytest.approx(slot_hours["carol"], abs=1e-4)
    assert 3 <= by_user["alice"]["cpu_efficiency"] * slot_hours["alice"] * 3600 + 0.05 < 4
    assert by_user["bob"]["cpu_efficiency"] < 0.1
    # A run that a snapshot opened and its record did not close would be counted twice here.
    clipped = nodetide.run(*reporting, check=True)
    assert sum(row["jobs"] for row in json.loads(clipped.stdout)) == len(ids)
