"""Grid Engine's harder cases, on the real thing."""

import time

import pytest

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_schemas.record import now_ms
from tests.schedulers.test_lrms import lrms_info
from tests.services.processes import wait_until

GIB = 1 << 30


@pytest.mark.full
def test_a_job_across_queues_is_counted_once_with_its_requests_for_each_slot(sge, site):
    poller = site.enter("gridengine", sge).poller()
    idle = poller.poll()
    assert (idle.jobs, [source.error for source in idle.sources.values()]) == ([], [None] * 3)
    assert [(node.cpus, node.cpus_alloc, node.gpus, node.gpus_alloc) for node in idle.nodes] == [(12, 0, 2, 0)]

    sge.run("qconf", "-mattr", "pe", "allocation_rule", "$fill_up", "smp")
    sge.run("qconf", "-mattr", "queue", "h_rt", "2:00:00", "short.q")
    try:
        wide = sge.qsub("sleep 600", "-pe", "smp", "10", "-l", "h_vmem=1G,h_rt=1:30:00")
        sge.wait_for_state(wide, "r")
        gpus = sge.qsub("sleep 600", "-pe", "smp", "2", "-l", "gpu=1", user="bob")
        sge.wait_for_state(gpus, "r")
        snapshot = poller.poll()
    finally:
        sge.run("qconf", "-mattr", "pe", "allocation_rule", "$pe_slots", "smp")
        sge.run("qconf", "-mattr", "queue", "h_rt", "INFINITY", "short.q")

    jobs, (node,) = {job.id: job for job in snapshot.jobs}, snapshot.nodes
    assert (jobs[wide].cpus, jobs[wide].mem, sorted(jobs[wide].queues)) == (10, 10 * GIB, ["all.q", "short.q"])
    assert (jobs[gpus].gpus, node.gpus, node.gpus_alloc, node.cpus_alloc, node.state) == (2, 2, 2, 12, "allocated")
    assert {queue.name: queue.time_limit for queue in snapshot.queues} == {"all.q": None, "short.q": 7200}

    def finished():
        runs = {run.id: run for run in poller.backend.finished_runs(jobs[wide].submit, now_ms())}
        return runs if runs.keys() >= {wide, gpus} else None

    sge.cancel_all()
    runs = wait_until(finished, what="the finished records", ignore=(SchedulerError,))
    assert (runs[wide].cpus, runs[wide].time_limit, runs[wide].signal, runs[gpus].gpus) == (10, 5400, 9, 2)
    assert [(part.node, part.cpus) for part in runs[wide].allocations] == [("node1", 10)]
    assert runs[wide].state == runs[gpus].state == "cancelled"


def test_the_cell_is_detected_and_its_queues_have_their_users_and_preemption(sge, nodetide):
    changes = {"user_lists": "staff,guests", "xuser_lists": "guests", "subordinate_list": "all.q=4"}
    sge.run("qconf", "-au", "alice,bob", "staff")
    sge.run("qconf", "-au", "bob,carol", "guests")
    try:
        for attribute, value in changes.items():
            sge.run("qconf", "-rattr", "queue", attribute, value, "short.q")
        result = lrms_info(nodetide, "--user", "alice", "--user", "bob", prefix=sge.command_prefix())
        admitted = [user for user in ("alice", "bob", "carol") if "short.q" in sge.run("qselect", "-U", user).stdout]
    finally:
        for attribute in changes:
            sge.run("qconf", "-rattr", "queue", attribute, "NONE", "short.q")

    general, short = result["queues"]["all.q"], result["queues"]["short.q"]
    assert result["cluster"]["lrms_type"] == "SGE"
    assert (general["preemption"], short["preemption"], "acl_users" in general) == (1, 0, False)
    assert short["acl_users"] == admitted == ["alice"]
    assert [user["freecpus"] for user in short["users"].values()] == [{"4": 0}, {"0": 0}]


@pytest.mark.full
def test_a_job_shows_how_it_asked_what_it_waits_for_and_its_suspension(sge, site):
    poller = site.enter("gridengine", sge).poller()
    running = sge.qsub("sleep 600", "-pe", "smp", "2", "-l", "h_vmem=1G")
    waiting, later = sge.qsub("true", "-hold_jid", running), sge.qsub("true", "-a", "203701010000")
    sge.wait_for_state(running, "r")
    sge.run("qmod", "-sj", running)
    sge.wait_for_state(running, "s")
    first = poller.poll()
    time.sleep(2)
    second = poller.poll()

    jobs = {job.id: job for job in second.jobs}
    assert jobs[running].submit_options == {"pe": "smp", "h_vmem": "1G"}
    assert jobs[running].time_suspended == (second.ts - first.ts) / 1000
    assert jobs[waiting].depends_on == [running]
    assert time.gmtime(jobs[later].not_before / 1000 + 86_400).tm_year == 2037
