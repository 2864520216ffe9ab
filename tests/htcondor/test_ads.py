"""What HTCondor 25.14 printed, in ./sid, read by the poller and as saved files.

Job 1.0 used 2.3, 4.3 and 1.3 CPU seconds in three runs, and was evicted twice. HTCondor counts whole seconds.
In waiting.json, 2.0 is held for its memory and 3.0 for its time, 4.0 asks with expressions, and 5 has 50 jobs.
"""

import json
import shlex
from pathlib import Path

import pytest

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.losses import counting
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_consumers.standins.lrms.describe import describe
from nodetide_schemas.lrms import options_from_query
from nodetide_schemas.scheduler import run_key
from tests.schedulers.clusters import Site

CAPTURES = Path(__file__).with_name("sid")
MIB = 2**20
NO_EPOCHS = "echo 'Error: No Job Run Instance recordings to read.' >&2; exit 1"
THREE_RUNS = [("requeued", 2, 9), ("requeued", 4, 12), ("completed", 1, 5)]


def ads(name):
    return json.loads((CAPTURES / f"{name}.json").read_text())


class Pool:
    """Plays ads to one poller."""

    def __init__(self, site):
        self.site = site
        site.play("htcondor")
        self.requests(f"cat {shlex.quote(str(CAPTURES / 'waiting-requests.txt'))}")
        self.poller = site.poller()

    def _printing(self, content):
        path = self.site.folder / f"{len(list(self.site.folder.iterdir()))}.json"
        path.write_text(json.dumps(content))
        return f"cat {shlex.quote(str(path))}"

    def requests(self, body):
        self.site.answer("condor_q *-af*", body)

    def poll(self, queue):
        self.site.answer("condor_q *-json*", self._printing(queue))
        self.snapshot = self.poller.poll()
        return {job.id: job for job in self.snapshot.jobs}

    def runs(self, history=(), epochs=NO_EPOCHS, since=0):
        epochs = epochs if isinstance(epochs, str) else self._printing(epochs)
        self.site.script("condor_history", f'if [ "$1" = -epochs ]; then {epochs}; else {self._printing(history)}; fi')
        with counting() as self.losses:
            return sorted(self.poller.backend.finished_runs(since, 2**50), key=run_key)


@pytest.fixture
def pool(tmp_path, monkeypatch):
    return Pool(Site(tmp_path / "site").install(monkeypatch))


def outline(runs):
    return [(run.state, run.cpu_s, run.time_used) for run in runs]


@pytest.mark.parametrize("epochs", [ads("epochs"), NO_EPOCHS], ids=["with epochs", "without"])
def test_every_run_has_its_own_cpu_time_under_its_snapshots_key(pool, epochs):
    seen = [pool.poll(ads(f"run-{number}"))["1.0"] for number in (1, 2, 3)]
    pool.poll([])

    runs = pool.runs(ads("history"), epochs)

    assert list(map(run_key, runs)) == list(map(run_key, seen))
    assert outline(runs) == THREE_RUNS
    assert (pool.losses.values, pool.losses.skipped) == ({}, [])


def test_a_running_job_has_no_cpu_time_until_htcondor_has_any(pool):
    job = pool.poll(ads("run-2"))["1.0"]
    assert (job.state, job.restarts, job.cpu_s, job.mem_peak) == ("running", 1, None, None)


def test_a_poller_that_starts_during_the_second_run_still_tells_of_all(pool):
    for number in (2, 3):
        pool.poll(ads(f"run-{number}"))
    runs = pool.runs(ads("history"))
    assert outline(runs) == THREE_RUNS
    assert [run.node_list for run in runs] == ["node1"] * 3


def test_runs_that_cannot_be_told_apart_are_not_guessed(pool):
    pool.poll(ads("run-1"))
    pool.poll(ads("run-3"))
    assert outline(pool.runs(ads("history"))) == THREE_RUNS[2:]


