"""Jobs in cgroup trees that the tests write."""

import os

import pytest

from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from tests.node.machine import CGROUP, GIB, MIB, SCOPE, values
from tests.services.processes import wait_until

POD = "0a1b2c3d-1111-2222-3333-444455556666"
POD_SLICE = POD.replace("-", "_")


def cpu(seconds):
    return {"cpu.stat": f"usage_usec {seconds * 10**6}"}


def test_a_sluid_folder_is_named_by_its_step_daemon(machine):
    machine.write(f"{SCOPE}/s7H2K9QW3MX400", cpu(90) | {"step_batch/slurm/cgroup.procs": 300})
    machine.write(f"{SCOPE}/system", {"cgroup.procs": 200})
    machine.write("proc/300", {"cmdline": "slurmstepd: [5150.batch]"})
    assert [values(job, "id cpu_s") for job in machine.take().jobs] == [("5150", 90)]


def test_a_user_cannot_rename_a_sluid_job(machine):
    steps = {"step_0/user/task_0/cgroup.procs": 7, "step_extern/slurm/cgroup.procs": 300}
    machine.write(f"{SCOPE}/s7H2K9QW3MX400", steps)
    machine.process(7, cmdline="slurmstepd: [1.0]", environ="SLURM_JOB_ID=1\0")
    machine.write("proc/300", {"cmdline": "slurmstepd: [5150.extern stepmgr]"})
    assert list(machine.jobs()) == ["5150"]


def test_a_sluid_job_that_cannot_be_named_is_a_failure_and_not_an_idle_node(machine):
    machine.write(f"{SCOPE}/s7H2K9QW3MX400", {"step_0/user/task_0/cgroup.procs": 7})
    sample = machine.take()
    assert sample.jobs is None and "s7H2K9QW3MX400" in sample.sources["jobs"]
    machine.process(7, environ="A=b\0SLURM_JOB_ID=77\0")
    assert list(machine.jobs()) == ["77"]


def test_a_scope_with_a_node_name_needs_no_configuration(machine):
    machine.write(f"{CGROUP}/system.slice/cn-07_slurmstepd.scope/job_88", {"memory.current": MIB})
    assert values(machine.jobs()["88"], "mem mem_charged mem_cache") == (MIB, MIB, None)


def test_a_combined_mount_and_its_link_give_one_job(machine):
    machine.write(f"{CGROUP}/cpu,cpuacct/slurm_cn7.example.org/uid_1500/job_89", {"cpuacct.usage": 2_500_000_000})
    (machine.root / CGROUP / "cpuacct").symlink_to("cpu,cpuacct")
    assert [values(job, "id uid cpu_s") for job in machine.take().jobs] == [("89", 1500, 2.5)]


def test_a_job_missing_from_one_controller_lacks_only_its_values(machine):
    machine.write(f"{CGROUP}/memory/slurm/uid_1500/job_90", {"memory.usage_in_bytes": 4096})
    (machine.root / CGROUP / "cpuacct").mkdir()
    machine.take()
    assert values(machine.jobs()["90"], "mem cpu_s cpus_used") == (4096, None, None)


def test_a_job_that_is_only_tracked_is_summed_from_its_processes(machine):
    machine.write(f"{CGROUP}/freezer/slurm/uid_1500/job_90/step_0", {"cgroup.procs": "41\n42"})
    machine.process(41, cpu=3)  # 42 has exited since it was listed
    assert values(machine.jobs()["90"], "cpu_s mem") == (3, MIB)
    machine.process(41, cpu=8)
    sample = machine.take()
    assert values(sample.jobs[0], "cpu_s cpus_used") == (8, 0.5)
    assert sample.strays == []


def test_page_cache_is_not_a_jobs_memory(machine):
    stat = f"anon {GIB}\nfile {7 * GIB}\nanon_thp 5\nshmem {GIB}\nshmem_thp 9"
    machine.write(f"{SCOPE}/job_1", {"memory.max": 8 * GIB, "memory.current": 8 * GIB, "memory.stat": stat})
    assert values(machine.jobs()["1"], "mem mem_shared mem_cache mem_limit") == (2 * GIB, GIB, 6 * GIB, 8 * GIB)


def test_huge_pages_that_the_kernel_charges_to_the_job_count_once(machine):
    files = {"memory.stat": f"anon {GIB}\nshmem 0\nhugetlb {12 * GIB}", "hugetlb.2MB.current": 12 * GIB}
    machine.write(f"{SCOPE}/job_1", files | {"memory.max": 16 * GIB})
    assert values(machine.jobs()["1"], "mem mem_limit") == (13 * GIB, 16 * GIB)


