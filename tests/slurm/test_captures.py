"""Every captured Slurm file, through `nodetide inspect`. The totals were worked out from the files with jq and awk."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

from nodetide.commands.inspect import command as inspect
from nodetide_agent.poller.schedulers.slurm import jobs
from nodetide_agent.poller.schedulers.slurm.resources import Resources, parse_tres
from nodetide_agent.poller.schedulers.slurm.submit_options import Asked
from nodetide_schemas.scheduler import Job

MIB = 1 << 20
LAB = "lab/captures/slurm-22.05"
LAB_ENDS = {"completed": 22, "failed": 1, "out_of_memory": 1, "timeout": 1}
LAB_BUSY = {"completed": 2, "failed": 1, "out_of_memory": 1, "running": 19, "suspended": 1}

# CPUs, MiB and GPUs, each configured and allocated, and the nodes by state.
NODES = {
    "json-rivos/sinfo-21.08.json": (256, 4, 2000000, 114688, 0, 0, {"allocated": 1, "down": 1, "idle": 1, "mixed": 1}),
    "rest-23.02/slurm-nodes.json": (200, 190, 100, 0, 0, 0, {"allocated": 95, "down": 1, "idle": 4}),
    "rest-24.05/slurm-node-draining.json": (64, 1, 131072, 512, 0, 0, {"mixed": 1}),
    "rest-24.05/slurm-nodes.json": (6400, 0, 13107200, 0, 0, 0, {"idle": 100}),
    "rest-24.11/slurm-nodes.json": (320, 0, 1572864, 0, 12, 0, {"down": 1, "idle": 5}),
    "rest-25.11/slurm-node-draining.json": (64, 13, 131072, 6656, 0, 0, {"mixed": 1}),
    "rest-25.11/slurm-node-with-gpus-model-mixed.json": (32, 1, 524288, 1024, 4, 1, {"mixed": 1}),
    "rest-25.11/slurm-nodes.json": (
        384,
        110,
        2621440,
        56320,
        16,
        0,
        {"allocated": 1, "down": 1, "idle": 5, "mixed": 1},
    ),
    "text-26.05.2/scontrol_nodes.txt": (640, 26, 317340, 49152, 40, 0, {"mixed": 5, "idle": 15}),
    "text-misc/scontrol_nodes.txt": (224, 14, 111069, 29179, 0, 0, {"mixed": 3, "idle": 4}),
    "busy/sinfo.json": (64, 28, 16000, 3824, 8, 5, {"down": 1, "mixed": 3}),
    "busy/scontrol-node*": (64, 29, 16000, 3924, 8, 5, {"down": 1, "mixed": 2, "allocated": 1}),
    "finished/sinfo.json": (64, 0, 16000, 0, 8, 0, {"down": 1, "idle": 3}),
    "finished/scontrol-node*": (64, 0, 16000, 0, 8, 0, {"down": 1, "idle": 3}),
}
# Partitions, those that are up, those that preempt, CPUs, and minutes of time limit.
QUEUES = {
    "rest-23.02/slurm-partitions.json": (3, 3, 0, 200, 70),
    "rest-24.05/slurm-partitions.json": (4, 4, 0, 28416, 80),
    "rest-2[45].11/slurm-partitions.json": (2, 2, 0, 320, 240),
    "text-gcm/scontrol.txt": (3, 3, 2, 643424, 28800),
    "text-osc/owens_partitions.txt": (15, 14, 0, 140888, 79800),
    "*/scontrol-partition*": (2, 2, 0, 80, 2880),
}
# CPUs and MiB of all records, GPUs of running jobs, and the records by state.
JOBS = {
    "json-rivos/squeue-21.08.json": (2, 195072, 0, {"pending": 1, "running": 1}),
    "rest-23.02/slurm-jobs.json": (1184, 928, 0, {"completed": 1, "pending": 26, "running": 3}),
    "rest-24.05/slurm-jobs.json": (
        409,
        209408,
        0,
        {"completed": 8, "failed": 1, "pending": 1, "running": 3, "timeout": 1},
    ),
    "rest-24.11/slurm-jobs.json": (
        405,
        207360,
        0,
        {"cancelled": 2, "completed": 3, "failed": 1, "pending": 2, "running": 7, "timeout": 1},
    ),
    "rest-25.11/slurm-jobs.json": (
        157,
        80384,
        0,
        {"cancelled": 1, "completed": 7, "failed": 1, "pending": 1, "running": 4, "timeout": 1},
    ),
    "rest-24.05/slurm-job-gpus-multi-nodes.json": (2, 1024, 8, {"running": 1}),
    "rest-24.11/slurm-job-gpus-multi-nodes.json": (2, 1024, 12, {"running": 1}),
    "rest-25.11/slurm-job-gpus-multi-nodes.json": (2, 1024, 8, {"running": 1}),
    "rest-24.05/slurm-job-gpus-multi-types.json": (1, 512, 1, {"running": 1}),
    "rest-24.11/slurm-job-gpus-multi-types.json": (1, 512, 2, {"running": 1}),
    "rest-25.11/slurm-job-gpus-multi-types.json": (1, 512, 1, {"running": 1}),
    "text-firecrest/scontrol_show_job.txt": (288, 450 << 10, 4, {"running": 1}),
    "busy/squeue.json": (67, 7724, 5, {**LAB_BUSY, "cancelled": 12, "pending": 4}),
    "busy/scontrol-job*": (67, 7724, 5, {**LAB_BUSY, "cancelled": 12, "pending": 4, "completed": 1, "running": 20}),
    "finished/squeue.json": (69, 7924, 0, {**LAB_ENDS, "cancelled": 15, "pending": 2}),
    "finished/scontrol-job*": (69, 7924, 0, {**LAB_ENDS, "cancelled": 15, "pending": 2}),
}
# CPUs, MiB, seconds elapsed, CPU seconds of the runs that have ended, and the runs by state.
RUNS = {
    "rest-23.02/slurmdb-job-completed.json": (128, 0, 360, 0, {"completed": 1}),
    "rest-24.05/slurmdb-job-completed.json": (1, 512, 1, 0, {"completed": 1}),
    "rest-24.05/slurmdb-job-gpus-running.json": (0, 0, 0, 0, {"pending": 1}),
    "rest-24.05/slurmdb-job-timeout.json": (1, 512, 83, 0, {"timeout": 1}),
    "rest-24.11/slurmdb-job-completed.json": (32, 16384, 61, 0, {"completed": 1}),
    "rest-24.11/slurmdb-job-gpus-running.json": (1, 512, 1, 0, {"running": 1}),
    "rest-24.11/slurmdb-job-timeout.json": (1, 512, 65, 0, {"timeout": 1}),
    "rest-25.11/slurmdb-job-completed.json": (4, 2048, 30, 0, {"completed": 1}),
    "rest-25.11/slurmdb-job-gpus-running.json": (1, 512, 0, 0, {"running": 1}),
    "rest-25.11/slurmdb-job-timeout.json": (1, 512, 82, 0, {"timeout": 1}),
    "text-gcm/sacct-invalid-utf8.txt": (2, 128 << 10, 99 + 7212, 1.112 + 7542, {"failed": 1, "timeout": 1}),
    "text-gcm/sacct-multiple-multiline.txt": (
        14336,
        0,
        79396 + 87356,
        (1784 + 650) * 86400 + 76895 + 81355,
        {"failed": 1, "requeued": 1},
    ),
    # These two hold only steps.
    "text-gcm/sacct.txt": (0, 0, 0, 0, {}),
    "text-gcm/sacct-running.txt": (0, 0, 0, 0, {}),
    "busy/sacct.json": (64, 7324, 862, 2.218, {**LAB_BUSY, "cancelled": 11, "pending": 1, "requeued": 1}),
    "busy/sacct-us-epoch.txt": (64, 7324, 843, 2.21, {**LAB_BUSY, "cancelled": 11, "pending": 1, "requeued": 1}),
    "busy/sacct-pipe.txt": (
        64,
        7324,
        843,
        2.204,
        {**LAB_BUSY, "cancelled": 11, "pending": 1, "requeued": 1, "completed": 1, "running": 20},
    ),
    "busy/sacct-no-duplicates.txt": (0, 0, None, 0, {**LAB_BUSY, "cancelled": 11, "pending": 1}),
    "finished/sacct.json": (66, 7524, 1422, 26.03, {**LAB_ENDS, "cancelled": 13, "requeued": 1}),
    "finished/sacct-[pu]*": (66, 7524, 1422, 26.01, {**LAB_ENDS, "cancelled": 13, "requeued": 1}),
    "finished/sacct-no-duplicates.txt": (0, 0, None, 0, {**LAB_ENDS, "cancelled": 13}),
    "finished/sacct-by-id.txt": (0, 0, None, 0, {"cancelled": 4, "completed": 2}),
}
# Threads, microseconds of the mean main and backfill cycles, and jobs backfilled.
STATISTICS = {
    "json-rivos/sdiag-23.02.json": (3, 30921, 2382553, 2488),
    "json-rivos/sdiag-24.05.json": (2, 66, 0, 0),
    "text-26.05.2/scheduler.txt": (1, 796, None, 0),
    "text-vpenso/sdiag.txt": (3, 74593, 1960820, 111544),
    "busy/sdiag.txt": (3, 1171, 1355, 9),
    "finished/sdiag.txt": (3, 682, 1003, 9),
}
# sstat prints columns of sacct, and cannot be told from it.
REFUSALS = {"rest-25.11/slurm-job-unfound.json": "Invalid job id", "busy/sstat.txt": "no State column"}


def files(shared, pattern):
    found = [*(shared / "corpus/slurm").glob(pattern), *(shared / LAB).glob(pattern)]
    assert found
    return [path for path in found if path.is_file()]


def inspected(shared, pattern):
    """Give the records of each file."""
    for path in files(shared, pattern):
        result = CliRunner().invoke(inspect, [str(path), "--timezone", "UTC"], catch_exceptions=False)
        yield [json.loads(line) for line in result.stdout_bytes.splitlines()]


def total(records, field):
    return sum(record.get(field, 0) for record in records)


def states(records):
    return Counter(record["state"] for record in records)


@pytest.mark.parametrize("pattern", NODES)
def test_nodes(shared, pattern):
    units = {"cpus": 1, "cpus_alloc": 1, "mem": MIB, "mem_alloc": MIB, "gpus": 1, "gpus_alloc": 1}
    for nodes in inspected(shared, pattern):
        assert (*(total(nodes, field) / unit for field, unit in units.items()), states(nodes)) == NODES[pattern]


@pytest.mark.parametrize("pattern", QUEUES)
def test_partitions(shared, pattern):
    for queues in inspected(shared, pattern):
        sums = (total(queues, field) for field in ("available", "preemption", "cpus"))
        assert (len(queues), *sums, total(queues, "time_limit") / 60) == QUEUES[pattern]


@pytest.mark.parametrize("pattern", JOBS)
def test_jobs(shared, pattern):
    for listed in inspected(shared, pattern):
        gpus = total([job for job in listed if job["state"] == "running"], "gpus")
        assert (total(listed, "cpus"), total(listed, "mem") / MIB, gpus, states(listed)) == JOBS[pattern]


@pytest.mark.parametrize("pattern", RUNS)
def test_accounting(shared, pattern):
    cpus, mem, elapsed, cpu_s, by_state = RUNS[pattern]
    for runs in inspected(shared, pattern):
        assert (total(runs, "cpus"), total(runs, "mem") / MIB, states(runs)) == (cpus, mem, by_state)
        assert elapsed is None or total(runs, "time_used") == elapsed
        assert total(runs, "cpu_s") == pytest.approx(cpu_s, abs=0.025)  # sacct cuts each to milliseconds


@pytest.mark.parametrize("pattern", STATISTICS)
def test_statistics(shared, pattern):
    ((record,),) = inspected(shared, pattern)
    units = {"threads": 1, "mean_cycle_s": 1e6, "backfill_mean_cycle_s": 1e6, "backfilled_since_start": 1}
    figures = record["values"]
    found = tuple(round(figures[name] * unit) if name in figures else None for name, unit in units.items())
    assert found == STATISTICS[pattern]


def test_every_other_file_is_refused_with_the_cause_or_the_list_of_formats(shared):
    read = {path for table in (NODES, QUEUES, JOBS, RUNS, STATISTICS) for name in table for path in files(shared, name)}
    others = {path for path in files(shared, "*/*") if "cgroup" not in path.parent.name and path.suffix != ".gz"} - read
    assert len(others) > 50
    for path in others | set((shared / LAB).glob("*.txt")):
        error = CliRunner().invoke(inspect, [str(path)]).exception
        assert REFUSALS.get(f"{path.parent.name}/{path.name}", "slurm: sacct -P, with its header") in str(error), path


def test_a_failed_job_whose_exit_code_the_json_lost_is_not_given_0(shared):
    (runs,) = inspected(shared, "finished/sacct.json")
    assert [(run["id"], run.get("exit_code")) for run in runs if run["state"] == "failed"] == [("18", None)]


def test_every_way_of_asking_for_gpus_pending_and_running(shared):
    held = [1, 2, 2, 2, 4, 3, 1, 2, 2, 1, 4]
    rows = [line.split("|") for line in (shared / LAB / "gpu-requests.txt").read_text().splitlines()[1:]]
    assert len(rows) == 2 * len(held)
    for request, number, state, _, per_node, per_job, per_task, per_socket, tres in rows:
        asked = 0 if "--exclusive" in request else held[int(number) - 1]
        resources = parse_tres(tres)
        # Where AccountingStorageTRES lacks gres/gpu, only the request is there to go by.
        for known, expected in (
            (resources, asked if state == "PENDING" else held[int(number) - 1]),
            (Resources(), asked),
        ):
            job = Job(id=number, state=state.lower(), nodes=resources.nodes, tasks=resources.cpus)
            jobs.settle(job, known, Asked(per_job, per_node, per_task, per_socket))
            assert job.gpus == expected, request
