"""HTCondor's jobs on made-up nodes. The layouts and log lines are those of real 23.9 and 25.14 pools."""

import os
import threading

import pytest

from nodetide_agent.node.jobs import htcondor
from tests.node.machine import CGROUP, MIB, values
from tests.services.processes import wait_until

EXECUTE, LOG = "var/lib/condor/execute", "var/log/condor"
SLICE = f"{CGROUP}/system.slice/condor.service/htcondor/_var_lib_condor_execute_slot1_1@cn1.slice"


def start_job(machine, cpu_s, *, in_cgroup=False, starter=50):
    arguments = "condor_starter\0-f\0-local-name\0slot_type_1\0-a\0slot1_1\0submit1\0"
    machine.process(starter, "condor_starter", uid=0, start=starter * 100, cmdline=arguments.encode())
    machine.process(starter + 1, parent=starter, cpu=0 if in_cgroup else cpu_s, start=starter * 100 + 1)
    if in_cgroup:
        files = {"cpu.stat": f"usage_usec {cpu_s * 10**6}", "memory.stat": f"anon {MIB}"}
        machine.write(SLICE, files | {"job.scope/cgroup.procs": starter + 1})


def write_slot_ad(machine, job_id, starter=50):
    ad = f'GlobalJobId = "submit1#{job_id}#1798513778"\nJobId = "{job_id}"\nName = "slot1_1@cn1"'
    machine.write(f"{EXECUTE}/dir_{starter}/htcondor", {".update.ad": ad})


def append(machine, name, text):
    (machine.root / LOG).mkdir(parents=True, exist_ok=True)
    with open(machine.root / LOG / name, "a") as log:
        log.write(text)


def log_in_startd(machine, job_id):
    append(machine, "StartLog", f"12/29/26 07:48:39 slot1_1: Remote job ID is {job_id}\n")


def log_in_starter(machine, job_id, starter=50):
    line = f"12/29/26 07:48:40 (pid:{starter}) Starting a VANILLA universe job with ID: {job_id}\n"
    append(machine, "StarterLog.slot1_1", line)


def log_start(machine, job_id, starter=50):
    log_in_startd(machine, job_id)
    log_in_starter(machine, job_id, starter)


@pytest.mark.parametrize("reveal", [write_slot_ad, log_start])
@pytest.mark.parametrize("in_cgroup", [False, True])
def test_a_job_counts_for_its_owner_until_it_is_named_and_then_has_all_its_cpu_time(machine, in_cgroup, reveal):
    start_job(machine, 5, in_cgroup=in_cgroup)
    machine.take()
    start_job(machine, 15, in_cgroup=in_cgroup)
    sample = machine.take()
    assert sample.jobs == []
    assert [values(use, "uid unnamed_jobs procs cpus_used mem") for use in sample.strays] == [(1500, 1, 1, 1, MIB)]
    assert sample.sources["jobs"] == "ok" and "node.htcondor_log" in sample.sources["job_names"]

    reveal(machine, "2.0")
    start_job(machine, 20, in_cgroup=in_cgroup)
    sample = machine.take()
    assert [values(job, "id uid cpu_s cpus_used") for job in sample.jobs] == [("2.0", 1500, 20, 0.5)]
    assert (sample.strays, sample.sources["job_names"]) == ([], "ok")


def test_the_time_of_an_orphan_that_ended_before_the_job_was_named_is_kept(machine):
    start_job(machine, 1)
    machine.process(60, parent=51, cpu=30, start=6000)
    machine.take()
    machine.remove("proc/60")
    machine.take()
    write_slot_ad(machine, "2.0")
    assert machine.jobs()["2.0"].cpu_s == 31


def test_a_job_keeps_its_id_and_its_life_through_a_restart_when_the_logs_have_gone(machine):
    start_job(machine, 5)
    log_start(machine, "2.0")
    since = machine.jobs()["2.0"].since
    machine.remove(LOG)
    machine.restart_agent()
    assert values(machine.jobs()["2.0"], "since cpu_s") == (since, 5)


def test_a_job_keeps_its_id_while_it_restarts_from_a_checkpoint(machine):
    start_job(machine, 5)
    log_start(machine, "2.0")
    machine.take()
    machine.remove("proc/51")
    assert machine.jobs() == {}
    machine.process(70, parent=50, start=7000)
    assert list(machine.jobs()) == ["2.0"]


