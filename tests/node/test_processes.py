"""Jobs without cgroups, sessions and strays."""

import json
import os
import subprocess
import sys

import pytest

from nodetide_agent.poller.schedulers.fork.backend import ForkBackend
from nodetide_schemas.settings import Settings
from tests.node.machine import MIB, SCOPE, Machine, values
from tests.services.processes import run_checked, wait_until
from tests.services.roots import CHECKOUT


def test_a_name_with_spaces_and_brackets_shifts_nothing(machine):
    stat = "812 (my sim) x) R 1 812 812 0 -1 4194304 10 0 0 0 1500 250 0 0 20 0 1 0 900 104857600 2560"
    machine.write("proc/812", {"stat": stat})
    assert values(machine.jobs()["cn1:812"], "name cpu_s mem") == ("my sim) x", 17.5, 10 * MIB)


def test_a_name_that_is_not_utf8_is_still_text(machine):
    machine.process(5, b"caf\xe9\n")
    assert machine.jobs()["cn1:5"].name == "caf\ufffd\n"
    assert machine.jobs()["cn1:5"].kind == "session"


@pytest.mark.parametrize("error", [FileNotFoundError, ProcessLookupError])
def test_a_process_may_exit_between_being_listed_and_read(machine, monkeypatch, error):
    machine.process(41, session=41, cpu=1)
    machine.process(42, session=41, cpu=2)
    real_open = os.open

    def open_all_but_42(path, *arguments):
        if "/proc/42/" in str(path):
            raise error
        return real_open(path, *arguments)

    monkeypatch.setattr(os, "open", open_all_but_42)
    assert values(machine.jobs()["cn1:41"], "procs cpu_s") == (1, 1)


def test_sessions_include_roots_but_no_kernel_thread(machine):
    machine.write("proc", {"stat": "cpu 0 0 0 0 0 0 0 0\nbtime 1700000000"})
    machine.write("proc/2", {"stat": "2 (kthreadd) S 0 0 0 0 -1 2129984 0 0 0 0 5 5 0 0 20 0 1 0 1 0 0"})
    machine.process(10, "bash", uid=0)
    machine.process(11, "make", uid=0, parent=10, session=10, cpu=4, start=950)
    sample = machine.take()
    expected = ("cn1:10", 0, "make", 2, 2 * MIB, 1_700_000_009_000)
    assert [values(job, "id uid name procs mem since") for job in sample.jobs] == [expected]
    assert sample.strays is None


@pytest.mark.parametrize(("reaped", "cpu_s"), [(25, 25), (0, 20)])
def test_an_exited_childs_time_is_kept_once_whether_or_not_it_was_waited_for(machine, reaped, cpu_s):
    machine.process(10)
    machine.process(11, parent=10, session=10, cpu=20)
    machine.take()
    machine.remove("proc/11")
    machine.process(10, reaped=reaped)
    assert values(machine.jobs()["cn1:10"], "cpu_s cpus_used") == (cpu_s, (cpu_s - 20) / 10)
    machine.restart_agent()
    assert machine.jobs()["cn1:10"].cpu_s == cpu_s


def test_a_terminal_is_not_charged_for_a_session_that_it_reaps(machine):
    machine.process(10, "tmux")
    machine.process(11, "bash", parent=10, reaped=100)
    machine.process(12, parent=11, session=11, cpu=3000)
    machine.take()
    machine.remove("proc/11")
    machine.remove("proc/12")
    machine.process(10, "tmux", reaped=3100)
    assert [values(job, "id cpu_s cpus_used") for job in machine.take().jobs] == [("cn1:10", 0, 0)]


def test_a_session_keeps_its_life_without_its_leader_and_a_reused_number_does_not(machine):
    machine.process(10, cpu=5)
    machine.process(11, parent=10, session=10, start=2000)
    since = machine.jobs()["cn1:10"].since
    machine.remove("proc/10")
    machine.restart_agent()
    assert values(machine.jobs()["cn1:10"], "since cpu_s") == (since, 5)
    machine.remove("proc/11")
    machine.process(10, cpu=1, start=5000)
    assert values(machine.jobs()["cn1:10"], "since cpu_s cpus_used") == (50_000, 1, None)


def test_a_process_has_its_huge_pages_and_its_swap(machine):
    machine.process(10)
    machine.write("proc/10", {"status": "Uid:\t1500\nRssAnon:\t 1024 kB\nVmSwap:\t 3072 kB\nHugetlbPages:\t 4096 kB"})
    assert values(machine.jobs()["cn1:10"], "mem mem_swap") == (5 * MIB, 3 * MIB)


