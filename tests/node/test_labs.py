"""Known jobs on real Slurm and Grid Engine."""

import json
import sys

import pytest

from tests.node.machine import MIB
from tests.services.lab import UIDS
from tests.services.processes import wait_until

BURN = "import time\nwhile time.process_time() < 1.5: pass\n"
HOLD = "import time\nheld = b'x' * (200 << 20)\nopen('{flag}', 'w')\ntime.sleep(600)\n"

# Python may lie where other users cannot enter, so the privileges go once it has loaded.
SAMPLE_AS_NOBODY = """
import os, sys
from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.codec import encode
from nodetide_schemas.settings import Settings
settings = Settings()
os.setgroups([]), os.setgid(65534), os.setuid(65534)
sys.stdout.buffer.write(encode(Sampler(settings, os.uname().nodename).take("test", 0)))
"""


def python(code):
    return f'/usr/bin/python3 -S -c "{code}"'


def both_views(lab, nodetide, node="node1"):
    """The node's jobs by id, as root sees them and as a user without privileges does."""
    as_root = nodetide.run("sample", prefix=lab.command_prefix(node), check=True).stdout
    as_nobody = lab.run(sys.executable, "-c", SAMPLE_AS_NOBODY, node=node).stdout
    samples = [json.loads(as_root), json.loads(as_nobody)]
    assert [sample["sources"]["jobs"] for sample in samples] == ["ok", "ok"]
    return [{job["id"]: job for job in sample["jobs"]} for sample in samples]


def test_a_slurm_job_is_measured_with_or_without_root(slurm, nodetide):
    script = f"srun {python(BURN)}\n{python(HOLD.format(flag='measured'))}"
    job_id = slurm.sbatch(script, "--mem=300", "--nodelist=node1", user="bob")
    wait_until((slurm.home("bob") / "measured").exists, 120)
    as_root, as_nobody = both_views(slurm, nodetide)
    for jobs in (as_root, as_nobody):
        assert list(jobs) == [job_id]
        job = jobs[job_id]
        assert (job["uid"], job["user"], job["mem_limit"], job["oom_kills"]) == (UIDS["bob"], "bob", 300 * MIB, 0)
        assert 1.5 <= job["cpu_s"] < 3
        assert job["mem"] == pytest.approx(200 * MIB, rel=0.05)
    assert as_root[job_id]["since"] == as_nobody[job_id]["since"]
    assert as_root[job_id]["cpus_used"] < 0.05
    idle = json.loads(nodetide.run("sample", prefix=slurm.command_prefix("node3"), check=True).stdout)
    assert idle["jobs"] == []
    assert all(stray["mem"] < 200 * MIB for stray in idle["strays"] if stray["uid"] == UIDS["bob"])


def test_grid_engine_jobs_are_measured_without_cgroups(sge, nodetide):
    # The first child exits, and the second leaves the job's tree and session.
    script = f"{python(BURN)}\n(setsid {python(HOLD.format(flag='measured'))} &)\nsleep 600"
    job_id = sge.qsub(script, "-cwd", user="bob")
    array_id = sge.qsub("touch task$SGE_TASK_ID; sleep 600", "-cwd", "-t", "1-2")
    flags = (sge.home("bob") / "measured", sge.home("alice") / "task1", sge.home("alice") / "task2")
    wait_until(lambda: all(flag.exists() for flag in flags), 120)
    owners = {job_id: "bob", f"{array_id}.1": "alice", f"{array_id}.2": "alice"}
    as_root, as_nobody = both_views(sge, nodetide)
    assert as_root.keys() == owners.keys()  # only root can tell another lab's daemons from this one's
    for jobs in (as_root, as_nobody):
        assert {key: jobs[key]["user"] for key in owners} == owners
        assert 1.5 <= jobs[job_id]["cpu_s"] < 3
        assert jobs[job_id]["mem"] == pytest.approx(200 * MIB, rel=0.05)
        assert jobs[f"{array_id}.1"]["mem"] < 10 * MIB