@pytest.mark.parametrize(("holds", "state"), [(1, "out_of_memory"), (0, "requeued")])
def test_a_hold_that_was_released_between_polls_belongs_only_to_the_run_that_it_ended(pool, holds, state):
    released = {"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "NumHolds": 1}
    pool.poll([ads("run-2")[0] | released | {"NumHolds": 1 - holds}])
    pool.poll([ads("run-3")[0] | released])
    assert pool.runs()[1].state == state


def test_a_saved_epoch_history_has_every_run():
    assert outline(sorted(read_saved(CAPTURES / "epochs.json").records, key=run_key)) == THREE_RUNS


def test_an_epoch_history_that_cannot_be_read_is_a_failure(pool):
    with pytest.raises(SchedulerError, match="Permission denied"):
        pool.runs(epochs="echo 'Error opening history file epoch_history: Permission denied' >&2; exit 1")


def test_a_job_that_is_held_for_a_limit_is_its_killed_run(pool):
    jobs = pool.poll(ads("waiting"))

    assert {job.id: (job.state, job.reason) for job in jobs.values() if job.held} == {
        "2.0": ("out_of_memory", "held (code 21): it used more memory than it asked for"),
        "3.0": ("timeout", "held (code 47): it ran for longer than its allowed_execute_duration"),
        "4.0": ("pending", "held (code 15): it was submitted on hold"),
        "6.0": ("pending", "held (code 12): its output files could not be transferred"),
    }
    assert (jobs["2.0"].mem, jobs["2.0"].node_list, jobs["2.0"].time_used) == (128 * MIB, "node1", 5)
    assert [(run.id, run.state) for run in pool.runs()] == [
        ("2.0", "out_of_memory"),
        ("3.0", "timeout"),
        ("6.0", "requeued"),
    ]
    described = describe(pool.snapshot, options_from_query("condor", [], [], ["2", "5.30"]), {})
    assert [job["status"] for job in described["jobs"].values()] == ["H", "Q"]
    assert described["cluster"]["queuedjobs"] == 54


@pytest.mark.parametrize(
    ("code", "subcode", "state", "reason"),
    [
        (34, 102, "out_of_memory", "held (code 34): it used more memory than it asked for"),
        (34, 0, "out_of_memory", "held (code 34): it used more memory than it asked for"),
        (34, 104, "pending", "held (code 34): it used more disk than it asked for"),
        (21, 0, "pending", "held (code 21): the policy of the machine that ran it asked for that"),
        (999, 102, "pending", "held (code 999)"),
    ],
)
def test_only_a_hold_for_memory_is_out_of_memory(pool, code, subcode, state, reason):
    job = pool.poll([ads("waiting")[0] | {"HoldReasonCode": code, "HoldReasonSubCode": subcode}])["2.0"]
    assert (job.state, job.held, job.reason) == (state, True, reason)


def test_a_held_job_that_is_still_shutting_down_has_no_finished_run(pool):
    job = pool.poll([ads("run-1")[0] | {"JobStatus": 5, "HoldReasonCode": 47}])["1.0"]
    assert (job.state, job.held, pool.runs()) == ("pending", True, [])


def test_removing_a_held_job_weeks_later_changes_neither_its_runs_end_nor_its_verdict(pool):
    held = pool.poll(ads("waiting"))["2.0"]
    (ad,) = ads("removed")
    ad["EnteredCurrentStatus"] += 21 * 86_400

    (run,) = pool.runs([ad], since=ad["EnteredCurrentStatus"] * 1000)

    assert (run_key(run), run.end, run.state) == (run_key(held), held.end, "out_of_memory")
    assert (run.held, run.cancelled_by) == (False, "condor")


def test_jobs_that_are_not_materialized_yet_are_counted(pool):
    tasks = [job for job in pool.poll(ads("waiting")).values() if job.array_id == "5"]
    assert [(task.display_id or task.id, task.count) for task in tasks] == [("5.0", 1), ("5.1", 1), ("5.2-49", 48)]
    assert [task.array_ranges for task in tasks] == [None, None, [(2, 49, 1)]]


def test_an_expression_is_evaluated_and_is_not_unreadable(pool):
    job = pool.poll(ads("waiting"))["4.0"]
    assert (job.cpus, job.mem, job.gpus) == (2, 300 * MIB, None)
    assert pool.snapshot.sources["jobs"].loss is None


def test_expressions_that_cannot_be_evaluated_cost_only_themselves(pool):
    pool.requests("echo 'the schedd is busy' >&2; exit 1")
    job = pool.poll(ads("waiting"))["4.0"]
    assert (job.cpus, job.mem, job.held) == (None, None, True)
    assert "the schedd is busy" in pool.snapshot.sources["jobs"].loss


def test_a_finished_run_that_asked_with_an_expression_asked_for_what_it_got(pool):
    (ad,) = ads("history")
    del ad["CpusProvisioned"]
    ad |= {"RequestCpus": "/Expr(TotalCpus)/", "MachineAttrCpus0": 8, "RequestMemory": "/Expr(MemoryUsage * 2)/"}
    (run,) = pool.runs([ad])
    assert (run.cpus, run.cpus_req, run.mem_req) == (8, 8, 128 * MIB)


def test_an_unreadable_value_costs_only_itself_and_is_counted(pool):
    (ad,) = ads("run-1")
    job = pool.poll([ad | {"RequestMemory": "lots", "JobPrio": "high"}])["1.0"]

    assert (job.state, job.mem_req, job.priority, job.mem, job.cpus) == ("running", None, None, 128 * MIB, 1)
    source = pool.snapshot.sources["jobs"]
    assert (source.error, source.lost_values, source.skipped_records) == (None, 2, 0)
    assert "requestmemory" in source.unreadable


def test_a_job_with_an_unknown_state_keeps_its_last_record_and_one_with_no_id_is_skipped(pool):
    (ad,) = ads("run-1")
    before = pool.poll([ad])["1.0"]

    jobs = pool.poll([ad | {"JobStatus": 99}, ad | {"ProcId": "x"}, *ads("waiting")])

    assert jobs["1.0"] == before
    assert pool.snapshot.sources["jobs"].skipped_records == 2


def test_a_finished_run_whose_start_is_unreadable_is_skipped(pool):
    (ad,) = ads("history")
    assert [run.id for run in pool.runs([ad | {"JobCurrentStartDate": "noon"}, *ads("removed")])] == ["2.0"]
    assert len(pool.losses.skipped) == 1