def use_by_id(machine):
    return {job.id: (job.uid, job.cpu_s) for job in machine.take().jobs}


def test_a_process_under_sudo_is_charged_to_its_own_user_to_the_end(machine):
    machine.process(10, "bash", cpu=1)
    machine.process(11, "sudo", parent=10, session=10, uid=0)
    machine.process(12, parent=11, session=10, uid=1501, cpu=50)
    assert use_by_id(machine) == {"cn1:10": (1500, 1), "cn1:10.0": (0, 0), "cn1:10.1501": (1501, 50)}
    assert machine.sampler._jobs.job_of(12) == "cn1:10.1501"
    machine.remove("proc/11")
    machine.remove("proc/12")
    machine.process(10, "bash", cpu=1, reaped=58)
    assert use_by_id(machine) == {"cn1:10": (1500, 1)}
    machine.restart_agent()
    machine.process(10, "bash", cpu=3, reaped=58)
    assert use_by_id(machine) == {"cn1:10": (1500, 3)}


def test_a_loop_of_another_users_commands_is_charged_to_that_user(machine):
    machine.process(10, "bash", uid=0)
    machine.process(11, parent=10, session=10, uid=1501, cpu=2)
    machine.take()
    machine.remove("proc/11")
    machine.process(10, "bash", uid=0, reaped=9)
    machine.process(14, parent=10, session=10, uid=1501, cpu=3, start=1800)
    assert use_by_id(machine) == {"cn1:10": (0, 0), "cn1:10.1501": (1501, 12)}


def test_each_users_part_keeps_its_id_when_the_sessions_owner_has_gone(machine):
    machine.process(10, "bash")
    machine.process(12, parent=10, session=10, uid=1501, cpu=5, start=1000)
    machine.process(13, parent=10, session=10, cpu=1, start=2000)
    machine.take()
    machine.remove("proc/10")
    assert use_by_id(machine) == {"cn1:10": (1500, 1), "cn1:10.1501": (1501, 5)}
    machine.remove("proc/13")
    for _ in range(3):
        assert use_by_id(machine) == {"cn1:10.1501": (1501, 5)}
        machine.restart_agent()


def test_a_leader_that_becomes_another_user_starts_a_new_life_without_its_earlier_time(machine):
    machine.process(10, uid=0, cpu=40)
    since = machine.jobs()["cn1:10"].since
    machine.process(10, uid=1501, cpu=45)
    job = machine.jobs()["cn1:10"]
    assert values(job, "uid cpu_s") == (1501, 5) and job.since != since


@pytest.mark.parametrize(
    ("uid", "shell", "service", "is_stray"),
    [
        (64030, "/usr/sbin/nologin", None, False),  # Debian's slurm
        (1001, "/sbin/nologin", "slurmctld", False),  # a daemon's account that the site made
        (62001, None, "exporter", False),  # systemd's DynamicUser
        (1001, "/sbin/nologin", "ssh", True),  # a pool account for grid jobs
        (61001, "/bin/bash", None, True),
        (64030, None, "ssh", True),  # a person from a directory server
        (1001, "/bin/bash", "notebook", True),
    ],
)
def test_a_daemons_account_is_no_stray_and_a_person_with_any_id_is(machine, uid, shell, service, is_stray):
    machine.write("etc", {"passwd": f"someone:x:{uid}:{uid}::/:{shell}" if shell else ""})
    machine.process(5, "slurmd", uid=0)
    machine.process(6, "sshd", uid=0, cgroup="0::/system.slice/ssh.service")
    machine.process(10, uid=uid, cgroup=f"0::/system.slice/{service}.service" if service else "0::/")
    assert [stray.uid for stray in machine.take().strays] == ([uid] if is_stray else [])


def test_an_idle_compute_node_has_no_jobs_and_counts_strays_once_a_minute(machine):
    machine.process(5, "slurmd", uid=0)
    machine.process(6, "sssd", uid=998)
    machine.process(10, uid=1500, cpu=100)
    sample = machine.take()
    assert sample.jobs == []
    assert [values(stray, "uid procs mem cpus_used") for stray in sample.strays] == [(1500, 1, MIB, None)]
    machine.process(10, uid=1500, cpu=130)
    machine.process(11, uid=1500, cpu=60, start=7000)
    assert machine.take(after=30).strays[0].procs == 1
    assert values(machine.take(after=30).strays[0], "procs cpus_used") == (2, 1.5)
    machine.remove("proc/5")
    assert machine.take(after=60).jobs == []  # the daemon is being restarted


