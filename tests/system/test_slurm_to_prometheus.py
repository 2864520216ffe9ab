"""Real jobs, three agents, Kafka, serve, a sink and Prometheus."""

import pytest

from tests.services.processes import wait_until
from tests.system.running import query, start_serve

MIB = 2**20
# Holds its memory, and uses exactly its share of a CPU: after a delay it catches up.
STEADY_JOB = """
import sys, time
share, held = float(sys.argv[1]), b"x" * (int(sys.argv[2]) << 20)
began, used_before = time.monotonic(), time.process_time()
while True:
    ahead = (time.process_time() - used_before) / share - (time.monotonic() - began)
    if ahead > 0:
        time.sleep(ahead + 0.01)
"""
# CPUs and bytes. Each process also has about 3 MiB of Python, and each step a slurmstepd.
TRUTH = {"alice": (2 * 0.15, 2 * 500 * MIB), "bob": (0.2, 700 * MIB)}


def test_each_users_totals_reach_prometheus_and_sqlite_and_go_when_the_jobs_end(
    nodetide, slurm, kafka, cluster, prometheus, tmp_path
):
    env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster}
    database = tmp_path / "history.db"
    nodetide.run("topics", env=env, check=True)
    for node in ("node1", "node2", "node3"):
        nodetide.start("agent", "--interval", "1", env=env, prefix=slurm.command_prefix(node))
    nodetide.start("sink", f"sqlite:///{database}", env=env)
    server = prometheus([start_serve(nodetide, env).removeprefix("http://")])
    for user in TRUTH:
        (slurm.home(user) / "steady.py").write_text(STEADY_JOB)
    wide = slurm.sbatch("srun /usr/bin/python3 steady.py 0.15 500", "-N2", "-wnode1,node2", "--mem=700", user="alice")
    single = slurm.sbatch("/usr/bin/python3 steady.py 0.2 700", "-pgpu", "-wnode3", "--mem=900", user="bob")

    def totals(user):
        series = f'{{cluster="{cluster}",user="{user}"}}'
        cpus = server.value(f"avg_over_time(nodetide_user_cpus_used{series}[10s])")
        return cpus, server.value(f"nodetide_user_memory_bytes{series}")

    def settled():
        found = {user: totals(user) for user in TRUTH}
        assert found == {user: pytest.approx(truth, rel=0.05) for user, truth in TRUTH.items()}
        return True

    server.wait_for('count_over_time(nodetide_user_cpus_used{user="alice"}[15s]) >= 10')
    wait_until(settled, 120, "each user's totals", ignore=(AssertionError,))
    assert server.value(f'sum(nodetide_node_up{{cluster="{cluster}"}})') == 3

    sql = "SELECT DISTINCT job, user_name, node FROM job_samples WHERE mem > ? AND user_name IS NOT NULL"
    expected = {(wide, "alice", "node1"), (wide, "alice", "node2"), (single, "bob", "node3")}
    wait_until(lambda: set(query(database, sql, 500 * MIB)) == expected, what="the jobs' rows")

    def are_gone():
        assert server.query('{__name__=~"nodetide_user_.*"}') == []
        return True

    slurm.cancel_all()
    wait_until(are_gone, what="the users' series to go", ignore=(AssertionError,))
