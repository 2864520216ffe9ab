"""Known jobs on real Slurm, with every setting at its default, to /metrics, `job` and `report`."""

import json

from pytest import approx

from tests.services.processes import wait_until
from tests.system.roles import Roles

MIB = 2**20
# Each task holds its memory, uses its CPU time, says so, and waits to be told to end.
TASK = """
import os, sys, time
held = b"x" * (int(sys.argv[2]) << 20)
while time.process_time() < float(sys.argv[1]):
    sum(range(10_000))
while not os.path.exists("end-" + os.environ["SLURM_JOB_ID"]):
    time.sleep(0.5)
"""


def test_known_jobs_show_under_their_users(nodetide, env, slurm):
    roles = Roles(nodetide, env, map(slurm.command_prefix, slurm.nodes), slurm.command_prefix("head"))
    for user in ("alice", "bob"):
        (slurm.home(user) / "task.py").write_text(TASK)
    jobs = {
        "alice": slurm.sbatch("srun /usr/bin/python3 task.py 3 200", "-N2", "-wnode[1-2]", "--mem=400", user="alice"),
        "bob": slurm.sbatch("/usr/bin/python3 task.py 2 100", "-c3", "-pgpu", "-wnode3", "--mem=800", user="bob"),
    }
    cpu_s, mem, cpus = {"alice": 6, "bob": 2}, {"alice": 400 * MIB, "bob": 100 * MIB}, {"alice": 2, "bob": 3}
    for user, job in jobs.items():
        roles.wait_until_measured(job, cpu_s[user])

    assert roles.by_user("nodetide_user_cpus_allocated") == cpus
    assert roles.by_user("nodetide_user_memory_allocated_bytes") == {"alice": 800 * MIB, "bob": 800 * MIB}
    # Python, srun and each step's slurmstepd add a little.
    assert roles.by_user("nodetide_user_memory_bytes") == approx(mem, rel=0.1)
    for user, job in jobs.items():
        shown = json.loads(roles.job(job, "--json"))["job"]
        assert (shown["state"], shown["user"], shown["cpus_alloc"]) == ("running", user, cpus[user])
        assert shown["cpu_s"] == approx(cpu_s[user], abs=0.5)
        (slurm.home(user) / f"end-{job}").touch()
    roles.wait_for_records(set(jobs.values()), 2)

    report = roles.report()
    for user, job in jobs.items():
        wait_until(lambda job=job: "Completed in" in roles.job(job), what="`job` to show the end")
        assert report[user]["jobs"] == 1
        assert report[user]["core_hours"] * 3600 == approx(
            int(slurm.run("sacct", "-nXoCPUTimeRAW", "-j", job).stdout), abs=0.1
        )
        assert report[user]["cpu_hours_used"] * 3600 == approx(cpu_s[user], abs=0.5)