def test_a_process_that_outlives_its_job_brings_no_spike(machine):
    machine.write(f"{SCOPE}/job_1", {"cgroup.procs": 10, "cpu.stat": "usage_usec 1", "memory.stat": "anon 1"})
    machine.process(10, cpu=90_000, start=100)
    machine.process(20, uid=0, start=5000)
    assert machine.take().strays == []
    machine.remove(f"{SCOPE}/job_1")
    assert values(machine.take(after=60).strays[0], "procs cpus_used") == (1, 0)


def test_a_user_cannot_turn_a_laptop_into_a_compute_node(machine):
    machine.process(5, "slurmd", uid=1500)
    assert list(machine.jobs()) == ["cn1:5"]


@pytest.mark.parametrize(("kind", "daemon", "ids"), [("sessions", "slurmd", ["cn1:5"]), ("scheduler", "bash", [])])
def test_a_setting_forces_the_kind_of_job(machine, kind, daemon, ids):
    machine.settings["jobs"] = kind
    machine.process(5, daemon, uid=0)
    assert list(machine.jobs()) == ids


@pytest.mark.parametrize(
    ("daemon", "title", "files", "job_id"),
    [
        ("slurmstepd", "slurmstepd: [31.batch]", {}, "31"),
        ("pbs_mom", "", {"environ": "PBS_JOBID=12[3].srv\0"}, "12[3]"),
        ("pbs_mom", "", {"cmdline": "/bin/sh\0/var/spool/pbs/mom_priv/jobs/12.srv.SC\0"}, "12"),
        ("sbatchd", "", {"environ": "LSB_JOBID=12\0LSB_JOBINDEX=0\0"}, "12"),
        ("sbatchd", "", {"cmdline": "res\0-d\0/lsf/conf\0/home/a/.lsbatch/1700000000.12.3\0"}, "12[3]"),
        ("condor_starter", "", {}, "12.0"),
    ],
)
def test_a_daemons_children_are_its_jobs(machine, daemon, title, files, job_id):
    machine.write("var/lib/condor/execute/dir_5", {".job.ad": "ClusterId = 12\nProcId = 0"})
    machine.process(5, daemon, uid=0, cpu=999, cmdline=title)
    machine.process(10, parent=5, cpu=1, **files)
    machine.process(11, parent=10, cpu=2)
    assert [values(job, "id uid procs cpu_s") for job in machine.take().jobs] == [(job_id, 1500, 2, 3)]
    machine.process(11, parent=1, cpu=12)  # it has left the tree
    assert values(machine.jobs()[job_id], "procs cpus_used") == (2, 1)
    machine.remove("proc/10")
    sample = machine.take(after=60)
    assert (sample.jobs, sample.strays[0].procs) == ([], 1)


def test_a_requeued_job_without_a_cgroup_is_a_new_life(machine):
    machine.process(5, "pbs_mom", uid=0)
    machine.process(10, parent=5, cpu=50, environ="PBS_JOBID=12.srv\0")
    machine.take()
    machine.remove("proc/10")
    machine.process(20, parent=5, cpu=1, start=4000, environ="PBS_JOBID=12.srv\0")
    assert values(machine.jobs()["12"], "since cpu_s cpus_used") == (40_000, 1, None)


def test_a_grid_engine_spool_that_cannot_be_found_names_the_setting(machine):
    machine.process(5, "sge_execd", uid=0)
    sample = machine.take()
    assert sample.jobs is None and "node.gridengine_spool" in sample.sources["jobs"]


def test_while_grid_engines_file_server_hangs_its_jobs_are_still_measured(machine, monkeypatch):
    monkeypatch.setattr("nodetide_agent.node.background._HUNG_AFTER_S", 0)
    folder, config = "var/spool/sge/cn1/active_jobs/12.1", "add_grp_id=20001\nja_task_id=0\n"
    machine.write(folder, {"config": config})
    machine.process(10, groups="20001", cpu=1)
    wait_until(lambda: "12" in {job.id for job in machine.take().jobs or ()})
    with machine.hanging(f"{folder}/config", then=config):
        for seconds in (6, 11, 16):
            machine.process(10, groups="20001", cpu=seconds)
            sample = machine.take()
            assert [values(job, "id cpu_s") for job in sample.jobs] == [("12", seconds)]
        assert "Grid Engine's spool: no answer" in sample.sources["jobs"]
    wait_until(lambda: machine.take().sources["jobs"] == "ok")


