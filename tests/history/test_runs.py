"""Runs from accounting and snapshots, and their join with what agents measured."""

import msgspec
import pytest

from nodetide_consumers.model.job_totals import run_state
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_schemas.sample import JobGpu
from nodetide_schemas.scheduler import Allocation, Job, JobStep, SourceStatus
from nodetide_schemas.settings.report import ReportSettings
from tests.history.make import DAY, GIB, HOUR, MINUTE, SECOND, T0, finding, finished, job, part, sample, snapshot, write


def runs(store):
    return store.query("SELECT job, source, state, started, ended FROM runs ORDER BY job, started")


def test_every_field_of_a_run_comes_back(store):
    special = {"queues": ["gpu"], "gpu_models": {"a100": 2}, "tres": {"billing": 4.5}, "held": False}
    special |= {"array_ranges": [(1, 9, 2)], "submit_options": {"mem": "1M"}}
    special |= {"depends_on": None, "not_before": None}  # only a pending job has these
    special["allocations"] = [Allocation(node="n1", cpus=2, gpu_minors=[0])]
    special["steps"] = [JobStep(name="0", title="gmx")]
    fields = {
        field.name: f"{field.name}'; --%s?" if "str" in str(field.type) else number
        for number, field in enumerate(msgspec.structs.fields(Job), 1)
    }
    run = msgspec.structs.replace(finished(), job=Job(**fields | special))
    assert store.write_runs([run]) == 1
    assert [stored.job for stored in store.job_runs(run.job.id)] == [run.job]


def test_a_later_record_corrects_an_earlier_one_in_any_order(store):
    first, second = finished(cpu_s=1.0), finished(cpu_s=2.0, ts=T0 + 2 * DAY)
    assert [store.write_runs(batch) for batch in ([first], [second, first], [first])] == [1, 0, 0]
    assert store.query("SELECT cpu_s FROM runs") == [(2,)]
    assert store.newest_run_end() == T0 + HOUR


def test_a_repeated_record_still_outranks_an_older_one(store):
    for cpu_s, day in ((2.0, 1), (2.0, 3), (1.0, 2)):
        store.write_runs([finished(cpu_s=cpu_s, ts=T0 + day * DAY)])
    assert store.query("SELECT cpu_s FROM runs") == [(2,)]


def test_a_running_run_is_stored_until_accounting_replaces_it(store):
    store.write_snapshot(snapshot([job(), job("8", "pending", start=None)]), T0 + MINUTE)
    assert runs(store) == [("7", "snapshot", "running", T0, None)]
    assert (store.jobs_seen(), store.newest_run_end()) == (T0 + MINUTE, None)
    assert store.write_runs([finished()]) == 1
    store.write_snapshot(snapshot([job()]), T0 + 2 * MINUTE)  # the scheduler topic may lag
    assert runs(store) == [("7", "accounting", "completed", T0, T0 + HOUR)]


def test_a_run_that_vanishes_ends_when_it_was_last_seen(store):
    failing = {"jobs": SourceStatus(read_at=T0, error="squeue timed out")}
    for minute, content in enumerate([snapshot([job()]), snapshot([job()]), snapshot(sources=failing)], 1):
        store.write_snapshot(content, T0 + minute * MINUTE)
    assert runs(store) == [("7", "snapshot", "running", T0, None)]
    store.write_snapshot(snapshot(), T0 + HOUR)
    assert runs(store) == [("7", "snapshot", "unknown", T0, T0 + 2 * MINUTE)]
    store.write_snapshot(snapshot([job()]), T0 + 2 * HOUR)
    assert runs(store) == [("7", "snapshot", "running", T0, None)]
    store.write_snapshot(snapshot([job(state="failed", end=T0 + 150 * MINUTE)]), T0 + 3 * HOUR)
    store.write_snapshot(snapshot(), T0 + 4 * HOUR)
    assert runs(store) == [("7", "snapshot", "failed", T0, T0 + 150 * MINUTE)]


@pytest.mark.parametrize("accounted", [False, True])
def test_an_ended_job_that_stays_listed_is_not_summed_again(store, monkeypatch, accounted):
    listed = snapshot([job(state="completed", end=T0 + HOUR)])
    store.write_snapshot(listed, T0 + HOUR)
    store.write_runs([finished()] if accounted else [])
    monkeypatch.setattr("nodetide_consumers.store.runs.read_lives", lambda *_: pytest.fail("it was summed again"))
    store.write_snapshot(listed, T0 + HOUR + MINUTE)
    assert runs(store) == [("7", "accounting" if accounted else "snapshot", "completed", T0, T0 + HOUR)]


def test_a_vanished_run_takes_the_last_word_of_a_later_snapshot(store):
    for hour, jobs in enumerate([[job()], [], [job(state="failed", end=T0 + MINUTE)]], 1):
        store.write_snapshot(snapshot(jobs), T0 + hour * HOUR)
    assert runs(store) == [("7", "snapshot", "failed", T0, T0 + MINUTE)]