@pytest.mark.parametrize(
    ("memory", "files", "hugetlb", "use"),
    [
        ("", {"memory.stat": f"anon {GIB}", "memory.max": 2 * GIB}, "", "current"),
        ("memory", {"memory.stat": f"total_rss {GIB}", "memory.limit_in_bytes": 2 * GIB}, "hugetlb", "usage_in_bytes"),
    ],
)
def test_huge_pages_outside_the_memory_limit_count_but_are_not_set_against_it(machine, memory, files, hugetlb, use):
    def with_pages(small, large):
        pages = {f"hugetlb.2MB.{use}": small, f"hugetlb.2MB.rsvd.{use}": small, f"hugetlb.1GB.{use}": large}
        machine.write(f"{CGROUP}/{hugetlb}/kubepods/pod{POD}", pages)
        return values(machine.jobs(after=30)[POD], "mem mem_limit")

    machine.write(f"{CGROUP}/{memory}/kubepods/pod{POD}", files)
    assert with_pages(0, 0) == (GIB, 2 * GIB)
    assert with_pages(4 * GIB, 8 * GIB) == (13 * GIB, None)


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        (SCOPE, {"memory.stat": f"anon {4 * GIB}\nswapcached 0", "memory.swap.current": 6 * GIB}),
        (SCOPE, {"memory.stat": f"anon {4 * GIB}\nswapcached {GIB}", "memory.swap.current": 7 * GIB}),
        (f"{CGROUP}/memory/slurm/uid_5", {"memory.stat": f"swap 0\ntotal_rss {4 * GIB}\ntotal_swap {6 * GIB}"}),
    ],
)
def test_swapped_memory_is_given_apart_and_only_on_a_node_with_swap(machine, folder, files):
    machine.write(f"{folder}/job_1", files)
    machine.write("proc", {"meminfo": "SwapTotal: 16777216 kB"})
    assert values(machine.jobs()["1"], "mem mem_swap") == (4 * GIB, 6 * GIB)
    machine.write("proc", {"meminfo": "SwapTotal: 0 kB"})
    assert values(machine.jobs()["1"], "mem mem_swap") == (4 * GIB, None)


def test_at_short_intervals_memory_follows_the_total_at_once_and_its_parts_within_ten_seconds(machine):
    def mem_after(seconds, anonymous, total):
        machine.write(f"{SCOPE}/job_1", {"memory.stat": f"anon {anonymous * MIB}", "memory.current": total * MIB})
        return machine.jobs(after=seconds)["1"].mem / MIB

    assert [mem_after(1, size, size) for size in (1000, 1000, 1020, 500)] == [1000, 1000, 1020, 500]
    assert [mem_after(1, 300, 500) for _ in range(10)][-1] == 300


def test_the_peak_of_a_spike_is_read_as_soon_as_a_sample_sees_memory_move(machine):
    def peak_after(anonymous, peak):
        machine.write(f"{SCOPE}/job_1", {"memory.stat": f"anon {anonymous * MIB}", "memory.peak": peak * MIB})
        return machine.jobs(after=1)["1"].mem_kernel_peak / MIB

    assert [peak_after(20, 20) for _ in range(4)] == [20] * 4
    assert [peak_after(1000, 1000), peak_after(20, 1520)] == [1000, 1520]


def test_a_memory_controller_that_is_switched_on_late_is_used(machine):
    machine.write(f"{SCOPE}/job_1", cpu(1))
    assert machine.jobs()["1"].mem is None
    machine.write(f"{SCOPE}/job_1", {"memory.current": 8 * GIB, "memory.stat": f"anon {GIB}\nfile {7 * GIB}"})
    assert values(machine.jobs()["1"], "mem mem_cache") == (GIB, 7 * GIB)


def test_an_oom_kill_that_a_job_counts_after_the_node_does_is_not_missed(machine):
    for node_kills, job_kills in ((0, 0), (1, 0), (1, 1)):
        machine.write("proc", {"vmstat": f"oom_kill {node_kills}"})
        machine.write(f"{SCOPE}/job_1", cpu(1) | {"memory.events": f"oom 1\noom_kill {job_kills}"})
        assert machine.jobs()["1"].oom_kills == job_kills


