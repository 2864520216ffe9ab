"""Known jobs on a real pool, through the agent and the poller, both unprivileged, to /metrics, `job` and `report`."""

import json

import pytest

from tests.htcondor.workload import Worker
from tests.services.condor import HELD, CondorLab
from tests.services.processes import open_directory, wait_until
from tests.system.roles import Roles
from tests.system.running import get, query

MIB = 2**20


def start_roles(nodetide, env, lab):
    unprivileged = lab.command_prefix(user="nodetide")
    return Roles(nodetide, env, [unprivileged], unprivileged, "--interval", "1")


def core_seconds(lab, job_id):
    wall, cpus = lab.run("condor_history", job_id, "-af", "RemoteWallClockTime", "CpusProvisioned").stdout.split()
    return float(wall) * int(cpus)


def test_known_jobs_show_under_their_users(nodetide, env, condor):
    roles = start_roles(nodetide, env, condor)
    busy = Worker(condor, [2.5], "request_memory=512", "accounting_group=physics", mib=200)
    idle = Worker(condor, [0], "request_cpus=3", "request_memory=128", mib=50, user="bob")
    for worker in (busy, idle):
        roles.wait_until_measured(worker.id, worker.wait_for_run(1))

    assert roles.by_user("nodetide_user_cpus_allocated") == {"alice": 1, "bob": 3}
    # Python itself takes about 4 MiB.
    expected = {"alice": 204 * MIB, "bob": 54 * MIB}
    assert roles.by_user("nodetide_user_memory_bytes") == pytest.approx(expected, abs=4 * MIB)
    running = json.loads(roles.job(busy.cluster, "--json"))["job"]
    assert (running["id"], running["state"], running["user"]) == (busy.id, "running", "alice")
    assert (running["account"], running["mem_alloc"]) == ("physics", 512 * MIB)
    assert running["cpu_s"] == pytest.approx(sum(busy.used[0]), abs=0.3)

    for worker in (busy, idle):
        worker.finish()
    roles.wait_for_records({busy.id, idle.id}, 2)

    text = roles.job(busy.cluster)
    assert f"Job {busy.id}" in text and "Completed in" in text and "user alice" in text
    report = roles.report()
    for user, worker in (("alice", busy), ("bob", idle)):
        assert report[user]["jobs"] == 1
        assert report[user]["core_hours"] * 3600 == pytest.approx(core_seconds(condor, worker.id), abs=3)
        assert report[user]["cpu_hours_used"] * 3600 == pytest.approx(sum(worker.used[0]), abs=0.3)
    assert report["alice"]["mem_efficiency"] == pytest.approx(
        204 / 512, abs=0.02
    )  # HTCondor's peak counts libraries too


@pytest.mark.full
def test_an_evicted_and_then_held_job_keeps_each_runs_cpu_time(nodetide, env, condor):
    roles = start_roles(nodetide, env, condor)
    worker = Worker(condor, [3.5, 1.5])
    roles.wait_until_measured(worker.id, worker.wait_for_run(1))
    worker.evict()
    roles.wait_until_measured(worker.id, worker.wait_for_run(2), 2)
    condor.run("condor_hold", worker.id, user="alice")
    roles.wait_for_records({worker.id}, 2)
    wait_until(lambda: "on hold" in " ".join(roles.job(worker.cluster).split()), what="a snapshot with the hold")

    detail = json.loads(roles.job(worker.cluster, "--json"))
    truth = [sum(times) for times in worker.used]
    # Without cgroups, HTCondor's own records of these runs may say 0.
    assert [run["usage"]["cpu_s"] for run in detail["runs"]] == pytest.approx(truth, abs=0.3)
    assert "It is on hold because someone ran condor_hold." in detail["review"]["outcome"]
    assert len(detail["review"]["earlier_runs"]) == 2
    assert roles.report()["alice"]["cpu_hours_used"] * 3600 == pytest.approx(sum(truth), abs=0.5)


@pytest.mark.full
@pytest.mark.condor
@pytest.mark.parametrize("code", [34, 21], ids=["by its cgroup", "by the machine's policy"])
def test_a_job_that_is_held_for_its_memory_gets_the_verdict_and_the_finding(nodetide, env, code):
    policy = "use POLICY : HOLD_IF_MEMORY_EXCEEDED\nSTARTER_UPDATE_INTERVAL = 2\nPID_SNAPSHOT_INTERVAL = 1"
    options = {"cgroups": True} if code == 34 else {"conf": policy}
    with open_directory("condor") as directory, CondorLab(directory, **options) as lab:
        roles = start_roles(nodetide, env, lab)
        nodetide.start("detect", env=env | {"NODETIDE_DETECT_INTERVAL": 1})
        worker = Worker(lab, [0], "request_memory=128", mib=300)
        lab.wait_for_state(worker.id, HELD)
        assert lab.attribute(worker.id, "HoldReasonCode") == str(code)

        def findings():
            return [each for each in get(roles.url, "findings")["items"] if each["rule"] == "job_oom_killed"]

        (finding,) = wait_until(findings, 120, "the finding")
        assert (finding["job"], finding["user"], finding["nodes"]) == (worker.id, "alice", ["node1"])
        roles.wait_for_records({worker.id}, 1)
        text = " ".join(roles.job(worker.cluster).split())
        assert "because it ran out of memory" in text and "It is on hold" in text
        assert "condor_submit -append request_memory=256MB" in text

        lab.cancel_all()
        wait_until(lambda: "on hold" not in roles.job(worker.cluster), what="the job to leave the queue")
        wait_until(lambda: query(roles.database, "SELECT 1 FROM runs WHERE cancelled_by IS NOT NULL"), what="its end")
        assert query(roles.database, "SELECT job, state FROM runs") == [(worker.id, "out_of_memory")]
