"""The poller against a real Slurm. Expected values come from Slurm's own commands."""

import json
import re
from collections import Counter

import httpx
import pytest

from tests.services.processes import Process, free_port, open_directory, wait_until
from tests.services.slurm import SlurmLab
from tests.slurm import workload
from tests.slurm.asking import Watched, ask
from tests.slurm.comparing import assert_sources_agree, expected_metrics, run_of, scrape, steady, without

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
        assert steady(metrics) == expected_metrics(slurm)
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
        assert_sources_agree(text, rest, slurm.release)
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
    before, after = sorted((run for run in runs if run["id"] == ids["resized"]), key=run_of)
    assert (before["end"], after["time_used"]) == (after["start"], (after["end"] - after["start"]) / 1000)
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
    server = ("env", "SLURM_JWT=daemon", "/usr/sbin/slurmrestd", "-a", "rest_auth/jwt", f"unix:{socket}")
    slurm.run("scontrol", "update", "partition=gpu", "AllowGroups=bob,carol", "PreemptMode=REQUEUE")
    try:
        # Older releases refuse her job. 26.05 takes it, and never starts it.
        tried = slurm.run("sbatch", "--parsable", "-pgpu", "--wrap=true", user="alice", check=False)
        reason = ("squeue", "-ho%r", "-j", tried.stdout.strip())
        wait_until(lambda: re.search("group (not )?permitted", tried.stderr or slurm.run(*reason).stdout), 30)
        with Process([*slurm.command_prefix("head", "carol"), *server], slurm.directory / "log/socket.out") as rest:
            rest.wait_until((slurm.home("carol") / socket.name).exists)
            for source in ({}, {"rest_url": f"unix://{socket}", "token": slurm.token()}):
                queues = ask(slurm, **source)["snapshot"]["queues"]
                found = {queue["name"]: (queue.get("allowed_users"), queue.get("preemption")) for queue in queues}
                cpu, gpu = (None, None) if source and (22, 5) < slurm.release < (26, 5) else (False, True)
                assert found == {"cpu": (None, cpu), "gpu": (["bob", "carol"], gpu)}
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


def test_doctor_names_a_column_that_it_cannot_read_and_the_job_is_still_listed(slurm, nodetide):
    slurm.wait_for_state(slurm.sbatch("sleep 300", "-t", "77"), "RUNNING")

    def scheduler_checks(edit):
        watched = Watched(slurm, squeue=f"| sed '{edit}'")
        result = nodetide.run(
            "doctor", "poll", "--json", prefix=slurm.command_prefix("head"), env={"PATH": watched.path}
        )
        return [check for check in map(json.loads, result.stdout.splitlines()) if check["name"] == "scheduler"]

    assert [check["status"] for check in scheduler_checks("")] == ["ok"]
    warning, listed = scheduler_checks("s/1:17:00/PT77M/")
    assert (warning["status"], listed["status"]) == ("warning", "ok")
    assert "unreadable values: 1, skipped records: 0 (in TimeLimit, 'PT77M' is not a duration" in warning["found"]
    (failed,) = scheduler_checks("s/RUNNING\\|CANCELLED\\|FAILED\\|COMPLETED/DANCING/")
    assert failed["status"] == "failed" and "the state 'DANCING', which is not known" in failed["found"]
    assert "Upgrade it" in warning["fix"] == failed["fix"]


@pytest.mark.full
@pytest.mark.slurm
def test_without_slurmdbd_shares_and_finished_jobs_are_not_provided():
    with open_directory("slurm") as directory, SlurmLab(directory, accounting=False) as lab:
        job = lab.sbatch("sleep 300")
        lab.wait_for_state(job, "RUNNING")
        for source in ({}, {"rest_url": lab.rest_url, "token": lab.token()}):
            answer = ask(lab, **source)
            assert {
                name: status.get("error") for name, status in answer["snapshot"]["sources"].items()
            } == dict.fromkeys(("nodes", "queues", "jobs", "statistics"))
            assert [listed["id"] for listed in answer["snapshot"]["jobs"]] == [job]
            assert answer["error"] == "Slurm's accounting storage is disabled"


@pytest.mark.full
@pytest.mark.slurm
def test_a_gpu_of_which_a_job_holds_a_shard_is_not_free():
    with open_directory("slurm") as directory, SlurmLab(directory, shards=16) as lab:
        for shards in (4, 4, 1):  # each of node2's four GPUs has four
            lab.wait_for_state(lab.sbatch("sleep 300", "-wnode2", f"--gres=shard:{shards}"), "RUNNING")
        lab.wait_for_state(lab.sbatch("sleep 300", "-wnode2", "--gres=gpu:1"), "RUNNING")
        assert lab.run("srun", "--immediate=2", "-wnode2", "--gres=gpu:1", "true", user="bob", check=False).returncode
        for source in ({}, {"rest_url": lab.rest_url, "token": lab.token()}):
            nodes = {node["name"]: node for node in ask(lab, **source)["snapshot"]["nodes"]}
            assert (nodes["node2"]["gpus"], nodes["node2"]["gpus_alloc"]) == (4, 4)