@pytest.mark.parametrize(("interval", "jobs", "samples"), [(10, 8, 1), (10, 9, 6), (10, 64, 6), (1, 8, 60)])
def test_how_soon_process_counts_and_limits_are_fresh(machine, interval, jobs, samples):
    def shown_after(count, pids, limit):
        for job in range(jobs):
            files = {"memory.stat": "anon 1", "memory.max": limit, "cgroup.procs": pids}
            machine.write(f"{SCOPE}/job_{job}", cpu(1) | files)
        for _ in range(count):
            sample = machine.take(after=interval)
        return {values(job, "procs mem_limit") for job in sample.jobs}

    machine.process(7)
    assert shown_after(4, "7", GIB) == {(1, GIB)}
    assert shown_after(samples, "7\n8", MIB) == {(2, MIB)}
    assert shown_after(samples, "7", GIB) == {(1, GIB)}


def test_max_means_no_limit(machine, caplog):
    machine.write(f"{SCOPE}/job_1", {"memory.max": "max", "cpu.max": "max 100000", "memory.current": 2048})
    sample = machine.take()
    assert values(sample.jobs[0], "mem mem_limit cpus") == (2048, None, None)
    assert sample.sources == {"jobs": "ok"} and not caplog.records


def test_an_unreadable_file_costs_its_own_value_and_is_logged_once(machine, caplog):
    machine.write(f"{SCOPE}/job_1", cpu(5) | {"memory.max": "lots", "memory.stat": "anon 7"})
    for _ in range(8):
        sample = machine.take()
        assert values(sample.jobs[0], "cpu_s mem mem_limit") == (5, 7, None)
        assert "memory.max" in sample.sources["jobs"]
    assert len(caplog.records) == 1
    machine.write(f"{SCOPE}/job_1", {"memory.max": 9})
    machine.take(after=30)
    assert machine.take(after=30).sources["jobs"] == "ok"


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpuset.cpus": "0-1,6", "cpuset.cpus.effective": "0-1,6"}, 3),
        ({"cpuset.cpus": "", "cpuset.cpus.effective": "0-3"}, None),
        ({"cpuset.cpus": "0-7", "cpuset.cpus.effective": "0-7"}, None),
        ({"cpuset.cpus": "0-3", "cpu.max": "150000 100000"}, 1.5),
    ],
)
def test_cpus_are_given_only_when_the_job_is_confined(machine, files, cpus):
    machine.write("proc", {"stat": "cpu 0 0 0 0 0 0 0 0" + "\ncpuN" * 8})
    machine.write(f"{SCOPE}/job_1", files)
    assert machine.jobs()["1"].cpus == cpus


def test_io_and_pressure(machine):
    stalls = "some avg10=12.50 avg60=0.00 avg300=0.00 total=1\nfull avg10=5.00 avg60=0.00 avg300=0.00 total=1"
    io = "8:0 rbytes=100 wbytes=20 rios=1 wios=1\n8:16 rbytes=1 wbytes=2 rios=1 wios=1"
    machine.write(f"{SCOPE}/job_1", {"cpu.pressure": stalls, "memory.pressure": stalls, "io.stat": io})
    job = machine.jobs()["1"]
    assert values(job.pressure, "cpu mem_full io") == (0.125, 0.05, None)
    assert values(job.io, "read write") == (101, 22)


def test_bytes_that_pass_through_lvm_count_once(machine):
    links = machine.root / "sys/dev/block"
    links.mkdir(parents=True)
    (links / "253:0").symlink_to("../../devices/virtual/block/dm-0")
    (links / "259:0").symlink_to("../../devices/virtual/nvme-subsystem/nvme-subsys0/nvme0n1")
    machine.write(f"{SCOPE}/job_1", {"io.stat": "253:0 rbytes=100 wbytes=20\n8:16 259:0 rbytes=100 wbytes=20"})
    assert values(machine.jobs()["1"].io, "read write") == (100, 20)


def test_the_owner_is_never_slurms_own_root_processes(machine):
    machine.write(f"{SCOPE}/job_1/step_extern", {"slurm/cgroup.procs": 5, "user/task_0/cgroup.procs": 6})
    machine.process(5, "slurmstepd", uid=0)
    machine.process(6, "sleep", uid=0)
    assert machine.jobs()["1"].uid is None
    machine.write(f"{SCOPE}/job_1/step_0/user/task_0", {"cgroup.procs": "7\n8"})
    machine.process(8, uid=1501)
    assert machine.jobs()["1"].uid == 1501


