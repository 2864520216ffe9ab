"""Jobs of many kinds on a real Slurm: what is said of them, and what happens when the advice is followed."""

import json
import time

import msgspec
import pytest

from nodetide_consumers.advice.review import review_job
from nodetide_consumers.advice.site import Site
from nodetide_schemas.state import JobDetail
from tests.people.test_resubmit import finished, shares, start_roles
from tests.services.processes import wait_until
from tests.system.running import get

pytestmark = pytest.mark.full

# work.py MIB [WHEN MIB] holds that much for 9 s with a tenth of a CPU, and for a moment that much more.
WORK = """
import sys, time
mib, when, more = [*map(float, sys.argv[1:]), 0, 0][:3]
held, began = b"x" * (int(mib) << 20), time.monotonic()
while (age := time.monotonic() - began) < 9:
    time.sleep(max(0, 10 * time.process_time() - age) % 0.5)
    if age >= when and more:
        b"x" * (int(more) << 20)
        more = 0
b"x" * (int(more) << 20)
"""
RUN = "python3 work.py"
LATE = "sleep 8; python3 -c 'b\"x\" * ({} << 20)'"
# The options in its script, its commands, and what must be cut.
JOBS = {
    "late peak": ("--mem=1000M", LATE.format(200), ""),
    "late peak near its limit": ("--mem=2000M", LATE.format(1500), ""),
    "late peak after work": ("--mem=2400M", f"{RUN} 20 99 1000", ""),
    "short spike": ("--mem=2400M", f"{RUN} 20 3 1500", ""),
    "page cache": ("--mem=1500M", f"head -c 900M /dev/zero >$$.big; {RUN} 20; rm $$.big", ""),
    "oversized": ("-c8 --mem=2000M -t240", f"{RUN} 50", "cpu mem time"),
    "memory by the CPU": ("-c8 --mem-per-cpu=250M", f"{RUN} 300", "cpu mem"),
    "memory by its only CPU": ("--mem-per-cpu=2000M", f"{RUN} 50", "mem"),
    "the default memory": ("-c8", f"{RUN} 500", "cpu"),
    "tasks that are never started": ("-N1 -n8", f"{RUN} 50", "cpu"),
    "nodes that are never used": ("-N2 --ntasks-per-node=2 --mem=200M", f"{RUN} 50", "node cpu"),
    "MPI": ("-N2 -n6 -c2 --mem-per-cpu=100M", f"srun -n6 {RUN} 100", ""),
    "MPI with a short step": ("-N2 -n8", f"{RUN} 20; srun -N2 -n8 true", ""),
    "array": ("-a1-3 -c4 --mem=1200M", f"{RUN} $((SLURM_ARRAY_TASK_ID * 150))", "cpu"),
    "step that exits 3": (
        "-c4 --mem=1500M -t240",
        f"srun sh -c '{RUN} 20; exit $(test -e 3.ran; echo $((3 * $?)))'; touch 3.ran",
        "",
    ),
    "step killed for memory": ("--mem=200M -t240", f"srun {RUN} 20 8 300; echo finished", ""),
    "killed for memory": ("--mem-per-cpu=200M", f"{RUN} 20 8 300", ""),
}
GPU_JOBS = {
    "--gres=gpu:a100:2": 1,
    "--gres=gpu:4": 0,
    "--gpus=4": 1,
    "--gpus=2": 0,
    "--gpus-per-node=4": 1,
    "-N2 --gpus-per-node=2": 1,
    "-n2 -N1 --gpus-per-task=2": 2,
    "--sockets-per-node=1 --gpus-per-socket=2": 1,
    "--gpus=4 --cpus-per-gpu=2": 1,
    "--gpus=2 --mem-per-gpu=100M": 1,
    "--gpus=2 --ntasks-per-gpu=1": 2,
}
"""With the GPUs on each node that the test says it used, since the lab's have no driver."""


@pytest.fixture
def url(nodetide, slurm, kafka, cluster):
    on_head, (first, *others) = slurm.command_prefix("head"), map(slurm.command_prefix, slurm.nodes)
    address = start_roles(nodetide, kafka, cluster, first, on_head, NODETIDE_POLL_OVERLAP="60")
    for prefix in others:
        env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster}
        nodetide.start("agent", "--interval", "1", env=env, prefix=prefix)
    wait_until(lambda: get(address, "cluster")["capacity"]["nodes_up"] == 3, what="every agent to report")
    (slurm.home("alice") / "work.py").write_text(WORK)
    return address


def submit(slurm, name, options, commands, *advice):
    return slurm.sbatch(f"#!/bin/bash\n#SBATCH {options}\n{commands}\n", f"--job-name={name}", *advice)


