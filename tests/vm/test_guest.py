"""The shipped units under real systemd on cgroup v2, beside Slurm, HTCondor and a kubelet."""

import json
import os

import pytest
from pytest import approx

from tests.deploy.manual import ROOT
from tests.services.processes import open_directory
from tests.services.vm import Guest
from tests.vm.schedulers import Htcondor, KnownJob, Slurm
from tests.vm.site import ROLES, Site, installed

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

MIB = 2**20
POD = {
    "kind": "Pod",
    "apiVersion": "v1",
    "metadata": {"name": "train", "namespace": "physics"},
    "spec": {
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {
                "name": "main",
                "image": "localhost/lab:1",
                "imagePullPolicy": "Never",
                "securityContext": {"runAsUser": 61003},
                "command": [
                    "busybox",
                    "sh",
                    "-c",
                    "busybox dd if=/dev/zero of=/dev/shm/x bs=1M count=40; busybox sleep 1d",
                ],
                "resources": {"limits": {"cpu": "500m", "memory": "200Mi"}},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def guest():
    if directory := os.environ.get("TEST_GUEST"):
        yield Guest(directory)
        return
    with open_directory("vm") as directory, installed(directory) as site:
        yield site.guest


@pytest.fixture
def site(guest):
    site = Site(guest)
    try:
        site.wait_for_roles()
        yield site
    finally:
        print(site.journal())


def properties(site, role):
    return dict(line.split("=", 1) for line in site.run(f"systemctl show --all nodetide-{role}").splitlines())


def test_each_role_runs_from_its_unchanged_unit_as_its_own_user_in_its_sandbox(site):
    assert site.run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
    for role in ROLES:
        unit = properties(site, role)
        assert (unit["SubState"], unit["DropInPaths"]) == ("running", "")
        shipped = (ROOT / f"deploy/systemd/nodetide-{role}.service").read_text()
        assert site.run(f"cat {unit['FragmentPath']}") == shipped
        user, *lines = site.run(f"cd /proc/{unit['MainPID']}; stat -c %U .; cat status").splitlines()
        status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        assert user == f"nodetide-{role}"
        assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    caps = site.run("cd /sys/fs/cgroup/system.slice/nodetide-agent.service; cat cpu.max memory.max")
    assert caps.split() == ["20000", "100000", str(256 * MIB)]


def test_from_inside_its_sandbox_the_server_tells_local_users_apart(site):
    def ask(user, path):
        return site.run(f"busybox wget -qO- http://127.0.0.1:8433/{path} 2>&1 || true", user=user)

    viewers = [json.loads(ask(user, "api/v1/cluster")).get("viewer") for user in ("alice", "bob", "root")]
    assert viewers == ["alice", "bob", None]
    assert "403 Forbidden" in ask("alice", "metrics")
    assert "nodetide_serve_ready" in ask("root", "metrics")


def test_slurm_without_accounting_has_no_failing_source(site):
    site.poll("slurm")

    def all_read():
        sources = site.get("cluster")["scheduler"]["sources"]
        return not any("error" in source for source in sources.values()) and sources

    sources = site.wait_until(all_read, "every source to be read")
    assert sources.keys() >= {"jobs", "nodes", "queues"}
    assert "shares" not in sources


def check_while_it_computes(site, job):
    def metrics_at_its_pace():
        metrics = site.metrics(user=job.user)
        is_whole = metrics["nodetide_user_cpus_allocated"] and metrics["nodetide_user_memory_bytes"] > job.mib * MIB
        return is_whole and metrics["nodetide_user_cpus_used"] == approx(job.cpus, rel=0.2) and metrics

    metrics = site.wait_until(metrics_at_its_pace, f"{job.user} to use {job.cpus} CPUs")
    assert metrics["nodetide_user_jobs_running"] == metrics["nodetide_user_cpus_allocated"] == 1
    assert metrics["nodetide_user_memory_allocated_bytes"] == job.mib_asked * MIB
    assert metrics["nodetide_user_memory_bytes"] == approx(job.kernel_count()[1], rel=0.03)


def check_while_it_rests(site, job):
    def has_caught_up():
        return site.get(f"jobs/{job.id}")["job"]["cpu_s"] == approx(job.kernel_count()[0], abs=0.3)

    site.wait_until(has_caught_up, "the job's CPU time to be its cgroup's")
    shown = json.loads(site.run(f"nodetide job {job.id} --json", user=job.user))["job"]
    cpu_s, mem = job.kernel_count()
    assert (shown["id"], shown["user"], shown["state"], shown["nodes_reporting"]) == (job.id, job.user, "running", 1)
    assert (shown["cpu_s"], shown["mem_used"]) == (approx(cpu_s, abs=1), approx(mem, rel=0.03))


def report(site):
    script = "set -a; . /etc/nodetide/sink.env; nodetide report --by user,job --whole-jobs --json"
    return {row["job"]: row for row in json.loads(site.run(script))}


@pytest.mark.parametrize("scheduler", [Slurm(), Htcondor()], ids=lambda scheduler: scheduler.name)
def test_jobs_of_known_use_show_under_their_users_from_agent_to_metrics_job_and_report(site, scheduler):
    site.poll(scheduler.name)
    jobs = [
        KnownJob(site, scheduler, "alice", cpus=0.2, mib=50, mib_asked=256),
        KnownJob(site, scheduler, "bob", cpus=0.1, mib=120, mib_asked=384),
    ]
    try:
        for job in jobs:
            check_while_it_computes(site, job)
        sample = site.sample()
        assert {(it["id"], it["user"], it["mem_limit"]) for it in sample["jobs"]} == {
            (job.id, job.user, job.mib_asked * MIB) for job in jobs
        }
        assert set(sample["sources"].values()) == {"ok"}
        for job in jobs:
            job.tell("rest")
        for job in jobs:
            check_while_it_rests(site, job)
        cpu_s = {job.id: job.kernel_count()[0] for job in jobs}
    finally:
        for job in jobs:
            job.tell("rest")
            job.tell("end")

    for job in jobs:
        site.wait_until(lambda id=job.id: site.get(f"jobs/{id}/runs")[0]["job"]["end"], "its end to be stored")
    rows = report(site)
    for job in jobs:
        assert (rows[job.id]["user"], rows[job.id]["jobs"]) == (job.user, 1)
        # HTCondor's accounting rounds user and system time to whole seconds, and Python takes a moment to exit.
        assert rows[job.id]["cpu_hours_used"] * 3600 == approx(cpu_s[job.id], abs=2.5)
        assert rows[job.id]["core_hours"] * 3600 == approx(scheduler.seconds_run(site, job.id), abs=2.5)


def test_a_job_that_htcondor_holds_for_its_memory_has_that_verdict_and_a_finding(site):
    site.poll("htcondor")
    condor = Htcondor()
    job = KnownJob(site, condor, "bob", cpus=0, mib=300, mib_asked=128)
    try:
        assert site.wait_until(lambda: condor.ad(site, job.id)["HoldReasonCode"], "the hold") == 34

        def findings():
            return site.get(f"findings?rule=job_oom_killed&job={job.id}")["items"]

        (finding,) = site.wait_until(findings, "a finding")
        assert finding["user"] == "bob"
        site.wait_until(lambda: site.get(f"jobs/{job.id}")["job"]["state"] != "running", "the hold to be polled")
        review = site.get(f"jobs/{job.id}")["review"]
        assert "memory" in review["outcome"]
        assert review["failed"]
    finally:
        site.run(f"condor_rm {job.id}")


def test_a_persons_process_outside_a_job_is_a_stray_and_no_daemons_is(site):
    assert {"slurm", "munge", "condor"} <= set(site.run("ps -eo user:20=").split())
    assert int(site.run("id -u slurm")) > 1000
    site.run("systemd-run --unit=stray --uid=carol sleep 1d")
    try:

        def strays():
            return {stray["user"]: stray["procs"] for stray in site.sample()["strays"]}

        site.wait_until(lambda: "carol" in strays(), "a stray")
        # Strays are counted once a minute, so an earlier test's commands may still be listed.
        assert {user: procs for user, procs in strays().items() if user not in ("alice", "bob")} == {"carol": 1}
    finally:
        site.run("systemctl stop stray")


def test_a_pod_is_named_and_measured_although_its_logs_are_private(site):
    site.run("cat >/etc/kubernetes/pods/train.json", input=json.dumps(POD).encode())
    # The emulated processor cannot carry a kubelet on top of all the rest.
    others = "condor slurmctld slurmd nodetide-poll nodetide-detect nodetide-sink"
    site.run(f"systemctl freeze {others}")
    try:
        site.run("systemctl start kubelet", timeout=900)  # emulated, containerd alone takes minutes to start

        def sample_with_the_pod():
            sample = site.sample()
            return any("name" in job and job["mem_shared"] >= 40 * MIB for job in sample["jobs"]) and sample

        sample = site.wait_until(sample_with_the_pod, "the pod to be named and to have filled its file")
        (pod,) = sample["jobs"]
        assert site.run("ls /var/log/pods") == f"physics_train-node1_{pod['id']}\n"
        assert site.guest.run("runuser -u nodetide-agent ls /var/log/pods", check=False).returncode != 0
        assert (pod["name"], pod["cpus"], pod["mem_limit"]) == ("physics/train-node1", 0.5, 200 * MIB)
        assert (pod["user"], pod["mem_shared"]) == ("carol", approx(40 * MIB, rel=0.02))
        assert sample["sources"]["job_names"] == "ok"
    finally:
        # A container's first process ignores SIGTERM.
        site.run(
            "systemctl stop kubelet; systemctl kill -s KILL kubepods.slice; systemctl stop containerd", check=False
        )
        site.run(f"systemctl thaw {others}")


def test_no_role_has_crashed_or_been_stopped_by_its_sandbox(site):
    assert [properties(site, role)["NRestarts"] for role in ROLES] == ["0"] * 5
    journal = site.journal()
    assert "sampling node1" in journal
    for sign in ("Traceback", "Read-only file system", "Permission denied", "Operation not permitted"):
        assert sign not in journal


@pytest.fixture
def two_cpus(site):
    switch = "echo {} >/sys/devices/system/cpu/cpu1/online; systemctl restart slurmd"
    site.run(switch.format(1))
    yield
    site.run(f"scancel -u alice; {switch.format(0)}")


def test_pinned_threads_and_a_long_serial_step_are_diagnosed(site, two_cpus):
    site.poll("slurm")

    def diagnosed(options, script):
        job = site.run(f"sbatch --parsable --mem=200M {options} --wrap '{script}'", user="alice").strip()
        site.wait_until(lambda: site.get(f"jobs/{job}")["review"]["diagnosis"], "a diagnosis")
        review = site.get(f"jobs/{job}")["review"]
        site.run(f"scancel {job}")
        return review

    spin = "python3 /srv/slow_job.py spin"
    (pinned,) = diagnosed("-c8", f"{spin} 4 pinned")["diagnosis"]
    assert (pinned["cause"], pinned["evidence"]["busy_threads"], pinned["evidence"]["busy_cpus"]) == ("pinned", 4, 1)
    review = diagnosed("-n8", f"srun -n2 {spin} 1 60; srun -n1 {spin} 1")
    (serial,) = review["diagnosis"]
    assert serial["cause"] == "serial" and serial["summary"].startswith("In step 1, `python3` keeps only one")
    assert [step["name"] for step in review["steps"]] == ["batch", "0", "1"]
