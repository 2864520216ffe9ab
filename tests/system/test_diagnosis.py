"""Real jobs with known faults on real Slurm, seen by unprivileged agents at their default interval."""

import json
import shutil
import time
from pathlib import Path

import httpx
import pytest

from tests.services.processes import wait_until
from tests.system.roles import Roles
from tests.system.running import get

SLOW = "/usr/bin/python3 slow_job.py"
WITHIN_S = 180


@pytest.mark.full
@pytest.mark.timeout(900)
def test_each_slow_job_gets_its_diagnosis_and_the_healthy_ones_none(nodetide, env, slurm):
    # Carol runs no job here, so her agents may read no more of the jobs than any user may.
    agents = [
        [*slurm.command_prefix(node, "carol"), "env", f"XDG_STATE_HOME={slurm.inside}/home/carol/{node}"]
        for node in ("node1", "node2")
    ]
    roles = Roles(nodetide, env, agents, slurm.command_prefix("head"))
    shutil.copy(Path(__file__).parents[1] / "services/slow_job.py", slurm.home("alice"))

    def submit(script, *options):
        return slurm.sbatch(script, "--mem=100", *options)

    # A lab's node claims 16 CPUs, so only a job that holds them all is sure to be allowed two real ones.
    steps = f"srun -n2 -c1 {SLOW} spin 1 10\nsrun -n1 -J merge {SLOW} spin 1 200\nsrun -n2 -c1 {SLOW} spin 1 10"
    expected = {
        submit(f"{SLOW} spin 4 pinned", "-wnode1", "-c16"): ["pinned"],
        submit(f"{SLOW} spin 5", "-wnode2", "-c1"): ["oversubscribed"],
        (stepped := submit(steps, "-wnode2", "-n2")): ["serial"],
        submit(f"{SLOW} lock", "-wnode2"): ["sleeping"],
        submit(f"{SLOW} blocked", "-wnode2"): ["blocked"],
    }
    healthy = [submit(f"{SLOW} spin 1", "-wnode2"), submit(f"srun {SLOW} spin 1", "-wnode2", "-n2")]
    began = time.monotonic()

    def causes(job):
        return [each["cause"] for each in get(roles.url, f"jobs/{job}")["review"].get("diagnosis", ())]

    def all_are_diagnosed():
        assert [causes(job) for job in healthy] == [[], []]
        found = {job: causes(job) for job in expected}
        print(f"{time.monotonic() - began:.0f} s: {found}")
        time.sleep(5)
        return found == expected

    wait_until(all_are_diagnosed, WITHIN_S, "the diagnoses", ignore=(httpx.HTTPError, KeyError))
    for job in expected:
        print(roles.job(job))
    pinned = " ".join(roles.job(next(iter(expected))).split())
    assert "Diagnosis - 4 threads of `python3` share one of the job's" in pinned

    slurm.wait_for_state(stepped, "COMPLETED", timeout=300)
    roles.wait_for_records({stepped}, 1)
    print(roles.job(stepped))
    review = json.loads(roles.job(stepped, "--json"))["review"]
    assert [causes(job) for job in healthy] == [[], []]
    assert [each["cause"] for each in review["diagnosis"]] == ["serial"]
    assert "tep 1" in review["diagnosis"][0]["summary"]
    by_sacct = slurm.run("sacct", "-nPj", stepped, "-oJobID,JobName,ElapsedRaw", node="head").stdout.splitlines()
    truth = {id.partition(".")[2]: (name, int(seconds)) for id, name, seconds in (row.split("|") for row in by_sacct)}
    assert {
        step["name"]: (step.get("title", "batch"), (step["end"] - step["start"]) // 1000) for step in review["steps"]
    } == {name: truth[name] for name in ("batch", "0", "1", "2")}
    assert review["programs"][0]["name"] == "python3"
