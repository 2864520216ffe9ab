"""Finished runs from a real slurmdbd, by sacct and from its tables."""

import json
import re
import time
from datetime import date, timedelta

import pytest

from tests.services.processes import find_program, wait_until
from tests.slurm.asking import Watched, ask
from tests.slurm.comparing import without

pytestmark = pytest.mark.full


def runs_of(lab, *ids):
    """Return these jobs' runs, once accounting has them all and both sources agree on them."""
    listing = ("sacct", "-nXo", "End", "-j", ",".join(ids))
    wait_until(lambda: lab.run(*listing).stdout.count("T") >= len(ids) and not lab.run("squeue", "-h").stdout)
    wait_until(lambda: "DBD Agent queue size: 0" in lab.run("sdiag").stdout)

    def agreed():
        first, second = (
            sorted((run for run in answer["runs"] if run["id"] in ids), key=lambda run: (int(run["id"]), run["submit"]))
            for answer in (ask(lab), ask(lab, database=lab.database_url))
        )
        assert first == second
        # A job that ends before its start is recorded has this stand-in name for a few seconds.
        return all(run["name"] != "allocation" for run in first) and first

    return wait_until(agreed, 30, "both sources to agree", ignore=(AssertionError,))


def through(checkpoint):
    return json.loads(checkpoint.read_text())["through"]


def test_a_failed_node_the_admin_comment_and_high_exit_codes(slurm):
    lost = slurm.sbatch("sleep 300", "-pgpu", "-wnode3", "--no-requeue")
    exits = [slurm.sbatch(script, "-wnode1") for script in ("exit 128", "exit 137", "exit 255", "exit 9", "kill -9 $$")]
    slurm.wait_for_state(lost, "RUNNING")
    slurm.run("scontrol", "update", f"job={lost}", "AdminComment=refund | ticket 7")
    slurm.run("scontrol", "update", "node=node3", "state=down", "reason=test")
    slurm.run("scontrol", "update", "node=node3", "state=resume", check=False)  # it may have returned by itself
    wait_until(lambda: slurm.run("sinfo", "-hn", "node3", "-o%T").stdout.strip() == "idle", 120)
    failed, *ended = runs_of(slurm, lost, *exits)
    assert (failed["state"], failed["failed_node"]) == ("node_fail", "node3")
    assert failed["admin_comment"] == "refund | ticket 7"
    codes = [(run["exit_code"], run.get("signal")) for run in ended]
    assert codes == [(128, None), (137, None), (255, None), (9, None), (0, 9)]


def test_a_reused_id_gives_two_runs_each_with_its_own_steps(slurm):
    old = slurm.sbatch("srun false", user="bob")
    slurm.wait_for_state(old, "FAILED")
    second = int(time.time())
    wait_until(lambda: time.time() > second + 1)
    new = slurm.sbatch("true", user="carol")
    before = runs_of(slurm, old, new)
    # The row that Slurm writes once its ids have wrapped.
    slurm.run("mariadb", "slurm_acct_db", "-e", f"UPDATE lab_job_table SET id_job = {new} WHERE id_job = {old}")
    after = runs_of(slurm, new)
    from_the_controller = ("tasks", "submit_options", "gpus", "allocations")
    renamed = [{**run, "id": new} for run in before]
    for run in renamed:
        if "output_file" in run:  # accounting holds a pattern, which takes the row's id
            run["output_file"] = run["output_file"].replace(f"slurm-{old}.out", f"slurm-{new}.out")
    assert without(after, *from_the_controller) == without(renamed, *from_the_controller)
    assert [(run["user"], run.get("failed_step")) for run in after] == [("bob", "0"), ("carol", None)]


def test_the_checkpoint_holds_while_private_data_in_slurmdbd_hides_jobs(slurm):
    conf, checkpoint = slurm.directory / "etc/slurmdbd.conf", slurm.home("alice") / "checkpoint"
    original, poll = conf.read_text(), {"checkpoint": str(slurm.inside / "home/alice/checkpoint")}
    bobs = slurm.sbatch("sleep 300", user="bob")
    # 26.05 does not show slurmdbd's PrivateData, so the poller looks for a job that has had time to be recorded.
    wait_until(lambda: int(slurm.run("sacct", "-nXo", "ElapsedRaw", "-j", bobs).stdout or 0) > 15)
    assert "runs" in ask(slurm, "61001", poll=poll)
    held = through(checkpoint)
    try:
        conf.write_text(original + "PrivateData=jobs\n")
        slurm.run("sacctmgr", "-i", "reconfigure")
        assert "PrivateData hides other users' jobs from alice" in ask(slurm, "61001", poll=poll)["error"]
        assert through(checkpoint) == held
    finally:
        conf.write_text(original)
        slurm.run("sacctmgr", "-i", "reconfigure")
    assert "runs" in ask(slurm, "61001", poll=poll)
    assert through(checkpoint) > held


def test_the_checkpoint_holds_while_the_controller_has_records_queued(slurm, kafka, cluster, nodetide):
    watched = Watched(slurm, sdiag="| sed -f edits")
    (watched.folder / "edits").write_text("s/DBD Agent queue size:.*/DBD Agent queue size: 7/")
    checkpoint, hour_ago = nodetide.directory / "checkpoint", int(time.time() - 3600) * 1000
    checkpoint.write_text(json.dumps({"v": 1, "cluster": cluster, "scheduler": "slurm", "through": hour_ago}))
    common = ("--kafka", kafka.address, "--cluster", cluster)
    nodetide.run("topics", *common, check=True)
    env = {"PATH": watched.path, "NODETIDE_POLL_CHECKPOINT": checkpoint}
    poller = nodetide.start("poll", *common, "--interval", "1", env=env, prefix=slurm.command_prefix("head"))
    poller.wait_until(lambda: watched.calls().count("sacct") >= 4)
    assert through(checkpoint) == hour_ago
    (watched.folder / "edits").write_text("")
    poller.wait_until(lambda: through(checkpoint) > hour_ago + 3_000_000)


def test_a_backfill_shows_a_bar_on_a_terminal(slurm, kafka, cluster, nodetide):
    common, since = ("--kafka", kafka.address, "--cluster", cluster), date.today() - timedelta(days=3)
    nodetide.run("topics", *common, check=True)
    # `script` gives the command a terminal, and copies what it draws there.
    terminal = ("sh", "-c", f'exec {find_program("script", "bsdutils")} -qefc "$*" /dev/null', "sh")
    prefix = (*terminal, *slurm.command_prefix("head"))
    poller = nodetide.start("poll", *common, "--since", since.isoformat(), prefix=prefix, env={"TERM": "xterm"})
    poller.wait_for_output("the backfill is done")
    poller.stop()
    shares = [int(share) for share in re.findall(r"finished jobs [^\n%]*?(\d+)%", poller.output())]
    assert shares == sorted(shares) and shares[0] < shares[-1] == 100
