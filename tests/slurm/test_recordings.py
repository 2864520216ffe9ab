"""The poller on what each release of Slurm really answered. Expected values are those of Slurm's own commands."""

import json
import re

import msgspec
import pytest

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.losses import counting
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_agent.poller.schedulers.slurm import sacct
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.standins.slurm_exporter import slurm_text
from tests.slurm import workload
from tests.slurm.comparing import assert_sources_agree, exporter_metrics, run_of, steady
from tests.slurm.recording import Playback

RELEASES = ("22.05", "24.11", "26.05")


@pytest.fixture(params=RELEASES)
def played(request, monkeypatch):
    playback = Playback(request.param, monkeypatch)
    playback.release = tuple(map(int, request.param.split(".")))
    return playback


@pytest.fixture
def newest(monkeypatch):
    return Playback(RELEASES[-1], monkeypatch)


def edit_rest(played, route, change):
    answer = json.loads(played.recorded["rest"][route])
    change(answer)
    played.recorded["rest"][route] = json.dumps(answer)


@pytest.mark.parametrize("rest", [False, True], ids=["commands", "slurmrestd"])
def test_the_exporter_s_metrics_agree_with_slurm(played, rest):
    snapshot = played.poller(rest).poll()
    metrics = exporter_metrics(slurm_text(Schedule(snapshot, snapshot.ts, None), True).decode())
    expected = {tuple(key): value for *key, value in played.recorded["metrics"]}
    if rest and played.release == (22, 5):  # it has no route for shares
        expected = {key: value for key, value in expected.items() if key[0] != "account_fairshare"}
    assert steady(metrics) == expected


def test_the_commands_and_slurmrestd_agree_and_nothing_is_unreadable(played):
    text, rest = (msgspec.to_builtins(played.poller(rest).poll()) for rest in (False, True))
    assert_sources_agree(text, rest, played.release)
    jobs, ids = {job["id"]: job for job in text["jobs"]}, played.recorded["ids"]
    assert [jobs[ids[name]]["name"] for name in workload.NAMES] == workload.NAMES
    assert {request: jobs[ids[request]]["gpus"] for request in workload.GPU_REQUESTS} == workload.GPU_REQUESTS
    assert (jobs[ids["failed"]]["state"], jobs[ids["failed"]]["exit_code"]) == ("failed", 3)


def test_accounting_has_each_listed_run_under_the_same_name(played):
    poller, ids = played.poller(), played.recorded["ids"]
    listed = [job for job in msgspec.to_builtins(poller.poll().jobs) if job["id"] in ids.values()]
    with counting() as losses:
        runs = msgspec.to_builtins(poller.backend.finished_runs(0, 1))
    assert not losses.examples()
    assert set(map(run_of, listed)) <= set(map(run_of, runs))
    before, after = sorted((run for run in runs if run["id"] == ids["resized"]), key=run_of)
    assert before["end"] == after["start"]
    assert before["time_used"] + after["time_used"] == (after["end"] - before["start"]) / 1000


@pytest.mark.parametrize("submit", ["Submit", "Eligible"], ids=["with its submit time", "without"])
def test_a_resized_job_is_billed_once_for_each_second(tmp_path, submit):
    # As Slurm 24.11 recorded two nodes for 20 s, and then one for 27 s.
    (tmp_path / "saved").write_text(
        f"JobID|State|{submit}|Start|End|ElapsedRaw|CPUTimeRAW|AllocCPUS\n"
        "38|RESIZING|2026-12-29T03:18:54|2026-12-29T03:18:55|2026-12-29T03:19:15|20|40|2\n"
        "38|CANCELLED by 0|2026-12-29T03:19:15|2026-12-29T03:18:55|2026-12-29T03:19:42|47|47|1\n"
    )
    runs = read_saved(tmp_path / "saved", "UTC").records
    assert sum(run.cpus * run.time_used for run in runs) == 67
    assert sum(run.cpus * (run.end - run.start) / 1000 for run in runs) == 67


def test_shares_are_not_provided_where_sshare_prints_nothing(newest):
    newest.recorded["commands"]["sshare -nP -o Account,User,FairShare"] = ""
    assert newest.poller().poll().sources.keys() == {"nodes", "queues", "jobs", "statistics"}


def test_the_cancelled_rest_of_an_array_is_no_task(newest):
    array = newest.recorded["ids"]["array"]

    def cancel(answer):
        (rest,) = (job for job in answer["jobs"] if job["job_id"] == int(array))
        rest.update(job_state=["CANCELLED"], array_task_string="")

    edit_rest(newest, "jobs", cancel)
    tasks = {job.display_id or job.id: job.array_task for job in newest.poller(True).poll().jobs if job.array_id}
    assert tasks == {f"{array}_1": 1, f"{array}_2": 2, array: None}


@pytest.mark.parametrize(("cluster", "expected"), [("DISABLED", False), ("REQUEUE", True), (None, None)])
def test_a_partition_preempts_as_it_says_or_else_as_the_cluster_does(newest, cluster, expected):
    edit_rest(newest, "partitions", lambda answer: answer["partitions"][1].update(preempt_mode=["CANCEL"]))
    edit_rest(newest, "conf", lambda answer: answer["slurm_conf"].update(PreemptMode=[cluster]))
    if cluster is None:
        del newest.recorded["rest"]["conf"]
    assert [queue.preemption for queue in newest.poller(True).poll().queues] == [expected, True]


