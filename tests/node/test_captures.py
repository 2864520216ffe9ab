"""Trees saved from real machines. The expected values were worked out from the files with grep and awk."""

import json
import tarfile
from pathlib import Path

import msgspec
import pytest

from nodetide_schemas.sample import Sample
from tests.node.machine import GIB, MIB, Machine, values
from tests.services.lab import UIDS

FIELDS = ("id", "uid", "cpus", "cpu_s", "mem", "mem_cache", "mem_limit", "mem_kernel_peak", "oom_kills", "procs")
V2_JOB = ("4", 20821, 1, 0.126686, 2260992, 516096, 1835008000, 7229440, 0, 5)
TREES = {
    "slurm/cgroup-v1": [
        ("10", 20821, 2, 0.007710, 311296, 4096, 2147483648, 552960, None, 2),
        ("11", 20821, 40, 33146.523011, 6051483648, 74915840, 191092490240, 8346267648, None, 6),
    ],
    "slurm/cgroup-v1-multi-slurmd": [("2009248", 1000, 2, 1.012410, 10407936, 21086208, 201362030592, 55246848, 0, 7)],
    "slurm/cgroup-v2": [V2_JOB],
    "slurm/cgroup-v2-sluid-DERIVED": [V2_JOB],
    "pbs/cgroup-v1-torque": [
        ("1182724", None, 40, 152995.785583, 82444320768, 109678592, 196755132416, 113726775296, None, 7)
    ],
    "linux/cgroup-user-slice/v1": [],
    "linux/cgroup-user-slice/v2": [],
}


@pytest.mark.parametrize("tree", TREES)
def test_the_command_reads_each_tree_of_the_corpus(shared, nodetide, tree):
    result = nodetide.run("sample", "--root", shared / "corpus" / tree, check=True)
    sample = json.loads(result.stdout)
    assert sorted(tuple(map(job.get, FIELDS)) for job in sample.get("jobs", [])) == TREES[tree]
    assert not {"cpus", "mem_total", "uname", "load"} & sample.keys() and result.stderr == ""


def test_the_reported_cases(shared, nodetide):
    def sample_of(case):
        output = nodetide.run("sample", "--root", shared / "cases" / case / "root", check=True).stdout
        return msgspec.json.decode(output, type=Sample)

    assert sample_of("hugetlb").jobs[0].mem == 13 * GIB
    assert values(sample_of("job-swap").jobs[0], "mem mem_swap") == (4 * GIB, 6 * GIB)
    assert sample_of("nvme-multipath").disk.read == GIB
    odd = sample_of("odd-node")
    assert odd.mem_available == 9_500_000 * 1024 + 192 * GIB
    assert (odd.net.read, odd.infiniband.read, odd.infiniband.write) == (1_000_000, 5_000_000, 5_000_000)


def test_the_proc_files_of_the_corpus(shared, tmp_path):
    (tmp_path / "proc").symlink_to(shared / "corpus/linux/proc-node-exporter")
    with Machine(tmp_path) as machine:
        sample = machine.take()
    assert values(sample, "cpus cpu_s load") == (8, 4183.34, (0.21, 0.37, 0.39))
    assert values(sample, "mem_total mem_available swap_used") == (3742148 * 1024, None, 1038940 * 1024)
    assert values(sample.pressure, "cpu io io_full") == (0, 0.0018, 0.0018)
    assert values(sample.disk, "read write") == (538612786688, 389597140480)
    assert [values(job, "name cpu_s") for job in sample.jobs] == [("systemd", 684.25)]


@pytest.fixture(scope="module")
def lab_jobs(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    jobs = {}
    for node in ("node1", "node2", "node3"):
        with tarfile.open(shared / f"lab/captures/slurm-22.05/busy/{node}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        with Machine(folder / node, node) as machine:
            sample = machine.take()
        assert set(sample.sources.values()) == {"ok"} and not sample.strays
        jobs |= {(node, job.id): job for job in sample.jobs}
    return jobs


def test_the_labs_nodes_hold_the_jobs_that_squeue_put_there(shared, lab_jobs):
    squeue = json.loads((shared / "lab/captures/slurm-22.05/busy/squeue.json").read_bytes().decode(errors="replace"))
    expected = {
        (node["nodename"], str(job["job_id"])): UIDS[job["user_name"]]
        for job in squeue["jobs"]
        if job["job_state"] in ("RUNNING", "SUSPENDED")
        for node in job["job_resources"]["allocated_nodes"]
    }
    assert {key: job.uid for key, job in lab_jobs.items()} == expected


def test_the_labs_jobs_show_what_they_were_written_to_do(lab_jobs):
    by_id = {job_id: job for (_, job_id), job in lab_jobs.items()}
    assert by_id["13"].cpu_s == pytest.approx(15, rel=0.03)
    assert by_id["14"].cpu_s < 0.1 and by_id["14"].mem_limit == 1024 * MIB
    assert by_id["15"].mem == pytest.approx(300 * MIB, rel=0.03) and by_id["15"].mem_limit == 400 * MIB
    assert by_id["17"].mem_kernel_peak == by_id["17"].mem_limit == 100 * MIB
    parts = [job.cpu_s for (_, job_id), job in lab_jobs.items() if job_id == "24"]
    assert len(parts) == 2 and sum(parts) == pytest.approx(8, rel=0.05)


@pytest.fixture(scope="module")
def v2_capture():
    return json.loads((Path(__file__).parent / "cgroup_v2/capture.json").read_text())


def check_v2_jobs(jobs, truth):
    assert {job.id: job.uid for job in jobs.values()} == {"1": 1501, "2": 1502, "3": 1503, "4": 1505}
    assert jobs["1"].mem == pytest.approx(132 * MIB, rel=0.03)
    assert values(jobs["1"], "mem_shared mem_limit cpus oom_kills procs") == (32 * MIB, 256 * MIB, 1, 0, 1)
    assert jobs["2"].cpu_s == pytest.approx(truth["job_2_cpu_s"], rel=0.03)
    assert values(jobs["2"], "cpus mem_limit") == (1.5, None)
    assert truth["job_3_victim_signal"] == 9
    assert values(jobs["3"], "oom_kills mem_kernel_peak") == (1, 50 * MIB)
    assert jobs["1"].pressure.cpu is not None


def test_the_files_of_a_cgroup_v2_kernel(machine, v2_capture):
    machine.write("", {path: text.encode() for path, text in v2_capture["files"].items()})
    check_v2_jobs(machine.jobs(), v2_capture["truth"])


def test_the_samples_that_were_taken_on_that_kernel(v2_capture):
    idle, started, finished = (msgspec.convert(sample, Sample) for sample in v2_capture["samples"].values())
    before, after = ({job.id: job for job in sample.jobs} for sample in (started, finished))
    assert idle.jobs == []
    check_v2_jobs(after, v2_capture["truth"])
    assert after["1"].since == before["1"].since
    assert after["4"].since > before["4"].since and after["4"].cpus_used is None