def test_a_counter_reset_starts_a_new_life_without_a_spike(machine):
    def job_at(seconds):
        machine.write(f"{SCOPE}/job_1", cpu(seconds))
        return machine.jobs()["1"]

    first, second, reset, later = map(job_at, (100, 120, 3, 13))
    assert [job.cpus_used for job in (first, second, reset, later)] == [None, 2, None, 1]
    assert first.since == second.since != reset.since == later.since


def test_since_outlasts_a_restart_and_a_step_of_the_clock_but_not_a_reboot(machine, monkeypatch):
    machine.write(f"{SCOPE}/job_1", cpu(1))
    since = machine.jobs()["1"].since
    os.utime(machine.root / SCOPE / "job_1", (5, 5))  # the kernel has dropped the inode and loaded it again
    monkeypatch.setattr("time.time_ns", lambda: 10**15)
    machine.write(f"{SCOPE}/job_1", cpu(6))
    assert values(machine.jobs()["1"], "since cpus_used") == (since, 0.5)
    machine.restart_agent()
    assert machine.jobs()["1"].since == since
    machine.restart_agent()
    machine.write("proc/sys/kernel/random", {"boot_id": "another"})
    assert machine.jobs()["1"].since != since


@pytest.mark.parametrize("content", [b"{", b"\xff", b'{"v":1,"boot":"","lives":{"x":{"since":-1}}}'])
def test_a_damaged_record_of_lives_is_replaced(machine, tmp_path, content):
    (tmp_path / "job-lives.json").write_bytes(content)
    machine.write(f"{SCOPE}/job_1", cpu(1))
    since = machine.jobs()["1"].since
    wait_until(lambda: b"%d" % since in (tmp_path / "job-lives.json").read_bytes())


def test_a_disk_that_hangs_holds_up_neither_a_sample_nor_a_stop(machine, tmp_path):
    os.mkfifo(tmp_path / "job-lives.json.new")
    for count in (1, 2, 3):
        machine.write(f"{SCOPE}/job_{count}", cpu(1))
        assert len(machine.jobs()) == count
    machine.restart_agent()


def test_an_agent_that_took_no_sample_writes_nothing(machine, tmp_path):
    machine.sampler.close()
    assert not (tmp_path / "job-lives.json").exists()


def test_each_of_several_slurmd_has_its_own_jobs(machine):
    for node, job in (("cn1", 1), ("cn10", 2), ("cn10", 1)):
        machine.write(f"{CGROUP}/cpuacct/slurm_{node}/uid_5/job_{job}", {"cpuacct.usage": 10**9})
    assert {job.id: job.cpu_s for job in machine.take().jobs} == {"1": 1}
    machine.restart_agent()
    machine.node = "host"
    assert sorted(values(job, "id cpu_s") for job in machine.take().jobs) == [("1", 2), ("2", 1)]