def test_text_that_imitates_another_jobs_record_gives_that_job_no_false_gpus(newest):
    victim, command = newest.recorded["ids"]["gres"], "scontrol --all --local -d show job"
    forged = f"JobId={victim} JobName=x\n   Socks/Node=*\n     Nodes=node2 CPU_IDs=0 Mem=100 GRES=gpu:2(IDX:2-3)\n"
    newest.recorded["commands"][command] += f"   Comment=\n{forged}"
    (job,) = (job for job in newest.poller().poll().jobs if job.id == victim)
    assert [(part.node, part.gpus, part.gpu_minors) for part in job.allocations] == [("node2", 2, None)]


def test_an_endless_share_costs_nothing(newest):
    newest.recorded["rest"]["shares"] = '{"shares":{"shares":[{"name":"info","fairshare":{"factor":0.5,"level":inf}}]}}'
    assert [(share.account, share.factor) for share in newest.poller(True).poll().shares] == [("info", 0.5)]


def test_any_unreadable_cell_but_the_id_and_state_costs_no_job_and_no_node(newest):
    whole = newest.poller().poll()
    counted = set()
    for program, source, naming in (
        ("squeue", "jobs", {"JobID", "State"}),
        ("sinfo", "nodes", {"NodeList", "StateComplete"}),
    ):
        rows = newest.recorded[program]
        for column in rows[0].keys() - naming:
            newest.recorded[program] = [{**row, column: "?[!"} for row in rows]
            snapshot = newest.poller().poll()
            assert [(job.id, job.state) for job in snapshot.jobs] == [(job.id, job.state) for job in whole.jobs], column
            assert [node.name for node in snapshot.nodes] == [node.name for node in whole.nodes], column
            assert not any(status.error or status.skipped_records for status in snapshot.sources.values()), column
            if snapshot.sources[source].lost_values:
                counted.add(column)
        newest.recorded[program] = rows
    assert counted >= {
        "exit_code",
        "StartTime",
        "TimeLimit",
        "NumCPUs",
        "tres-alloc",
        "NodeList",
        "CPUsState",
        "Memory",
    }


@pytest.mark.parametrize(("route", "naming"), [("jobs", {"job_id", "job_state"}), ("nodes", {"name", "state"})])
def test_a_json_field_of_a_new_form_costs_no_record(newest, route, naming):
    def names(snapshot):
        return [getattr(record, "id", record.name) for record in getattr(snapshot, route)]

    whole, answer = names(newest.poller(True).poll()), json.loads(newest.recorded["rest"][route])
    records = [dict.fromkeys(record, [[0.5]]) | {key: record[key] for key in naming} for record in answer[route]]  # noqa: RUF024
    newest.recorded["rest"][route] = json.dumps({**answer, route: records})
    newest.recorded["rest"]["diag"] = "{}"
    if route == "jobs":
        del newest.recorded["rest"]["nodes"]  # or busy nodes that no job names would look like PrivateData
    snapshot = newest.poller(True).poll()
    assert names(snapshot) == whole
    assert snapshot.sources[route].lost_values > 10 * len(whole)


def test_a_loss_is_logged_once_and_counted_at_every_poll(newest, caplog):
    poller = newest.poller()
    for row in newest.recorded["squeue"][:3]:
        row["TimeLimit"] = "PT5M"
    for _ in range(3):
        status = poller.poll().sources["jobs"]
        assert (status.error, status.lost_values) == (None, 3)
    assert [re.sub(" such as.*", "", message) for message in caplog.messages] == [
        "cannot read all of jobs: in TimeLimit, 'PT5M' is not a duration"
    ]


@pytest.mark.parametrize("column", ["JobID", "State"])
def test_a_skipped_job_is_not_taken_to_have_ended_and_others_still_end(newest, column):
    poller, rows = newest.poller(), newest.recorded["squeue"]
    before = {job.id: job for job in poller.poll().jobs}
    damaged, leaving = [row for row in rows if row["State"] == "RUNNING"][:2]
    job_id, damaged[column] = damaged["JobID"], "?!"
    snapshot = poller.poll()
    assert {job.id: job for job in snapshot.jobs} == before
    assert (snapshot.sources["jobs"].error, snapshot.sources["jobs"].skipped_records) == (None, 1)
    rows.remove(leaving)
    assert {job.id for job in poller.poll().jobs} == before.keys() - {leaving["JobID"]}
    rows.remove(damaged)
    assert {job.id for job in poller.poll().jobs} == before.keys() - {leaving["JobID"], job_id}


def test_a_mostly_unreadable_list_fails_its_source_alone_and_keeps_the_last_one(newest):
    poller, rows = newest.poller(), newest.recorded["squeue"]
    before = poller.poll()
    for row in rows[: len(rows) // 2 + 1]:
        row["State"] = "DANCING"
    after = poller.poll()
    assert [name for name, status in after.sources.items() if status.error] == ["jobs"]
    assert f"cannot read {len(rows) // 2 + 1} of the {len(rows)} records from squeue" in after.sources["jobs"].error
    assert after.jobs == before.jobs


def test_a_quiet_period_is_believed_only_if_accounting_shows_the_jobs_that_the_controller_lists(newest, monkeypatch):
    """Slurm 26.05 says that slurmdbd keeps nothing private, whether or not it does."""
    monkeypatch.setattr("os.geteuid", lambda: 61999)
    monkeypatch.setattr(sacct, "now_ms", lambda: (newest.recorded["time"] + 60) * 1000)
    poller, ended = newest.poller(), newest.recorded["sacct"]
    poller.poll()
    newest.recorded["sacct"] = []
    with pytest.raises(SchedulerError, match="PrivateData hides other users' jobs from 61999"):
        poller.backend.finished_runs(0, 1)
    newest.recorded["sacct"] = [row | {"State": "RUNNING", "End": "Unknown"} for row in ended]
    assert poller.backend.finished_runs(0, 1) == []
