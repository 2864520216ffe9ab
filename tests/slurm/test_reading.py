"""Slurm's output in files and streams, and the faults that other tools have had with it."""

import gzip
import json
import random
import re

import msgspec
import pytest

from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_agent.poller.schedulers.slurm import sinfo, values
from nodetide_agent.poller.schedulers.slurm.hostlist import expand_hosts
from nodetide_agent.poller.schedulers.slurm.json_cluster import JsonShare, shares_of_json
from nodetide_agent.poller.schedulers.slurm.json_stream import read_jobs
from nodetide_agent.poller.schedulers.slurm.resources import parse_gpus, parse_tres
from nodetide_agent.poller.schedulers.slurm.statistics import parse_sshare
from nodetide_schemas.errors import NodetideError


def sinfo_nodes(*rows):
    base = {"Partition": "p", "StateComplete": "idle", "CPUsState": "8/24/0/32"}
    return sinfo.read_rows([{**base, **row}.get(column, "N/A") for column in sinfo.COLUMNS] for row in rows)[0]


def test_a_node_in_two_partitions_counts_once_and_unknown_values_are_absent():
    (node,) = sinfo_nodes({"NodeList": "n1", "Partition": "short*"}, {"NodeList": "n1", "Partition": "long"})
    assert (node.queues, node.cpus, node.cpus_alloc, node.load, node.mem_free) == (["long", "short"], 32, 8, None, None)


def test_state_suffixes_become_flags():
    nodes = sinfo_nodes(*({"NodeList": state, "StateComplete": state} for state in ("idle", "idle*", "mixed-")))
    assert [(node.state, node.flags, node.available) for node in nodes] == [
        ("idle", [], True),
        ("idle", ["not_responding"], False),
        ("mixed", ["planned"], True),
    ]


def test_arrays_gpus_and_hosts_are_counted():
    assert [list(each) for each in values.task_ranges("1-10:3,20%2")] == [[1, 4, 7, 10], [20]]
    assert parse_tres("cpu=16,mem=64G,node=2,gres/gpu=6,gres/gpu:l4=6").gpus == 6
    assert parse_gpus("gpu:l4:4(S:0,1),gpu:t4:2(S:1)").total == 6
    assert parse_gpus("gpu:l4:2(IDX:0,3),gpu:t4:0(IDX:N/A)") == (2, {"l4": 2}, [0, 3])
    assert expand_hosts("r[1-2]n[09-10],x") == ("r1n09", "r1n10", "r2n09", "r2n10", "x")