def accounted(slurm, job, columns, *options):
    return [
        line.split("|") for line in slurm.run("sacct", "-nP", "-j", job, "-o", columns, *options).stdout.splitlines()
    ]


def wait_for_the_end(slurm, url, jobs):
    def is_stored(job):
        runs = get(url, f"jobs/{job}").get("runs", [])
        return len(runs) == len(accounted(slurm, job, "JobID", "-X")) and {run["source"] for run in runs} == {
            "accounting"
        }

    wait_until(lambda: not slurm.run("squeue", "-h").stdout, 600, "the queue to empty")
    for job in jobs:
        wait_until(lambda job=job: is_stored(job), 120, f"job {job} to be in the store")
    time.sleep(5)  # the poller adds what the controller knew when it next reads accounting


def held(slurm, job):
    tres, limit = accounted(slurm, job, "AllocTRES,TimelimitRaw", "-X", "--units=M")[0]
    amounts = {name: float(value.rstrip("M")) for name, value in (each.split("=") for each in tres.split(","))}
    return {"gres/gpu": 0} | amounts | {"time": int(limit) if limit.isdigit() else 0}


@pytest.mark.timeout(900)
def test_no_job_fails_for_following_its_advice_and_oversized_ones_are_cut(nodetide, slurm, url):
    first = {name: submit(slurm, name, options, commands) for name, (options, commands, _) in JOBS.items()}
    wait_for_the_end(slurm, url, first.values())
    reviews = {name: finished(nodetide, url, job) for name, job in first.items()}
    again = {name: submit(slurm, name, *JOBS[name][:2], *reviews[name].get("options", [])) for name in JOBS}
    wait_for_the_end(slurm, url, again.values())

    for name, (_, _, to_cut) in JOBS.items():
        print(name, reviews[name].get("options"), reviews[name]["outcome"], *reviews[name]["advice"], sep="\n  ")
        assert {state for (state,) in accounted(slurm, again[name], "State")} == {"COMPLETED"}, name
        before, after = held(slurm, first[name]), held(slurm, again[name])
        assert all(after[resource] <= 0.7 * before[resource] for resource in to_cut.split()), name
    assert reviews["step that exits 3"]["outcome"].startswith("Step 0 failed with exit status 3.")
    assert "options" not in reviews["step that exits 3"]
    assert reviews["step killed for memory"]["outcome"].startswith("Step 0 was killed, because it ran out of memory")
    assert reviews["step killed for memory"]["options"] == ["--mem=512M"]
    assert shares(reviews["step killed for memory"])["memory"] >= 1
    assert shares(reviews["short spike"])["memory"] == pytest.approx(1520 / 2400, abs=0.03)
    assert shares(reviews["page cache"])["memory"] < 0.1


@pytest.mark.timeout(900)
def test_each_way_of_asking_for_gpus_is_answered_in_its_own_form(slurm, url):
    commands = f"srun --overlap {RUN} 20"
    first = {options: submit(slurm, "wrap", f"-pgpu {options}", commands) for options in GPU_JOBS}
    wait_for_the_end(slurm, url, first.values())
    again = {}
    for options, used in GPU_JOBS.items():
        detail = msgspec.convert(get(url, f"jobs/{first[options]}"), JobDetail)
        for usage in detail.runs[0].by_node.values():
            usage.gpus, usage.gpus_used, usage.gpu_samples = used, used, usage.samples
        advice = review_job(detail, Site("slurm", slurm.release), 0).options
        again[options] = submit(slurm, "wrap", f"-pgpu {options}", commands, *advice)
    wait_for_the_end(slurm, url, again.values())

    for options, used in GPU_JOBS.items():
        before, after = held(slurm, first[options]), held(slurm, again[options])
        assert {state for (state,) in accounted(slurm, again[options], "State")} == {"COMPLETED"}, options
        assert (after["node"], after["gres/gpu"]) == (before["node"], used * before["node"]), options


