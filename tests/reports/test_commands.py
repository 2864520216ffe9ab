"""`import`, `report` and `export`, as users run them."""

import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest

from nodetide_consumers.store import open_store
from nodetide_schemas.sample import JobSample, Sample

SACCT = """\
JobID|JobIDRaw|Cluster|User|JobName|State|Submit|Start|End|AllocCPUS|TotalCPU
1|1|hpc|ana|=HYPERLINK("x")|COMPLETED|2026-03-01T00:00:00|2026-03-01T01:00:00|2026-03-01T03:00:00|4|04:00:00
2|2|hpc|ben|[bold]\x1b[2J|FAILED|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-01T00:30:00|2|00:15:00
3|3|hpc|ben|later|RUNNING|2026-03-01T00:00:00|2026-03-01T00:00:00|Unknown|2|00:00:00
"""
HPC = {"NODETIDE_CLUSTER": "hpc"}


@pytest.fixture
def sacct(nodetide):
    path = nodetide.directory / "sacct.txt"
    path.write_text(SACCT)
    return path


def usage(nodetide):
    rows = json.loads(nodetide.run("report", "--json", env=HPC, check=True).stdout)
    return {row["user"]: (row["jobs"], row["core_hours"], row["cpu_efficiency"]) for row in rows}


def test_importing_again_even_as_saved_on_windows_changes_nothing(nodetide, sacct):
    first = nodetide.run("import", sacct, env=HPC, check=True)
    assert "2 new runs" in first.stdout and "1 not finished" in first.stdout
    sacct.write_bytes(gzip.compress(b"\xef\xbb\xbf" + SACCT.replace("\n", "\r\n\r\n").encode()))
    assert "0 new runs" in nodetide.run("import", sacct, env=HPC, check=True).stdout
    assert usage(nodetide) == {"ana": (1, 8, 0.5), "ben": (1, 1, 0.25)}


@pytest.mark.parametrize("order", [("full", "few", "few"), ("few", "full", "few")])
def test_a_file_with_fewer_columns_adds_no_second_copy(nodetide, store_url, order):
    hour = "COMPLETED|2026-03-01T01:00:00|2026-03-01T02:00:00|4"
    head = "JobID|User|State|Start|End|AllocCPUS"
    (nodetide.directory / "few").write_text(f"{head}\n21_3|ana|{hour}\n30|ana|{hour}\n")
    (nodetide.directory / "full").write_text(
        f"{head}|JobIDRaw|Submit\n21_3|ana|{hour}|29|2026-03-01T00:00:00\n30|ana|{hour}|30|2026-03-01T00:00:00\n"
    )
    lines = nodetide.run("import", "--store", store_url, *order, check=True).stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["2", "0", "0"]
    (row,) = json.loads(nodetide.run("report", "--store", store_url, "--json", check=True).stdout)
    assert (row["jobs"], row["core_hours"], row["wait_mean_s"]) == (2, 8, 3600)


def test_finished_jobs_with_no_end_time_are_an_error(nodetide, sacct):
    sacct.write_text("JobID|User|State|AllocCPUS\n1|ana|COMPLETED|4\n")
    result = nodetide.run("import", sacct)
    assert result.returncode == 1 and "1 finished jobs have no end time" in result.stderr


def test_a_file_of_another_cluster_is_refused_unless_overridden(nodetide, sacct):
    refused = nodetide.run("import", sacct)
    assert refused.returncode == 1 and "cluster hpc, not default" in refused.stderr
    assert "no runs yet" in nodetide.run("report").stderr
    assert "2 new runs in cluster default" in nodetide.run("import", "--any-cluster", sacct, check=True).stdout
    assert "those of default: give --cluster" in nodetide.run("report", env=HPC).stderr


def test_a_bad_row_or_file_is_named_and_the_rest_is_stored(nodetide, sacct):
    sacct.write_text(SACCT.replace("2026-03-01T00:30:00", "soon"))
    result = nodetide.run("import", "missing.txt", sacct, env=HPC)
    assert result.returncode == 1
    assert "cannot read missing.txt" in result.stderr and "sacct.txt, line 3" in result.stderr
    assert usage(nodetide) == {"ana": (1, 8, 0.5)}


def test_a_job_name_stays_text_in_every_format(nodetide, sacct):
    nodetide.run("import", sacct, env=HPC, check=True)

    def report(*options):
        return nodetide.run("report", "--by", "job", *options, env=HPC, check=True).stdout

    table = report()
    assert r"[bold]\x1b[2J" in table and "\x1b" not in table
    assert table.splitlines()[-1].split()[:3] == ["Total", "2", "9.00"]
    names = [row["name"] for row in csv.DictReader(io.StringIO(report("--format", "csv")))]
    assert names == ['\'=HYPERLINK("x")', r"[bold]\x1b[2J"]
    report("--output", "usage.parquet")
    columns = pyarrow.parquet.read_table(nodetide.directory / "usage.parquet").to_pydict()
    assert (columns["name"], columns["core_hours"]) == (['=HYPERLINK("x")', "[bold]\x1b[2J"], [8, 1])


def test_samples_export_as_parquet(nodetide, store_url):
    start = 1_772_323_200_000  # 2026-03-01T00:00Z
    jobs = [JobSample(id="1", since=start, cpus_used=1.5), JobSample(id="2", since=start, mem=2**40)]
    samples = [
        Sample(v=1, cluster="default", node="n1", ts=start + seq * 60_000, epoch="e", seq=seq, interval=60, jobs=jobs)
        for seq in range(5)
    ]
    with open_store(store_url, "default") as store:
        store.write_samples((sample, sample.ts) for sample in samples)
    period = ("--since", "2026-03-01T00:01Z", "--until", "2026-03-01T00:03Z")
    nodetide.run("export", "out.parquet", "--store", store_url, "--job", "2", *period, check=True)
    rows = pyarrow.parquet.read_table(nodetide.directory / "out.parquet").sort_by("seq").to_pylist()
    assert [(row["taken"].isoformat(), row["mem"], row["cpus_used"]) for row in rows] == [
        ("2026-03-01T00:01:00+00:00", 2**40, None),
        ("2026-03-01T00:02:00+00:00", 2**40, None),
    ]
    assert (
        "no column job"
        in nodetide.run("export", "x", "--store", store_url, "--table", "node_samples", "--job", "2").stderr
    )
