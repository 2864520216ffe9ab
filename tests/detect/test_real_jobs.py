"""The rules at their defaults, on other sites' jobs. What is expected comes from the files' rows and labels."""

import csv
import gzip

import pytest

from benchmarks.detect_real_jobs import findings_in, read_truth, repeats


def samples(shared, site):
    return shared / "anomaly/real-jobs" / site / "samples.csv.gz"


def alerts(findings):
    return sorted((finding.job, finding.rule, finding.severity) for finding in findings if finding.severity != "info")


def test_on_juwels_only_the_two_jobs_that_use_one_gpu_of_four_are_warned_of(shared):
    assert alerts(findings_in(samples(shared, "llview-juwels"))) == [
        ("8402497", "job_gpu_idle", "warning"),
        ("9482789", "job_gpu_idle", "warning"),
    ]


def test_emmys_sawtooth_is_no_leak(shared):
    assert findings_in(samples(shared, "emmy-2")) == []


def test_emmys_other_job_raises_nothing_despite_its_gaps(shared, tmp_path):
    with gzip.open(shared / "anomaly/hpc/emmy_job_1403244.csv.gz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["cpu_load"] or row["mem_used_gb"]]
    line = "{timestamp},{node},1,20,64e9,{cpu_load},{mem}"
    lines = [line.format(**row, mem=row["mem_used_gb"] and f"{row['mem_used_gb']}e9") for row in rows]
    (tmp_path / "job.csv").write_text("\n".join(["time,node,job,cpus_alloc,mem_alloc,cpus_used,mem", *lines]))
    assert findings_in(tmp_path / "job.csv") == []


def test_every_injected_leak_past_half_of_the_memory_is_a_warning_and_no_other_run_is_flagged(shared):
    path = samples(shared, "hpas-ldms")
    jobs, findings = read_truth(path), findings_in(path)
    leaks = {name for name, job in jobs.items() if job.has_leak}
    large = {name for name in leaks if jobs[name].peak_share > 0.5}
    assert (len(leaks), len(large)) == (38, 8)
    assert {(finding.rule, finding.severity) for finding in findings} == {("job_memory_growing", "warning")}
    assert large <= {finding.job for finding in findings} <= leaks


def test_a_gpu_that_sonar_saw_unused_for_a_day_is_one_warning(shared):
    findings = findings_in(samples(shared, "sonar-ml"))
    assert alerts(findings) == [("2447150", "job_gpu_idle", "warning")]
    assert repeats(findings) == 0


@pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.full)], ids=["an eighth", "all"])
def test_surfs_wasteful_jobs_get_one_finding_each(shared, tmp_path, every):
    path = tmp_path / "part.csv.gz"
    with gzip.open(samples(shared, "surf-lisa"), "rt") as whole, gzip.open(path, "wt", compresslevel=1) as part:
        part.write(next(whole))
        part.writelines(line for line in whole if int(line.split(",")[2]) % every == 0)
    jobs, findings = read_truth(path), findings_in(path)
    wasteful = {name for name, job in jobs.items() if job.is_wasteful}
    flagged = {finding.job for finding in findings}
    assert len(wasteful) >= 15
    assert wasteful <= flagged
    assert repeats(findings) == 0
    assert [name for name in flagged if jobs[name].cpus_used > 0.9 * jobs[name].cpus] == []