@pytest.mark.parametrize("save", [bytes, gzip.compress, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_a_delimiter_in_a_name_is_kept_and_a_bad_row_is_named(tmp_path, save):
    rows = (
        b"JobID|JobName|User|State|AllocCPUS\n610|align|sort|ben|COMPLETED|8\n611|cut|ana|COMP\n\n612|b|al|FAILED|1\n"
    )
    (tmp_path / "saved").write_bytes(save(rows))
    saved = read_saved(tmp_path / "saved")
    assert [(job.name, job.user, job.cpus) for job in saved.records] == [("align|sort", "ben", 8), ("b", "al", 1)]
    assert [row.line for row in saved.bad_rows] == [3]


def test_every_json_capture_reads_whole(shared):
    paths = [path for path in shared.glob("corpus/slurm/*/*.json") if not re.search("sdiag|unfound", path.name)]
    assert len(paths) > 30
    for path in paths:
        document, saved = json.loads(path.read_text()), read_saved(path)
        raw = document.get("jobs") or document.get("nodes") or document["partitions"]
        assert [getattr(record, "id", record.name) for record in saved.records] == [
            str(each.get("job_id", each["name"])) for each in raw
        ]
        if "gpus-multi-nodes" in path.name:
            held = sum(map(int, re.findall(r":(\d+)\(IDX", str(raw[0]["gres_detail"]))))
            assert saved.records[0].gpus == held > 0


@pytest.mark.parametrize("name", ["scontrol-job.txt", "scontrol-job-oneline.txt", "squeue.json", "sacct-us-epoch.txt"])
def test_each_form_of_the_busy_lab_gives_the_known_jobs(shared, name):
    saved = read_saved(shared / "lab/captures/slurm-22.05/busy" / name, "UTC")
    jobs = {job.id: job for job in saved.records}
    assert not saved.bad_rows
    assert sum(job.gpus or 0 for job in jobs.values() if job.state == "running") == 5
    assert (jobs["35"].name, jobs["38"].name, jobs["38"].user) == ("two\nlines", "x UserId=root(0) y", "carol")
    assert (jobs["28"].display_id, jobs["28"].start, jobs["18"].exit_code) == ("21_1", 1798198364000, 3)


def test_a_stream_of_json_survives_any_name_but_not_a_cut():
    name = '"},{"job_id": 7, \udcff' + "x" * 999
    records = [{"job_id": number, "job_state": ["PENDING"], "name": name} for number in range(1000)]
    data = json.dumps({"jobs": records}, ensure_ascii=False).encode(errors="surrogateescape")
    chunks = [data[start : start + 7001] for start in range(0, len(data), 7001)]
    assert [job.id for job in read_jobs(chunks)[0]] == [str(number) for number in range(1000)]
    with pytest.raises(ValueError, match="truncated"):
        read_jobs(chunks[:-1])


@pytest.mark.parametrize("name", ["sacct-pipe.txt", "sacct-us-epoch.txt", "sacct.json"])
def test_each_form_of_accounting_gives_the_known_runs(shared, name):
    runs = read_saved(shared / "lab/captures/slurm-22.05/finished" / name, "UTC").records
    jobs = {job.id: job for job in runs}
    assert sorted(job.state for job in runs if job.id == "39") == ["completed", "requeued"]
    assert (jobs["40"].time_used, jobs["40"].time_suspended) == (19, 31)
    assert (jobs["32"].display_id, jobs["41"].cancelled_by, jobs["17"].failed_step) == ("31+1", "alice", "0")
    assert (jobs["25"].gpu_models, jobs["25"].time_limit, jobs["12"].time_limit) == ({"a100": 2}, None, 60)
    assert jobs["13"].cpu_s == pytest.approx(15, abs=0.5)
    assert jobs["15"].mem_peak == pytest.approx(300 << 20, rel=0.05)


@pytest.mark.parametrize("name", ["text-26.05.2/scontrol_nodes.txt", "text-misc/scontrol_nodes.txt"])
def test_saved_nodes_have_the_totals_in_their_text(shared, name):
    path = shared / "corpus/slurm" / name
    nodes = read_saved(path).records
    assert [node.cpus_alloc for node in nodes] == list(map(int, re.findall(r"CPUAlloc=(\d+)", path.read_text())))
    assert not any(node.available for node in nodes if "drain" in node.flags)


def test_saved_accounting_survives_line_breaks_and_bytes_that_are_not_utf8(shared):
    folder = shared / "corpus/slurm/text-gcm"
    broken, garbled = (read_saved(folder / f"sacct-{name}.txt") for name in ("multiple-multiline", "invalid-utf8"))
    assert not broken.bad_rows + garbled.bad_rows
    assert [(job.id, job.gpus) for job in broken.records] == [("201729", 1024), ("201844", 256)]
    assert [(job.id, job.mem_peak_task) for job in garbled.records] == [
        ("3557891", 2176 << 10),
        ("3557892", 2434024 << 10),
    ]


@pytest.mark.parametrize("name", ["sacct-pipe.txt", "scontrol-job.txt", "scontrol-node.txt", "sinfo.json"])
def test_a_damaged_file_gives_bad_rows_or_a_named_cause(shared, tmp_path, name):
    whole = (shared / "lab/captures/slurm-22.05/busy" / name).read_bytes()[:9000]
    chance = random.Random(1)
    complaints = 0
    for _ in range(100):
        at = chance.randrange(len(whole))
        junk = chance.choice([b"", b"|", b"\n", b"[", b"9" * 30, b"-", b"\xff"])
        (tmp_path / name).write_bytes(whole[:at] + junk + whole[at + chance.randrange(60) :])
        try:
            complaints += len(read_saved(tmp_path / name).bad_rows)
        except NodetideError:
            complaints += 1
    assert complaints


def test_the_failed_node_of_newer_releases_is_taken_as_stated(tmp_path):
    (tmp_path / "saved").write_text("JobID|State|Start|NodeList|FailedNode\n7|NODE_FAIL|1798198364|n[1-4]|n3\n")
    assert [job.failed_node for job in read_saved(tmp_path / "saved").records] == ["n3"]


@pytest.mark.parametrize("number", [float, lambda factor: {"set": True, "infinite": False, "number": factor}])
@pytest.mark.parametrize(("account", "shown"), [(0.0, ""), (0.25, "0.25")], ids=["fair tree", "classic"])
def test_fair_shares_as_json_mean_the_same_as_from_sshare(number, account, shown):
    rows = [("root", "", 0.0), ("root", "root", 1.0), ("physics", "root", account), ("ana", "physics", 0.5)]
    listed = [
        {"name": name, "parent": parent, "type": [kind], "fairshare": {"factor": number(factor)}}
        for (name, parent, factor), kind in zip(rows, ["ASSOCIATION", "USER"] * 2, strict=True)
    ]
    shares = shares_of_json(msgspec.convert(listed, list[JsonShare]))
    assert shares == parse_sshare(f"root||\n root|root|1.0\n physics||{shown}\n  physics|ana|0.5\n")
    assert [(share.depth, share.factor) for share in shares] == [(0, 1.0), (1, account or None)]


@pytest.mark.parametrize(
    ("state", "end", "start"),
    [(["PENDING", "COMPLETING"], 0, None), ("COMPLETING", 1060, None), (["TIMEOUT", "COMPLETING"], 1000, 940_000)],
)
def test_a_requeued_job_has_no_start_while_it_leaves_its_nodes(state, end, start):
    record = {
        "job_id": 7,
        "job_state": state,
        "submit_time": 900,
        "start_time": 940 if start else 1000,
        "end_time": end,
    }
    (job,), _ = read_jobs([json.dumps({"jobs": [record]}).encode()], 1000)
    assert (job.state, job.start) == ("completing", start)
