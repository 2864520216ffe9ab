"""A value that cannot be read costs only itself, in each scheduler's output. Slurm's live output has its own tests."""

import re

import pytest
from click.testing import CliRunner

from nodetide.commands.inspect import command as inspect
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_agent.poller.schedulers.slurm.resources import gpus_in_use
from tests.schedulers.clusters import DATA, Site

JUNK = "?junk"
# By file: a pattern whose second group is a value and whose first is its field, and the fields that name a record.
VALUES = {
    "pbs/qstat-f.txt": (r"(?m)^ +([\w.]+) = (.+)", {"job_state"}),
    "pbs/pbsnodes.txt": (r"(?m)^ +([\w.]+) = (.+)", {"Mom"}),
    "torque/pbsnodes.txt": (r"(?m)^ +([\w.]+) = (.+)", set()),
    "torque/qstat-x.xml": (r"<(\w+)>([^<]+)<", {"Job_Id", "job_state"}),
    "lsf/bjobs.json": (r'"([A-Z_]+)": ?"((?:[^"\\]|\\.)+)"', {"COMMAND", "JOBID", "JOBINDEX", "STAT"}),
    "lsf/bhosts.json": (r'"([A-Z_]+)": ?"([^"]+)"', {"COMMAND", "HOST_NAME"}),
    "htcondor/queue.ads": (r"(?m)^(\w+) = (\d+)$", {"ClusterId", "ProcId", "JobStatus"}),
    "cases/scontrol-sluid.txt": (r"\b(\w*(?:Time|Limit|Code|CPUs|Nodes|TRES|List))=(\S+)", set()),
    "cases/gpu-shards.txt": (r" (CPU\w+|\w+Mem\w*)=(\S+)", set()),
}


def names(saved):
    return [getattr(record, "id", None) or record.name for record in saved.records]


def damage_each_value(path, pattern, naming, folder, junk=JUNK):
    """Damage each value in turn, check that every record is still read, and return the fields that were reported."""
    text, whole, reported = path.read_text(), read_saved(path), set()
    assert not whole.complaints
    for value in re.finditer(pattern, text):
        if value[1] not in naming:
            (folder / "damaged").write_text(text[: value.start(2)] + junk + text[value.end(2) :])
            saved = read_saved(folder / "damaged")
            assert (names(saved), saved.bad_rows) == (names(whole), []), value[0]
            reported.update([value[1]] if saved.lost_values else [])
    return reported


@pytest.mark.parametrize("name", VALUES)
def test_no_optional_value_costs_a_record(name, tmp_path):
    junk = f'"{JUNK}"' if name.endswith(".ads") else JUNK
    assert damage_each_value(DATA / name, *VALUES[name], tmp_path, junk)


def test_no_optional_value_costs_a_grid_engine_record(shared, tmp_path):
    captures = shared / "lab/captures/sge-8.1.9"
    reported = damage_each_value(
        captures / "qstat.xml", r"<(\w+)>([^<\n]+)<", {"JB_job_number", "state", "tasks"}, tmp_path
    )
    assert reported >= {"JAT_start_time", "JB_submission_time", "slots"}


def test_inspect_names_the_line_field_and_value_and_prints_the_rest(tmp_path):
    rows = (
        "JobID|State|End|Elapsed|AllocCPUS\n1|COMPLETED|9|01:00|8\n2|FAILED|9|1h|4\n3|FAILED|9|2h|2\n4|FAILED|x|1h|1\n"
    )
    (tmp_path / "saved").write_text(rows)
    result = CliRunner().invoke(inspect, [str(tmp_path / "saved")])
    assert re.findall(r'"cpus":(\d)', result.stdout) == ["8", "4", "2"]
    value, row = result.stderr.splitlines()
    assert re.search(r"line 3: in elapsed, '1h' is not a duration.* more of that field are left out", value)
    assert "line 5: in end, 'x' is not a time" in row
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("kind", "command", "file", "state"),
    [
        ("pbs", "qstat -f -t -F json", "qstat-f.json", r'(job_state": ?")R'),
        ("lsf", "bjobs *-json", "bjobs.json", r'(STAT": ?")RUN'),
    ],
)
def test_a_job_whose_state_is_unreadable_keeps_its_last_record(kind, command, file, state, tmp_path, monkeypatch):
    site = Site(tmp_path / "commands").install(monkeypatch).play(kind)
    poller = site.poller()
    before = {job.id: job for job in poller.poll().jobs}
    (tmp_path / "damaged").write_text(re.sub(state, r"\1?", (DATA / kind / file).read_text(), count=1))
    site.answer(command, f"cat {tmp_path}/damaged")
    snapshot = poller.poll()
    assert {job.id: job for job in snapshot.jobs} == before
    assert {name: status.skipped_records for name, status in snapshot.sources.items()} == {
        "nodes": 0,
        "queues": 0,
        "jobs": 1,
    }


def only_record(case):
    saved = read_saved(DATA / "cases" / f"{case}.txt")
    assert not saved.complaints
    (record,) = saved.records
    return record


def test_no_gpu_is_free_while_all_its_shards_are_held():
    node = only_record("gpu-shards")
    assert (node.gpus, node.gpus_alloc) == (4, 4)


def test_slurm_22_05_names_the_gpus_whose_shards_are_held():
    assert gpus_in_use("gpu:a100:1(IDX:3),shard:a100:9(IDX:0-2)") == 4
    assert gpus_in_use("gpu:a100:1(IDX:3),shard:a100:0(IDX:N/A)") == 1


def test_a_sluid_is_no_part_of_a_name_and_a_group_may_have_a_space():
    assert only_record("scontrol-sluid").name == "two"
    job = only_record("scontrol-owner")
    assert (job.id, job.user) == ("31", "ana")


def test_a_pbs_host_that_pbsnodes_has_summed_is_half_used_and_in_both_queues():
    node = only_record("pbs-vnodes")
    assert (node.state, node.cpus_alloc, node.queues) == ("mixed", 32, ["short", "long"])