def test_a_command_line_that_hangs_costs_only_its_own_job(machine):
    for daemon, job_id in ((5, 31), (6, 32)):
        machine.process(daemon, "slurmstepd", uid=0, cmdline=f"slurmstepd: [{job_id}.batch]")
        machine.process(daemon + 10, parent=daemon)
    with machine.hanging("proc/6/cmdline", then="slurmstepd: [32.batch]"):
        wait_until(lambda: [job.id for job in machine.take().jobs or ()] == ["31"])
        assert "no answer" in machine.take().sources["jobs"]
    wait_until(lambda: set(machine.jobs()) == {"31", "32"})


BURN_IN_CHILDREN = r"""
import os, sys, time
open("/proc/self/comm", "wb").write(b"bad\xff) x")
for _ in sys.stdin:
    if not os.fork():
        while time.process_time() < 0.2: pass
        os._exit(0)
    os.wait()
    print(sum(os.times()[:4]), flush=True)
"""


def test_a_real_session_keeps_the_time_of_children_that_no_sample_saw():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    with (
        Machine("/", jobs="sessions") as machine,
        subprocess.Popen([sys.executable, "-c", BURN_IN_CHILDREN], **options) as session,
    ):
        for _ in range(3):
            session.stdin.write(b"\n")
            own_account = float(session.stdout.readline())
            job = machine.jobs()[f"cn1:{session.pid}"]
    assert job.cpu_s == pytest.approx(own_account, abs=0.03)
    assert values(job, "uid name procs") == (os.getuid(), "bad\ufffd) x", 1)


BURN_AS_ANOTHER_USER = r"""
import os, time
if not os.fork():
    os.setuid(61002)
    while time.process_time() < 0.3: pass
    print(os.getpid(), sum(os.times()[:2]), flush=True)
    input()
    os._exit(0)
os.wait()
print(sum(os.times()[:2]), flush=True)
input()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")
def test_a_real_process_of_another_user_is_that_users_in_the_agent_and_for_fork(nodetide):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    with (
        Machine("/", jobs="sessions") as machine,
        subprocess.Popen([sys.executable, "-c", BURN_AS_ANOTHER_USER], **options) as session,
    ):
        pid, others_account = session.stdout.readline().decode().split()
        part = machine.jobs()[f"cn1:{session.pid}.61002"]
        described = nodetide.run("lrms-info", "--lrms", "fork", "--job", pid, check=True)
        listed = {job.id.partition(":")[2]: job for job in ForkBackend(Settings(), None).sources().jobs()}
        session.stdin.write(b"\n")
        own_account = float(session.stdout.readline())
        own = machine.jobs()[f"cn1:{session.pid}"]
        session.stdin.write(b"\n")
    assert part.uid == 61002 and part.cpu_s == pytest.approx(float(others_account), abs=0.03)
    assert own.uid == 0 and own.cpu_s == pytest.approx(own_account, abs=0.03)
    assert values(listed[f"{session.pid}.61002"], "uid cpu_s") == (61002, part.cpu_s)
    assert json.loads(described.stdout)["jobs"][pid]["mem"] == pytest.approx(part.mem / 1024, rel=0.02)


HIDE_PROCESSES = """
import os
from tests.node.machine import Machine
os.setgroups([]), os.setgid(65534), os.setuid(65534)
print(Machine("/", jobs="sessions").take().sources["jobs"])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting /proc needs root")
def test_sessions_that_hidepid_hides_are_not_passed_off_as_read():
    script = 'mount -t proc -o hidepid=2 proc /proc && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", HIDE_PROCESSES]
    assert "hidepid" in run_checked(command, cwd=CHECKOUT).stdout


def test_the_command_shows_rates_on_a_live_machine(nodetide):
    sample = json.loads(nodetide.run("sample", env={"NODETIDE_NODE_JOBS": "sessions"}, check=True).stdout)
    assert 0 <= sample["cpu_busy"] <= 1
    own = next(job for job in sample["jobs"] if job["id"] == f"{sample['node']}:{os.getsid(0)}")
    assert own["cpus_used"] >= 0 and own["mem"] > 10 * MIB


def test_the_command_names_a_root_that_is_missing(nodetide):
    result = nodetide.run("sample", "--root", "nowhere")
    assert result.returncode == 1 and "nowhere is not a folder" in result.stderr