@pytest.mark.parametrize(
    ("path", "job_id"),
    [
        ("hpc.slice/slurmstepd.scope/job_7", "7"),
        ("hpc.slice/hpc-jobs.slice/cn1_slurmstepd.scope/job_7", "7"),
        ("memory/pbs_jobs.service/jobid/12.srv.example.org", "12"),
        ("memory/site.service/jobid/12[3].srv", "12[3]"),
        ("memory/pbs_jobs.service/jobid/12.srv.orphan", None),
        (r"memory/pbspro.slice/pbspro-12\x5b3\x5d.my\x2dsrv.slice", "12[3]"),
        ("memory/pbspro.slice/pbspro-12.srv.slice", "12"),
        ("pbs_jobs.service/jobs/12", "12"),
        ("pbs_jobs.service/jobs/12.4", "12[3]"),
        ("cpuset/torque/12[3].srv", "12[3]"),
        ("ocs8012.slice/ocs8012-jobs.slice/ocs8012.12.scope", "12"),
        ("systemd/ocs8012.slice/ocs8012-jobs.slice/ocs8012.12.3.scope", "12.3"),
        ("ocs8012.slice/ocs8012-jobs.slice/ocs8012-jobs-12.3.slice", "12.3"),
        ("memory/UGE/12.1", "12"),
        ("memory/UGE/12.3", "12.3"),
        ("lsf/cluster1/job.12.3456.1700000000", "12"),
        ("memory/lsf/cluster1/job.12[3].3456.1700000000", "12[3]"),
        (f"kubepods.slice/kubepods-pod{POD_SLICE}.slice", POD),
        (f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{POD_SLICE}.slice", POD),
        (f"memory/kubepods/besteffort/pod{POD}", POD),
        (f"unified/kubepods/pod{POD}", POD),
    ],
)
def test_each_schedulers_layout(machine, path, job_id):
    machine.write(f"{CGROUP}/{path}", {"inner/cgroup.procs": 7})
    machine.process(7, uid=1501, cgroup=f"0::/{path}/inner")
    sample = machine.take()
    assert [values(job, "id uid procs") for job in sample.jobs] == ([(job_id, 1501, 1)] if job_id else [])
    assert len(sample.strays) == (0 if job_id else 1)


def test_a_pod_is_named_by_its_log_folder(machine):
    machine.write(f"{CGROUP}/kubepods/pod{POD}", cpu(1))
    machine.write(f"var/log/pods/research_train-0_{POD}", {"log": ""})
    assert (machine.jobs()[POD].name, machine.jobs()[POD].kind) == ("research/train-0", "pod")


def test_a_pod_is_named_by_the_link_to_its_log_once_its_container_has_started(machine):
    links = machine.root / "var/log/containers"
    links.mkdir(parents=True)
    machine.write(f"{CGROUP}/kubepods/pod{POD}", cpu(1) | {"cgroup.procs": 7})
    for _ in range(5):  # it is pulling its image
        sample = machine.take()
        assert (sample.jobs[0].name, sample.sources["job_names"]) == (None, "ok")
    machine.write(f"{CGROUP}/kubepods/pod{POD}", {"cgroup.procs": "7\n8"})
    machine.take()
    assert "no link" in machine.take().sources["job_names"]
    (links / "train-0_research_main-afa3cb3d.log").symlink_to(f"/var/log/pods/research_train-0_{POD}/main/0.log")
    sample = machine.take()
    assert (sample.jobs[0].name, sample.sources["job_names"]) == ("research/train-0", "ok")


def test_a_pod_whose_name_cannot_be_read_is_measured_and_sources_says_why(machine):
    machine.write(f"{CGROUP}/kubepods/pod{POD}", cpu(1))
    sample = machine.take()
    assert values(sample.jobs[0], "id name cpu_s") == (POD, None, 1)
    assert sample.sources["jobs"] == "ok" and "var/log/containers" in sample.sources["job_names"]


def test_an_lsf_array_element_takes_its_index_from_its_environment(machine):
    machine.write(f"{CGROUP}/lsf/c/job.12.1.2", {"cgroup.procs": 7})
    machine.process(7, environ="LSB_JOBID=12\0LSB_JOBINDEX=4\0")
    assert list(machine.jobs()) == ["12[4]"]


def test_a_process_whose_environment_hangs_costs_only_its_own_job(machine):
    machine.write(f"{CGROUP}/lsf/c/job.11[1].1.2", cpu(1))
    machine.write(f"{CGROUP}/lsf/c/job.12.1.2", {"cgroup.procs": 7})
    machine.process(7)
    with machine.hanging("proc/7/environ", then="LSB_JOBINDEX=4\0"):
        for _ in range(3):
            sample = machine.take()
            assert [job.id for job in sample.jobs] == ["11[1]"] and "no answer" in sample.sources["jobs"]
    wait_until(lambda: set(machine.jobs()) == {"11[1]", "12[4]"})


def test_too_many_jobs_leave_out_the_smallest_and_say_so(machine):
    machine.node = "n" * 240
    for pid in range(1, 3001):
        machine.process(pid)
    machine.write("proc/3000", {"status": "Uid:\t1500\nRssAnon:\t 9999 kB"})
    sample = machine.take()
    assert sample.jobs_omitted > 0 and len(sample.jobs) + sample.jobs_omitted == 3000
    assert sample.jobs[0].id.endswith(":3000")
    assert MAX_MESSAGE_BYTES - 2000 < len(encode(sample)) <= MAX_MESSAGE_BYTES - 1000


def test_a_job_that_is_left_only_in_one_empty_controller_is_gone(machine):
    machine.write(f"{CGROUP}/cpuacct/slurm/uid_1500/job_91", {"cpuacct.usage": "5", "cgroup.procs": ""})
    machine.write(f"{CGROUP}/freezer/slurm/uid_1500/job_90/step_0", {"cgroup.procs": ""})
    machine.write(f"{CGROUP}/freezer/slurm/uid_1500/job_90", {"cgroup.procs": ""})
    machine.write(f"{CGROUP}/freezer/slurm/uid_1500/job_92", {"cgroup.procs": "41"})
    assert sorted(machine.jobs()) == ["91", "92"]
