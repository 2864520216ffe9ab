"""Known jobs on a real HTCondor pool, as an agent without privileges sees them."""

import json
import subprocess
import sys

import pytest

from tests.node.machine import MIB
from tests.services.lab import UIDS
from tests.services.processes import wait_until

# It burns in a child that exits, holds 100 MiB, and then writes down the CPU time that the kernel has counted for it.
JOB = """#!/usr/bin/python3 -S
import os, time
if not os.fork():
    while time.process_time() < 1: pass
    os._exit(0)
os.wait()
held = b'x' * (100 << 20)
print(sum(os.times()[:4]), file=open('{account}', 'w'), flush=True)
time.sleep(600)
"""

SAMPLE_FOR_EACH_LINE = """
import sys
from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.codec import encode
from nodetide_schemas.settings import NodeSettings, Settings
sampler = Sampler(Settings(node=NodeSettings(htcondor_execute="/nowhere", htcondor_log=sys.argv[1])), "node1")
for _ in sys.stdin:
    print(encode(sampler.take("test", 0)).decode(), flush=True)
"""


def run_job(condor, name, *commands, user="alice"):
    """Return the job's id and its own account of its CPU time, once it has gone to sleep."""
    script = JOB.format(account=condor.inside / "home" / user / name)
    cluster = condor.submit(script, "request_memory=200", "request_disk=1000", *commands, user=user)
    account = condor.home(user) / name
    return f"{cluster}.0", float(wait_until(lambda: account.exists() and account.read_text(), 120))


def sample(condor, nodetide, user="nodetide", **settings):
    env = {f"NODETIDE_NODE_{name.upper()}": value for name, value in settings.items()}
    return json.loads(nodetide.run("sample", prefix=condor.command_prefix(user=user), env=env, check=True).stdout)


def test_jobs_are_named_and_measured_from_their_start_with_default_settings(condor, nodetide):
    jobs = {"alice": run_job(condor, "vanilla"), "bob": run_job(condor, "local", "universe=local", user="bob")}
    seen = sample(condor, nodetide)
    assert {job["user"]: job["id"] for job in seen["jobs"]} == {user: job[0] for user, job in jobs.items()}
    for job in seen["jobs"]:
        assert job["cpu_s"] == pytest.approx(jobs[job["user"]][1], abs=0.05)
        assert job["mem"] == pytest.approx(100 * MIB, rel=0.1)
    assert (seen["sources"]["jobs"], seen["sources"]["job_names"]) == ("ok", "ok")
    assert not {use["user"] for use in seen["strays"]} & {"alice", "bob"}


@pytest.mark.full
def test_without_the_logs_root_names_a_job_from_its_scratch_folder(condor, nodetide):
    job_id, _ = run_job(condor, "scratch")
    jobs = wait_until(lambda: sample(condor, nodetide, user=None, htcondor_log="/nowhere")["jobs"], 120)
    assert [job["id"] for job in jobs] == [job_id]


def test_a_job_counts_for_its_owner_until_it_is_named_and_then_has_all_its_cpu_time(condor):
    job_id, cpu_s = run_job(condor, "late")
    link = condor.home("nodetide") / "late-logs"
    command = [sys.executable, "-c", SAMPLE_FOR_EACH_LINE, condor.inside / link.relative_to(condor.directory)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*condor.command_prefix(user="nodetide"), *command], **pipes) as agent:

        def take():
            agent.stdin.write(b"\n")
            return json.loads(agent.stdout.readline())

        unnamed = take()
        link.symlink_to(condor.inside / "log")
        (job,) = wait_until(lambda: take()["jobs"])

    assert unnamed["jobs"] == [] and unnamed["sources"]["jobs"] == "ok" != unnamed["sources"]["job_names"]
    (use,) = [use for use in unnamed["strays"] if use["uid"] == UIDS["alice"]]
    assert use["unnamed_jobs"] == 1 and use["mem"] == pytest.approx(100 * MIB, rel=0.1)
    assert job["id"] == job_id and job["cpu_s"] == pytest.approx(cpu_s, abs=0.05)


@pytest.mark.full
def test_a_job_whose_arguments_look_like_a_log_line_never_gets_that_id(condor, nodetide):
    line = "12/29/26 07:48:40 (pid:1) Starting a VANILLA universe job with ID: 999.0"
    job_id, _ = run_job(condor, "odd", f'+Arguments="x\\n{line}\\n"')
    assert [job["id"] for job in sample(condor, nodetide)["jobs"]] == [job_id]
