"""The poller against a real Slurm. Expected values come from Slurm's own commands."""

import re
from collections import Counter

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.services.processes import Process, free_port, wait_until
from tests.slurm import workload
from tests.slurm.asking import Watched, ask

SDIAG = {
    "threads": "Server thread count",
    "queue_size": "\nAgent queue size",
    "dbd_queue_size": "DBD Agent queue size",
    "last_cycle": "Main schedule.*?Last cycle",
    "mean_cycle": "Main schedule.*?Mean cycle",
    "cycle_per_minute": "Cycles per minute",
    "backfill_last_cycle": "Backfilling stats.*?Last cycle",
    "backfill_mean_cycle": "Backfilling stats.*?Mean cycle",
    "backfill_depth_mean": "Depth Mean",
    "backfilled_jobs_since_start_total": "since last slurm start.",
    "backfilled_jobs_since_cycle_total": "since last stats cycle start.",
    "backfilled_heterogeneous_total": "heterogeneous job components",
}


def without(records, *fields):
    kept = [{name: value for name, value in record.items() if name not in fields} for record in records]
    return {(record.get("id"), record.get("submit"), record["name"]): record for record in kept}


def run_of(job):
    return job["id"], job["submit"], job.get("start")


def scrape(port, prefix="slurm_"):
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name.startswith(prefix))
    return {(s.name.removeprefix(prefix), *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}


def expected_metrics(lab):
    def rows(*command):
        return [line.split("|") for line in lab.run(*command).stdout.splitlines()]

    want = Counter()
    kinds = ("alloc", "idle", "other", "total")
    for kind, cpus in zip(kinds, rows("sinfo", "-ho%C")[0][0].split("/"), strict=True):
        want[(f"cpus_{kind}",)] = int(cpus)
    for partition, counts in rows("sinfo", "-ho%R|%C"):
        for kind, cpus in zip(("allocated", *kinds[1:]), counts.split("/"), strict=True):
            want[f"partition_cpus_{kind}", partition] = int(cpus)
    columns = "NodeList:|,StateLong:|,CPUsState:|,AllocMem:|,Memory:"
    for node, status, counts, mem_alloc, mem in set(map(tuple, rows("sinfo", "-hN", "-O", columns))):
        want[("nodes_" + next(s for s in ("alloc", "down", "drain", "idle", "mix") if status.startswith(s)),)] += 1
        want["node_mem_alloc", node, status], want["node_mem_total", node, status] = int(mem_alloc), int(mem)
        for kind, cpus in zip(kinds, counts.split("/"), strict=True):
            want[f"node_cpu_{kind}", node, status] = int(cpus)
    columns = "State:|,UserName:|,Account:|,Partition:|,NumCPUs:|,Reason:|,tres-alloc:"
    for shown, user, account, partitions, cpus, reason, tres in rows("squeue", "-harO", columns, "--states=all"):
        state = {"REQUEUE_HOLD": "pending", "OUT_OF_MEMORY": "failed"}.get(shown, shown.lower())
        gpus = int(dict(entry.split("=") for entry in tres.split(",")).get("gres/gpu", 0))
        want[(f"queue_{state}",)] += 1
        want[("queue_pending_dependency",)] += state == "pending" and reason == "Dependency"
        want[("gpus_alloc",)] += gpus * (state == "running")
        for partition in partitions.split(","):
            want["partition_jobs_pending", partition] += state == "pending"
        for kind, owner in (("user", user), ("account", account)):
            want[f"{kind}_jobs_{state}", owner] += state in ("pending", "running", "suspended")
            want[f"{kind}_cpus_{state}", owner] += int(cpus) * (state in ("pending", "running"))
            want[f"{kind}_gpus_{state}", owner] += gpus * (state in ("pending", "running"))
    for account, factor in rows("sshare", "-nPo", "account,fairshare"):
        want["account_fairshare", account.strip()] = float(factor or 0)
    held = want[("gpus_alloc",)]
    return {**+want, ("gpus_total",): 8, ("gpus_idle",): 8 - held, ("gpus_utilization",): held / 8}


def test_every_source_agrees_with_slurm_under_the_workload(slurm, nodetide):
    ids = workload.start(slurm)
    try:
        port = free_port()
        flags = (f"-listen-address=127.0.0.1:{port}", "-gpus-acct")
        # sdiag's figures never stand still, so the first answer is kept and given again.
        watched = Watched(slurm, sdiag=">new; [ -e first ] || mv new first; cat first")
        head = slurm.command_prefix("head")
        exporter = nodetide.start("slurm-exporter", *flags, prefix=head, env={"PATH": watched.path})
        exporter.wait_until(lambda: scrape(port), ignore=(httpx.HTTPError,))
        metrics = scrape(port)
        steady = {key: value for key, value in metrics.items() if value and not key[0].startswith("scheduler_")}
        assert steady == expected_metrics(slurm)
        assert len({key[0] for key in metrics}) == 68
        printed = (watched.folder / "first").read_text()
        found = {name: re.search(rf"{label}: +(\d+)", printed, re.DOTALL) for name, label in SDIAG.items()}
        expected = {name: int(match[1]) if match else 0 for name, match in found.items()}
        assert {name: metrics[(f"scheduler_{name}",)] for name in SDIAG} == pytest.approx(expected)
        polls = watched.calls().count("sinfo")
        for _ in range(10):
            scrape(port)
        assert watched.calls().count("sinfo") <= polls + 2  # it polls by the clock, not for each scrape

        text = ask(slurm)["snapshot"]
        rest = ask(slurm, rest_url=slurm.rest_url, token=slurm.token())["snapshot"]
        moving = ("time_used", "priority", "load", "mem_free", "os", "arch")
        for kind in ("nodes", "queues", "jobs"):
            assert without(text[kind], *moving) == without(rest[kind], *moving)
        jobs = {job["id"]: job for job in text["jobs"]}
        assert [jobs[ids[name]]["name"] for name in workload.NAMES] == workload.NAMES
        assert {request: jobs[ids[request]]["gpus"] for request in workload.GPU_REQUESTS} == workload.GPU_REQUESTS
        assert jobs[ids["array"]]["count"] == 4
        assert sorted(share["cpus"] for share in jobs[ids["uneven"]]["allocations"]) == [1, 2]
        assert jobs[ids["gpus"]]["allocations"][0]["gpu_minors"] == [2]
    finally:
        workload.finish(slurm)

    runs = ask(slurm)["runs"]
    assert without(runs) == without(ask(slurm, database=slurm.database_url)["runs"])
    assert {run_of(job) for job in jobs.values() if job["id"] in ids.values()} <= set(map(run_of, runs))
    states = {name: sorted(run["state"] for run in runs if run["id"] == ids[name]) for name in ("resized", "requeued")}
    assert states == {"resized": ["cancelled", "resized"], "requeued": ["cancelled", "requeued"]}
    (failed,) = (run for run in runs if run["id"] == ids["failed"])
    assert (failed["exit_code"], failed["failed_step"], failed["cpu_s"] > 0) == (3, "0", True)


def test_a_bad_token_fails_the_source_and_names_the_cure(slurm):
    token = slurm.token(lifespan=1)
    wait_until(lambda: "expired" in str(ask(slurm, rest_url=slurm.rest_url, token=token)["snapshot"]["sources"]))
    snapshot = ask(slurm, rest_url=slurm.rest_url, token=slurm.token()[:-4] + "AAAA")["snapshot"]
    assert "scontrol token" in snapshot["sources"]["jobs"]["error"]
    assert "read_at" not in snapshot["sources"]["jobs"]


@pytest.mark.full
def test_private_data_fails_the_source_until_the_poller_is_an_operator(slurm):
    slurm.wait_for_state(slurm.sbatch("sleep 300", user="bob"), "RUNNING")
    rest = {"rest_url": slurm.rest_url, "token": slurm.token("alice")}

    def errors():
        return [a["snapshot"]["sources"]["jobs"].get("error", "") for a in (ask(slurm, "61001"), ask(slurm, **rest))]

    assert errors() == ["", ""]
    with slurm.configured(PrivateData="jobs"):
        wait_until(lambda: all("AdminLevel=Operator" in error for error in errors()), 30)
        slurm.run("sacctmgr", "-i", "modify", "user", "alice", "set", "AdminLevel=Operator")
        try:
            wait_until(lambda: errors() == ["", ""], 30)
        finally:
            slurm.run("sacctmgr", "-i", "modify", "user", "alice", "set", "AdminLevel=None")


@pytest.mark.full
def test_the_controller_the_poller_and_serve_each_recover(slurm, kafka, cluster, nodetide):
    common, port = ("--kafka", kafka.address, "--cluster", cluster), free_port()
    nodetide.run("topics", *common, check=True)

    def poll(*flags):
        return nodetide.start("poll", *common, "--interval", "2", *flags, prefix=slurm.command_prefix("head"))

    def serve():
        return nodetide.start("serve", *common, "--listen", f"127.0.0.1:{port}")

    def wait_for_pending(jobs):
        wait_until(lambda: scrape(port).get(("queue_pending",)) == jobs, ignore=(httpx.HTTPError,))

    slurm.sbatch("true", "-H")
    poller, server = poll("--since", slurm.run("date", "-I", "--date=-2days").stdout.strip()), serve()
    poller.wait_for_output("the backfill is done")
    wait_for_pending(1)
    slurm.stop_controller()
    try:
        poller.wait_for_output("cannot read jobs")
        assert scrape(port)[("queue_pending",)] == 1
    finally:
        slurm.start_controller()
    slurm.sbatch("true", "-H")
    wait_for_pending(2)
    poller.kill()
    slurm.sbatch("true", "-H")
    poller = poll()
    wait_for_pending(3)
    assert poller.stop() == 0
    server.kill()
    serve()
    wait_for_pending(3)


@pytest.mark.full
@pytest.mark.parametrize("user", ["root", "alice"])
def test_no_poll_runs_more_than_five_commands(slurm, user):
    slurm.wait_for_state(slurm.sbatch("sleep 300", "-pgpu", "--gpus=1", user="bob"), "RUNNING")
    watched, polls = Watched(slurm), 12  # enough for every command that takes turns
    uid = ["61001"] if user == "alice" else []
    answer = ask(slurm, *uid, poll={"accounting": False}, env=(f"PATH={watched.path}", f"POLLS={polls}"))
    assert not any("error" in status for status in answer["snapshot"]["sources"].values())
    calls = Counter(watched.calls(user))
    assert [calls.pop(program) for program in ("sinfo", "squeue", "sdiag", "sshare")] == [polls] * 4
    assert 0 < calls.total() <= polls


@pytest.mark.full
def test_every_way_of_asking_for_gpus_is_counted_while_it_runs(slurm):
    waiting = {
        slurm.sbatch("sleep 300", "-pgpu", *request.split()): gpus or 4  # an exclusive job gets all of node2's
        for request, gpus in workload.GPU_REQUESTS.items()
    }
    while waiting:
        wait_until(lambda: slurm.run("squeue", "-htR").stdout)
        running = slurm.run("squeue", "-htR", "-o%A").stdout.split()
        jobs = {job["id"]: job for job in ask(slurm, poll={"accounting": False})["snapshot"]["jobs"]}
        for job in running:
            minors = [minor for share in jobs[job]["allocations"] for minor in share["gpu_minors"]]
            assert jobs[job]["gpus"] == len(minors) == sum(jobs[job]["gpu_models"].values()) == waiting.pop(job)
        slurm.run("scancel", *running)


@pytest.mark.full
def test_a_partition_s_users_and_preemption_from_the_commands_and_from_a_unix_socket(slurm):
    socket = slurm.inside / "home/carol/rest.socket"
    server = (
        "env",
        "SLURM_JWT=daemon",
        "/usr/sbin/slurmrestd",
        "-a",
        "rest_auth/jwt",
        "-s",
        "v0.0.38",
        f"unix:{socket}",
    )
    slurm.run("scontrol", "update", "partition=gpu", "AllowGroups=bob,carol", "PreemptMode=REQUEUE")
    try:
        assert slurm.run("sbatch", "-pgpu", "--wrap=true", user="alice", check=False).returncode
        with Process([*slurm.command_prefix("head", "carol"), *server], slurm.directory / "log/socket.out") as rest:
            rest.wait_until((slurm.home("carol") / socket.name).exists)
            for source in ({}, {"rest_url": f"unix://{socket}", "token": slurm.token()}):
                queues = ask(slurm, **source)["snapshot"]["queues"]
                found = {queue["name"]: (queue.get("allowed_users"), queue["preemption"]) for queue in queues}
                assert found == {"cpu": (None, False), "gpu": (["bob", "carol"], True)}
    finally:
        slurm.run("scontrol", "update", "partition=gpu", "AllowGroups=ALL", "PreemptMode=OFF")


@pytest.mark.full
def test_a_requeued_job_that_is_slow_to_leave_its_node_is_no_new_run(slurm):
    epilog, release = slurm.directory / "slow-epilog", slurm.directory / "release"
    epilog.write_text(f"#!/bin/sh\nuntil [ -e {slurm.inside / release.name} ]; do /bin/sleep 0.5; done\n")
    epilog.chmod(0o755)
    with slurm.configured(Epilog=slurm.inside / epilog.name):
        try:
            limited, unlimited, cancelled = (slurm.sbatch("sleep 300", f"-p{queue}") for queue in ("cpu", "gpu", "cpu"))
            wait_until(lambda: len(slurm.run("squeue", "-htR", "-o%A").stdout.split()) == 3)
            slurm.run("scontrol", "requeuehold", f"{limited},{unlimited}")
            slurm.run("scancel", cancelled)
            for source in ({}, {"rest_url": slurm.rest_url, "token": slurm.token()}):
                jobs = ask(slurm, poll={"accounting": False}, **source)["snapshot"]["jobs"]
                started = {job["id"]: "start" in job for job in jobs if job["state"] == "completing"}
                assert started == {limited: False, unlimited: False, cancelled: True}
        finally:
            release.touch()
            slurm.cancel_all()