@pytest.mark.parametrize("difference", [{"start": T0 + 3 * SECOND}, {"start": T0 + 5 * MINUTE}, {"submit": T0 - HOUR}])
@pytest.mark.parametrize("accounting_first", [False, True])
def test_a_run_counts_once_when_its_two_sources_disagree(store, difference, accounting_first):
    steps = [
        lambda: store.write_snapshot(snapshot([job()]), T0 + MINUTE),
        lambda: store.write_runs([finished(**difference)]),
    ]
    for step in steps[::-1] if accounting_first else steps:
        step()
    assert store.query("SELECT source FROM runs") == [("accounting",)]


@pytest.mark.parametrize("order", ["samples first", "runs first", "not rolled up"])
def test_a_requeued_job_keeps_each_run_apart(store, order):
    again = T0 + 70 * SECOND
    samples = [sample(n, jobs=[part(cpu_s=10.0 * n, mem=n * GIB, oom_kills=n // 5)]) for n in range(1, 6)]
    samples += [sample(n, jobs=[part(since=again, cpu_s=2.0 * n, mem=GIB, oom_kills=0)]) for n in range(8, 13)]
    records = [finished(state="requeued", end=T0 + MINUTE), finished(submit=T0 + MINUTE, start=again)]
    if order == "runs first":
        store.write_runs(records)
    write(store, samples)
    if order != "not rolled up":
        store.roll_up()
    store.write_runs(records)

    found = [(r.job.state, r.usage.cpu_s, r.usage.mem_peak, r.usage.oom_kills) for r in store.job_runs("7")]
    assert found == [("requeued", 50, 5 * GIB, 1), ("completed", 24, GIB, 0)]
    measured = store.query("SELECT measured_cpu_s, measured_mem_peak FROM runs ORDER BY started")
    assert measured == [(50, 5 * GIB), (24, GIB)]
    assert store.job_history("7").values["mem"] == [GIB] * 5
    assert store.job_history("7", until=T0 + MINUTE).values["mem"] == [n * GIB for n in range(1, 6)]


def test_a_run_sums_its_nodes_and_its_lives(store):
    def on(node, seq, since, **fields):
        gpus = [JobGpu(uuid="a", util=0.5, mem=GIB), JobGpu(uuid="b", util=1.0, mem=GIB)]
        return sample(seq, node, jobs=[part(since=since, gpus=gpus, power_w=100.0, **fields)])

    first = on("n1", 1, T0, cpu_s=30.0, cpus_used=3.0, mem=6, mem_shared=1, mem_cache=9)
    second = on("n1", 2, T0 + 15_000, cpu_s=5.0, cpus_used=1.0, mem=4, mem_shared=3, mem_cache=2)
    write(store, [first, second, on("n2", 1, T0, cpu_s=7.0, cpus_used=0.5, mem=10, mem_shared=0)])
    store.write_runs([finished()])

    (run,) = store.job_runs("7")
    n1, total = run.by_node["n1"], run.usage
    assert (n1.cpu_s, n1.cpus_used, n1.mem_peak, n1.mem_anon_peak, n1.mem_shared_peak) == (35, 2, 6, 5, 3)
    assert (total.cpu_s, total.cpus_used, total.mem_peak, total.mem_cache_peak, total.oom_kills) == (
        42,
        2.5,
        16,
        9,
        None,
    )
    assert (total.gpus, total.gpu_s, total.gpu_mem_peak, total.energy_j) == (4, 45, 4 * GIB, 3000)
    columns = "measured_nodes, measured_cpu_s, measured_mem_peak, measured_gpu_s, measured_energy_j, measured_until"
    assert store.query(f"SELECT {columns} FROM runs") == [(2, 42, 16, 45, 3000, T0 + 20 * SECOND)]


def test_a_reused_id_does_not_inherit_old_samples(store):
    write(store, [sample(0, node, jobs=[part(cpu_s=9.0, name="old")]) for node in ("n1", "n2")])
    store.write_runs([finished(user="ben", submit=T0 + HOUR, start=T0 + HOUR, end=T0 + 2 * HOUR)])
    old, new = store.job_runs("7")
    assert (old.source, old.user, old.name, old.job, old.usage.cpu_s) == ("samples", "ana", "old", None, 18)
    assert (new.user, new.usage) == ("ben", None)


def test_runs_are_found_by_display_id_and_array(store):
    store.write_runs([finished(id, display_id=f"21_{n}", array_id="21") for n, id in enumerate(["22", "23", "21"])])
    write(store, [sample(1, jobs=[part("23", cpus_used=1.0)])])
    assert [run.id for run in store.job_runs("21")] == ["21", "22", "23"]
    assert [run.id for run in store.job_runs("21_1")] == ["23"]
    assert store.job_history("21_1").values["cpus_used"] == [1]
    assert store.job_runs("99") == []


def test_findings_by_job_node_user_and_time(store):
    idle = finding(job="7", user="ana", nodes=["n1", "n2"], evidence={"cpus_used": 0.01})
    gpu = finding("node_gpu_errors/n2", T0 + HOUR, nodes=["n2"], jobs=["8"])
    resolved = msgspec.structs.replace(idle, resolved=T0 + MINUTE)
    for batch in ([idle, gpu], [resolved, idle], [idle]):
        store.write_findings(batch)

    assert store.findings() == store.findings(nodes=["n2"]) == [gpu, resolved]
    assert store.findings(jobs=["7"]) == store.findings(user="ana") == store.findings(until=T0) == [resolved]
    assert store.findings(jobs=["8"]) == store.findings(since=T0 + 2 * MINUTE) == store.open_findings() == [gpu]
    assert store.findings(jobs=["7"], nodes=["n3"]) == store.findings(jobs=[]) == []

    reopened = finding(opened=T0 + 2 * HOUR)
    store.write_findings([reopened, resolved])
    assert store.open_findings() == [reopened, gpu]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_later_record_keeps_what_accounting_does_not_track(store, at_once):
    first = finished(gpus=4, gpu_models={"a100": 4}, exit_code=137, account="old")
    again = finished(gpus=0, exit_code=9, account="new", ts=first.ts + 1)
    for batch in [[again, first]] if at_once else [[first], [again]]:
        store.write_runs(batch)

    assert store.query("SELECT gpus, gpu_models, exit_code, account FROM runs") == [(4, '{"a100":4}', 137, "new")]


def test_a_snapshots_gpus_outlast_accounting_that_has_none(store):
    store.write_snapshot(snapshot([job(gpus=4)]), T0)
    store.write_runs([finished(gpus=0), finished("8", gpus=0)])

    assert store.query("SELECT source, gpus FROM runs ORDER BY job") == [("accounting", 4), ("accounting", 0)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_record_without_its_submit_time_or_raw_id_is_the_same_run(store, order):
    records = [finished("21_3", submit=None), finished("29", display_id="21_3")]

    assert [store.write_runs([record]) for record in records[::order]] == [1, 0]
    assert store.query("SELECT job, submitted FROM runs") == [("29", T0 - MINUTE)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_run_after_a_resize_replaces_the_record_that_had_the_first_runs_start(store, order):
    resized = T0 + 20 * SECOND
    records = [finished(submit=resized, start=T0), finished(submit=resized, start=resized)]
    store.write_runs([finished(state="resized", end=resized)])

    assert [store.write_runs([record]) for record in records[::order]] == [1, 0]
    assert store.query("SELECT started, ended FROM runs ORDER BY ended") == [(T0, resized), (resized, T0 + HOUR)]


def of_htcondor(message):
    return msgspec.structs.replace(message, scheduler="htcondor")


def test_an_htcondor_run_with_no_record_is_not_taken_for_the_next_one(store):
    store.write_snapshot(of_htcondor(snapshot([job("2.0")])), T0 + MINUTE)
    store.write_snapshot(of_htcondor(snapshot()), T0 + 2 * MINUTE)
    store.write_runs([of_htcondor(finished("2.0", start=T0 + 3 * MINUTE))])
    assert [(run.source, run.job.start) for run in store.job_runs("2")] == [
        ("snapshot", T0),
        ("accounting", T0 + 3 * MINUTE),
    ]


@pytest.mark.parametrize(
    ("scheduler", "accounted", "reported", "expected"),
    [("htcondor", True, 3.0, 14.9), ("htcondor", True, 16.0, 16), ("pbs", False, 0.0, 14.9), ("pbs", True, 3.0, 14.9)],
)
def test_cpu_time_is_the_larger_of_the_schedulers_and_the_agents(store, scheduler, accounted, reported, expected):
    write(store, [sample(3, jobs=[part(cpu_s=14.9)])])
    for minute, jobs in ((1, [job(cpus=1, cpu_s=reported)]), (2, [])):
        store.write_snapshot(msgspec.structs.replace(snapshot(jobs), scheduler=scheduler), T0 + minute * MINUTE)
    if accounted:
        store.write_runs([msgspec.structs.replace(finished(cpus=1, cpu_s=reported), scheduler=scheduler)])

    assert [(run.job.cpu_s, run_state(run, T0).cpu_s) for run in store.job_runs("7")] == [(reported, expected)]
    (row,) = usage_report(store, ReportRequest(), ReportSettings()).rows
    assert row["cpu_hours_used"] * 3600 == pytest.approx(expected, abs=1e-3)


def test_the_measured_peak_is_the_most_that_was_in_memory_and_swap_together(store):
    held = [(3 * GIB, None), (2 * GIB, 6 * GIB), (4 * GIB, GIB)]
    write(store, [sample(seq, jobs=[part(mem=mem, mem_swap=swap)]) for seq, (mem, swap) in enumerate(held)])
    store.write_runs([finished()])
    assert store.query("SELECT measured_mem_peak FROM runs") == [(8 * GIB,)]
    assert store.job_runs("7")[0].usage.mem_peak == 8 * GIB


def test_an_address_that_the_poller_learns_at_a_later_poll_is_stored(store):
    for number, address in enumerate((None, "ana@example.org", None)):
        store.write_snapshot(snapshot([job(mail_user=address)]), T0 + number * MINUTE)
    store.write_runs([finished()])
    assert store.query("SELECT source, mail_user FROM runs") == [("accounting", "ana@example.org")]