def test_a_reused_slot_is_a_new_job_with_its_own_cpu_time(machine):
    start_job(machine, 50, in_cgroup=True)
    log_start(machine, "12.0")
    assert [values(job, "id cpu_s since") for job in machine.take().jobs] == [("12.0", 50, 50_000)]
    machine.remove("proc/50")
    start_job(machine, 54, in_cgroup=True, starter=80)
    assert machine.jobs() == {}  # the logs still end with the first job
    log_start(machine, "12.1", starter=80)
    assert [values(job, "id cpu_s since") for job in machine.take().jobs] == [("12.1", 4, 80_000)]


def test_logs_are_followed_through_a_rotation_and_a_half_written_line(machine):
    start_job(machine, 5)
    append(machine, "StartLog", "12/29/26 07:48:39 slot1_1: Remote job ID is 2.1")
    log_in_starter(machine, "2.10")
    assert machine.jobs() == {}
    append(machine, "StartLog", "0\n")
    (machine.root / LOG / "StartLog").rename(machine.root / LOG / "StartLog.old")
    append(machine, "StartLog", "12/29/26 07:48:41 Now in new log file\n")
    assert list(machine.jobs()) == ["2.10"]


def test_a_transfer_plug_in_works_for_its_starters_job(machine):
    start_job(machine, 0)
    machine.process(51, "condor_starter", parent=50, uid=0)
    machine.process(52, "curl_plugin", parent=51, cpu=3)
    write_slot_ad(machine, "2.0")
    assert [values(job, "id uid cpu_s") for job in machine.take().jobs] == [("2.0", 1500, 3)]


def name_it_in_the_environment(machine):
    machine.write("home/ana", {".job.ad": "ClusterId = 9\nProcId = 0"})
    machine.write("proc/51", {"environ": "_CONDOR_JOB_AD=/home/ana/.job.ad\0"})


def write_the_ads_as_the_owner(machine):
    if os.geteuid() != 0:
        pytest.skip("giving a file to another user needs root")
    write_slot_ad(machine, "9.0")
    machine.write(f"{EXECUTE}/dir_50", {".job.ad": "ClusterId = 9\nProcId = 0"})
    for name in (".job.ad", "htcondor/.update.ad"):
        os.chown(machine.root / EXECUTE / "dir_50" / name, 1500, 1500)


def link_to_another_jobs_folder(machine):
    write_slot_ad(machine, "9.0", starter=90)
    (machine.root / EXECUTE / "dir_50").mkdir()
    (machine.root / EXECUTE / "dir_50/htcondor").symlink_to("../dir_90/htcondor")


def make_the_ad_a_pipe(machine):
    (machine.root / EXECUTE / "dir_50").mkdir(parents=True)
    os.mkfifo(machine.root / EXECUTE / "dir_50/.job.ad")


def add_a_line_to_the_starters_log(machine):
    log_in_startd(machine, "2.0")
    log_in_starter(machine, "9.0")


def add_a_line_to_both_logs(machine):
    log_start(machine, "2.0")
    log_start(machine, "9.0")


@pytest.mark.parametrize(
    "forge",
    [
        name_it_in_the_environment,
        write_the_ads_as_the_owner,
        link_to_another_jobs_folder,
        make_the_ad_a_pipe,
        add_a_line_to_the_starters_log,
        add_a_line_to_both_logs,
    ],
)
def test_an_owner_cannot_charge_another_job(machine, forge):
    start_job(machine, 5)
    forge(machine)
    sample = machine.take()
    assert sample.jobs == [] and [values(use, "uid unnamed_jobs") for use in sample.strays] == [(1500, 1)]


def test_while_the_scratch_folder_hangs_jobs_are_measured_and_named_from_the_logs(machine, monkeypatch):
    returns, calls = threading.Event(), []

    def hang(*_):
        calls.append(returns.wait(600))

    monkeypatch.setattr(htcondor, "id_in_scratch", hang)
    start_job(machine, 5, in_cgroup=True)
    try:
        assert [machine.take().strays[0].unnamed_jobs for _ in range(3)] == [1, 1, 1]
        log_start(machine, "2.0")
        assert wait_until(lambda: machine.jobs().get("2.0")).cpu_s == 5
        assert not calls
    finally:
        returns.set()


def test_the_probes_that_a_starter_runs_as_htcondor_starts_are_no_job(machine):
    machine.process(50, "condor_starter", uid=0, cmdline=b"/usr/sbin/condor_starter\0-classad\0")
    machine.process(51, "box_plugin.py", parent=50, uid=105)
    sample = machine.take()
    assert (sample.jobs, sample.strays, set(sample.sources.values())) == ([], [], {"ok"})
