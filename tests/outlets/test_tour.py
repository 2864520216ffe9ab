"""docs/pipelines.md, command by command, in a new environment, with real Kafka and real Spark."""

import json
import re
import shutil
import sys

import pytest

from tests.archive.helpers import query_archive
from tests.deploy.manual import ROOT, bash, code_blocks, copy_sources, swapped
from tests.services.processes import run_checked, wait_until
from tests.system.running import get, start_serve

pytestmark = [pytest.mark.full, pytest.mark.timeout(1500)]


def test_the_tour_and_that_sparks_totals_are_those_of_serve(kafka, cluster, nodetide, tmp_path):
    def run(script):
        return run_checked(bash(swapped(script, swaps)), cwd=tmp_path, env=env, timeout=400).stdout

    copy_sources(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run_checked([sys.executable, "-m", "venv", tmp_path / "env"])
    swaps = {"localhost:9092": kafka.address, "sim-tour": f"sim-{cluster}"}
    where = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": f"sim-{cluster}"}
    env = nodetide.env | where | {"PATH": f"{tmp_path}/env/bin:{nodetide.env['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    printed = {step: "".join(map(run, code_blocks("pipelines.md", f"{step}."))) for step in range(1, 6)}

    assert json.loads(printed[2])["cluster"] == f"sim-{cluster}"
    assert len(re.findall(r"│ +\d+\.0 │", printed[4])) >= 3
    ((rows, mem, samples),) = query_archive(
        tmp_path / "archive", "SELECT COUNT(*), SUM(mem), COUNT(DISTINCT seq) FROM job_samples"
    )
    assert samples >= 360 and re.search(rf"\| *{rows}\| *{mem}\|", printed[5])

    # Samples stay current for three intervals, so these stay the same while Spark starts.
    where["NODETIDE_CLUSTER"] = env["NODETIDE_CLUSTER"] = f"sim-{cluster}-now"
    nodetide.run("topics", env=where, check=True)
    url = start_serve(nodetide, where)
    slow = {"NODETIDE_AGENT_INTERVAL": 600, "NODETIDE_POLL_INTERVAL": 600, "NODETIDE_SIMULATE_FAULT_RATE": 0}
    nodetide.run("simulate", "--nodes", "40", "--past", "1800", "--duration", "1800", env=where | slow, check=True)
    output = run(code_blocks("pipelines.md", "5.")[0].splitlines()[0])
    spark = {user: use for user, use in json.loads(output.splitlines()[-1]).items() if use["mem"]}
    users = wait_until(lambda: [user for user in get(url, "users")["items"] if user.get("mem_used")])
    assert len(spark) > 5
    assert spark == {
        user["name"]: pytest.approx({"cpus_used": user.get("cpus_used"), "mem": user["mem_used"]}, abs=0.01)
        for user in users
    }
