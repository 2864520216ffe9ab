"""Slurm's output in files and streams, and the faults that other tools have had with it."""

import gzip
import json
import re

import pytest

from nodetide_agent.schedulers.saved import read_saved
from nodetide_agent.schedulers.slurm import sinfo, values
from nodetide_agent.schedulers.slurm.hostlist import expand_hosts
from nodetide_agent.schedulers.slurm.json_stream import read_jobs
from nodetide_agent.schedulers.slurm.resources import parse_gpus, parse_tres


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
    assert values.task_count("1-10:3,20%2") == 5
    assert parse_tres("cpu=16,mem=64G,node=2,gres/gpu=6,gres/gpu:l4=6").gpus == 6
    assert parse_gpus("gpu:l4:4(S:0,1),gpu:t4:2(S:1)").total == 6
    assert parse_gpus("gpu:l4:2(IDX:0,3),gpu:t4:0(IDX:N/A)") == (2, {"l4": 2}, [0, 3])
    assert expand_hosts("r[1-2]n[09-10],x") == ("r1n09", "r1n10", "r2n09", "r2n10", "x")


@pytest.mark.parametrize("save", [bytes, gzip.compress, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_a_delimiter_in_a_name_is_kept_and_a_bad_row_is_named(tmp_path, save):
    rows = b"JobID|JobName|User|State|AllocCPUS\n610|align|sort|ben|COMPLETED|8\n611|cut\n\n612|b|al|FAILED|1\n"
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
    assert sum(job.gpus for job in jobs.values() if job.state == "running") == 5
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