def test_what_is_said_of_a_job_agrees_with_sacct(nodetide, slurm, url, cluster):
    def said(job):
        return get(url, f"jobs/{job}")["review"]

    uneven = slurm.sbatch("sleep 900", "-N2", "-n6")
    suspended, resumed, requeued = (slurm.sbatch("sleep 900", "--requeue", "-t30") for _ in range(3))
    waiting = slurm.sbatch("true", f"--dependency=afterany:{uneven}")
    later, too_long = slurm.sbatch("true", "--begin=now+1hour"), slurm.sbatch("true", "-t3-0")
    het = slurm.run("sbatch", "--parsable", "--wrap=sleep 900", "-n1", ":", "-n2", user="alice").stdout.strip()
    for job in (suspended, resumed, requeued):
        slurm.wait_for_state(job, "RUNNING")
    time.sleep(3)
    slurm.run("scontrol", "suspend", f"{suspended},{resumed}")
    slurm.run("scontrol", "requeue", requeued)
    time.sleep(70)  # longer than the poller's overlap
    slurm.run("scontrol", "resume", resumed)
    wait_until(lambda: said(resumed)["outcome"].startswith("Running"), what="the job to be resumed")

    assert get(url, f"jobs/{resumed}")["job"]["time_suspended"] == pytest.approx(71, abs=3)
    assert said(suspended)["outcome"].startswith(
        f"Suspended after {accounted(slurm, suspended, 'ElapsedRaw', '-X')[0][0]}s"
    )
    assert "put back in the queue" in said(requeued)["outcome"] and len(said(requeued)["earlier_runs"]) == 1
    assert f"It waits for job {uneven}," in said(waiting)["outcome"]
    assert "which is in 58m" in said(later)["outcome"]
    assert "queue cpu allows 2d 00h" in said(too_long)["outcome"]
    assert said(het)["outcome"].startswith("A heterogeneous job of 2 components")
    assert "3 CPUs" in said(f"{het}.batch")["efficiency"][0]["text"]
    shares_held = sorted(node["cpus_alloc"] for node in said(uneven)["nodes"])

    slurm.run("scancel", suspended, resumed, uneven)
    for job in (suspended, resumed, uneven, waiting):
        finished(nodetide, url, job)
    assert sorted(node["cpus_alloc"] for node in said(uneven)["nodes"]) == shares_held and sum(shares_held) == 6
    report = (
        "report",
        "--by",
        "job",
        "--json",
        "--cluster",
        cluster,
        "--store",
        f"sqlite:///{nodetide.directory}/history.db",
    )
    rows = {row["job"]: row for row in json.loads(nodetide.run(*report, check=True).stdout)}
    for job in (suspended, resumed):
        assert rows[job]["core_hours"] * 3600 == pytest.approx(int(accounted(slurm, job, "CPUTimeRAW", "-X")[0][0]))
    ((planned,),) = accounted(slurm, waiting, "Planned" if slurm.release > (22, 5) else "Reserved", "-X")
    assert f"00:00:{rows[waiting]['eligible_wait_max_s']:02.0f}" == planned and rows[waiting]["wait_max_s"] > 70


def test_a_row_in_a_users_text_is_refused_and_the_documented_ways_to_save_are_safe(nodetide, slurm):
    real = slurm.sbatch("true", user="bob")
    slurm.wait_for_state(real, "COMPLETED")
    wait_until(lambda: accounted(slurm, real, "State,JobName", "-X") == [["COMPLETED", "sbatch"]])
    forged = slurm.run("sacct", "-nXP", "-j", real, "-o", "ALL").stdout.replace(f"|{real}|", "|999999|")
    job = slurm.run("sbatch", "--parsable", f"--wrap=: '\n{forged}'", user="alice").stdout.strip()
    wait_until(lambda: accounted(slurm, job, "State,JobName", "-X") == [["COMPLETED", "wrap"]])

    def imported(name, *options):
        (nodetide.directory / name).write_text(slurm.run("sacct", "-aD", "-j", f"{real},{job}", *options).stdout)
        store = ("--cluster", "lab", "--store", f"sqlite:///{nodetide.directory}/{name}.db")
        result = nodetide.run("import", name, *store)
        rows = json.loads(nodetide.run("report", "--by", "job", "--json", *store, check=True).stdout)
        return result.returncode, {row["job"] for row in rows}

    assert imported("plain", "-P", "-o", "ALL") == (1, set())
    assert imported("secret", "-P", "-o", "ALL", "--delimiter=|4f9c2e71b07d|") == (0, {real, job})
    assert imported("json", "--json") == (0, {real, job})


def test_doctor_names_the_setting_that_makes_accounting_track_gpus(nodetide, slurm):
    def doctor():
        return nodetide.run("doctor", "poll", prefix=slurm.command_prefix("head")).stdout

    assert "AccountingStorageTRES" not in doctor()
    (nodetide.directory / "priced.toml").write_text('[[report.rates]]\ngpu_model = "H100"\ngpu_hour = 1\n')
    nodetide.env["NODETIDE_CONFIG"] = str(nodetide.directory / "priced.toml")
    assert "AccountingStorageTRES lacks gres/gpu:h100" in doctor()
